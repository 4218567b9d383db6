"""The hook that makes each pipeline run an MLflow run."""

import atexit
import json
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from latentiv.core.locations import local_copy, without_secrets
from latentiv.datasets import AtomicDataset
from latentiv.datasets.formats import for_display
from latentiv.datasets.lineage import Lineage
from latentiv.project.parameters import Parameters
from latentiv.project.versions import VERSIONS, entries
from latentiv.tracking.flat import flatten

if TYPE_CHECKING:
    from latentiv.tracking.store import TrackedRun

logger = logging.getLogger(__name__)

_MOST_TAG_LETTERS = 2000
_MOST_TABLE_ROWS = 1000  # of a preview, which the browser loads whole
# What a run's name says, of the settings that differ from their defaults.
_NAMED = {
    "simulation.preset": "{}",
    "table.path": "{}",
    "simulation.rows": "{} rows",
    "simulation.seed": "seed {}",
    "model.encoder": "{} encoder",
    "model.second_stage": "{}",
    "model.effort": "{}",
    "model.random_state": "fit seed {}",
}


class TrackingHook:
    """Logs each entry as it is saved, in the way that its `metadata.mlflow` in the catalog says.

    Only the thread that began the run logs. What other threads and processes save, as under
    `ParallelRunner`, waits for the end. A failure of the store never stops the run, which ends
    with a warning.
    """

    def __init__(self) -> None:
        self._run: TrackedRun | None = None
        self._unlogged: dict[str, AtomicDataset[Any]] = {}
        self._metrics: dict[str, float] = {}
        self._failures: list[str] = []
        self._owner = _this_thread()
        # Kedro calls no hook on Ctrl-C.
        atexit.register(self.finish, "KILLED")

    @hook_impl
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog
    ) -> None:
        self.finish("KILLED")
        self._owner = _this_thread()
        tracking = catalog["params:tracking"].load()
        if not tracking.enabled:
            return
        lineage = Lineage()
        for entry in entries(catalog, pipeline.datasets()).values():
            lineage |= entry.lineage()
        tags = {"pipelines": ",".join(sorted(run_params["pipeline_names"] or ["__default__"]))}
        for name, entry in entries(catalog, pipeline.inputs()).items():
            tags[f"catalog.{name}"] = str(entry.resolve_load_version())
        with self._attempt():
            from latentiv.tracking.store import open_store

            store = open_store(run_params["project_path"], tracking.uri, tracking.experiment)
            self._run = store.start_run(tracking.run_name or _name(lineage), tags=tags)
            self._run.log_params(lineage.settings)
            self._unlogged = dict(VERSIONS.to_save)

    @hook_impl
    def after_dataset_saved(self, dataset_name: str) -> None:
        if not self._run or dataset_name not in self._unlogged or self._owner != _this_thread():
            return
        # Put back only if the store answers, so that a dead one is waited for once.
        unlogged, self._unlogged = self._unlogged, {}
        entry = unlogged.pop(dataset_name)
        with self._attempt(f"{dataset_name}: "):
            self._run.set_tag(f"catalog.{dataset_name}", entry.path.parent.name)
            self._unlogged = unlogged
            if kind := entry.metadata.get("mlflow"):
                with local_copy(entry.path) as path:
                    self._metrics |= _log_entry(self._run, kind, path)

    @hook_impl
    def after_pipeline_run(self) -> None:
        self.finish("FINISHED")

    @hook_impl
    def on_pipeline_error(self, error: Exception) -> None:
        self.finish("FAILED", error=str(error))

    def finish(self, status: str, error: str | None = None) -> None:
        """End the MLflow run, if one is open, and report anything that could not be logged."""
        if self._run and status != "KILLED":
            with self._attempt():
                for name in [name for name, entry in self._unlogged.items() if entry.exists()]:
                    self.after_dataset_saved(name)
        run, self._run, self._unlogged = self._run, None, {}
        metrics, self._metrics = self._metrics, {}
        if run and metrics:
            with self._attempt():
                run.log_key_metrics(metrics)
                run.log_metrics({k: v for k, v in metrics.items() if not k.startswith("answer.")})
        if run:
            with self._attempt():
                if error:
                    run.set_tag("error", without_secrets(error)[:_MOST_TAG_LETTERS])
                run.end(status)
        if self._failures:
            logger.warning(
                "The run's results are saved, but logging them to MLflow failed: %s",
                "\n".join(self._failures),
                extra={"markup": False},
            )
            self._failures = []

    @contextmanager
    def _attempt(self, prefix: str = "") -> Iterator[None]:
        """Notes a failure, and hides MLflow's links, hints, retries and progress bars."""
        disabled = logging.root.manager.disable
        logging.disable(max(disabled, logging.WARNING))
        quiet = warnings.catch_warnings(action="ignore")
        try:
            with quiet, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
                yield
        except Exception as error:  # MLflow passes on those of its database and HTTP libraries
            self._failures.append(without_secrets(f"{prefix}{error}"))
        finally:
            logging.disable(disabled)


def _this_thread() -> tuple[int, int]:
    return os.getpid(), threading.get_ident()


def _log_entry(run: TrackedRun, kind: str, path: Path) -> dict[str, float]:
    """Returns the metrics, which wait for the end: a run's page lists them as they were logged."""
    match kind:
        case "metrics":
            # Numbers become metrics and verdicts tags, so both are columns in the table of runs.
            values = flatten(json.loads(path.read_bytes()))
            for name, value in values.items():
                if name.endswith("verdict") or name == "answer.term":
                    run.set_tag(name, value[:_MOST_TAG_LETTERS])
            if "headline" in values:
                run.describe(values["headline"][:_MOST_TAG_LETTERS])
            run.log_artifact(path)
            return {name: value for name, value in values.items() if type(value) in (int, float)}
        case "table":
            if len(table := pd.read_parquet(path)):
                run.log_table(for_display(table, _MOST_TABLE_ROWS), path.stem)
                run.log_artifact(path)
        case "curves":
            run.log_curves({f"loss.{k}": v for k, v in json.loads(path.read_bytes()).items()})
        case "terms":
            for stage, terms in json.loads(path.read_bytes()).items():
                run.set_tag(f"terms.{stage}", ", ".join(terms)[:_MOST_TAG_LETTERS] or "lines")
            run.log_artifact(path)
        case "artifact":
            run.log_artifact(path)
        case "model":
            from latentiv.tracking.pyfunc import log_model

            log_model(run, path)
    return {}


def _name(lineage: Lineage) -> str:
    """Such as "infoiv, 400 rows, seed 2, 2sls (8dfbf4)": the version's suffix makes it unique."""
    settings, defaults = flatten(lineage.settings), flatten(Parameters())
    defaults |= dict.fromkeys(["simulation.preset", "simulation.rows"])
    parts = [
        words.format(Path(str(settings[name])).name)
        for name, words in _NAMED.items()
        if name in settings and settings[name] != defaults[name]
    ]
    return f"{', '.join(parts)} ({VERSIONS.version.rpartition('-')[2]})"


TRACKING = TrackingHook()
