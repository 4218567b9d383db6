"""The hook that makes each pipeline run an MLflow run."""

import atexit
import json
import logging
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Pipeline

from latentiv.datasets import AtomicDataset
from latentiv.datasets.lineage import Lineage
from latentiv.project.versions import entries
from latentiv.tracking.flat import flatten

logger = logging.getLogger(__name__)


class TrackingHook:
    """Tells `latentiv.tracking.writer`, in a process of its own, what the run has saved.

    So the run never waits for MLflow's import or database and outlives a failure of the store,
    and a run that is killed outright still gets its status. An entry says how it is logged under
    `metadata.mlflow` in the catalog.
    """

    def __init__(self) -> None:
        self._writer: subprocess.Popen[bytes] | None = None
        self._unlogged: dict[str, AtomicDataset[Any]] = {}
        # Kedro calls no hook on Ctrl-C.
        atexit.register(self.finish, "KILLED")

    @hook_impl
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog
    ) -> None:
        self.finish("KILLED")
        tracking = catalog["params:tracking"].load()
        if not tracking.enabled:
            return
        lineage = Lineage()
        for entry in entries(catalog, pipeline.datasets()).values():
            lineage |= entry.lineage()
        self._unlogged = entries(catalog, pipeline.all_outputs())
        self._writer = subprocess.Popen(
            [sys.executable, "-P", "-m", "latentiv.tracking.writer"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # out of reach of the terminal's Ctrl-C
        )
        pipelines = ",".join(sorted(run_params["pipeline_names"] or ["__default__"]))
        self._send(
            folder=run_params["project_path"],
            uri=tracking.uri,
            experiment=tracking.experiment,
            name=tracking.run_name or _name(lineage),
            started=time.time(),
            params=lineage.settings,
            kinds=[entry.metadata.get("mlflow") for entry in self._unlogged.values()],
            tags={"pipelines": pipelines}
            | {
                f"catalog.{name}": str(entry.resolve_load_version())
                for name, entry in entries(catalog, pipeline.inputs()).items()
            },
        )

    @hook_impl
    def after_dataset_saved(self) -> None:
        self._log_saved()

    @hook_impl
    def after_pipeline_run(self) -> None:
        self.finish("FINISHED")

    @hook_impl
    def on_pipeline_error(self, error: Exception) -> None:
        self.finish("FAILED", error=str(error))

    def finish(self, status: str, error: str | None = None) -> None:
        """End the MLflow run, if one is open, and report anything that could not be logged."""
        if self._writer is None:
            return
        self._log_saved()
        self._send(status=status, error=error)
        writer, self._writer, self._unlogged = self._writer, None, {}
        failure = writer.communicate()[0].decode(errors="replace").strip()
        if writer.returncode:
            logger.warning(
                "The run's results are saved, but logging them to MLflow failed: %s",
                failure or f"the logging process ended with code {writer.returncode}",
                extra={"markup": False},
            )

    def _log_saved(self) -> None:
        for name, entry in list(self._unlogged.items()):
            if entry.exists():
                del self._unlogged[name]
                self._send(entry=name, path=str(entry.path), kind=entry.metadata.get("mlflow"))

    def _send(self, **message: Any) -> None:
        assert self._writer and self._writer.stdin
        with suppress(OSError):  # the writer has failed, and `finish` says why
            self._writer.stdin.write(json.dumps(message).encode() + b"\n")
            self._writer.stdin.flush()


def _name(lineage: Lineage) -> str:
    """The data and the methods, such as "infoiv, infonce, 2sls", which tell runs apart."""
    settings = flatten(lineage.settings)
    parts = ("simulation.preset", "table.path", "model.encoder", "model.second_stage")
    return ", ".join(Path(settings[part]).name for part in parts if settings.get(part))


TRACKING = TrackingHook()
