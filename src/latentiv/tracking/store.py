"""An MLflow store and its runs, behind the few calls that pipelines and studies need."""

import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sqlalchemy import URL, make_url

from latentiv.core.atomic import locked, write
from latentiv.tracking.flat import distinct_keys, flatten
from latentiv.tracking.highlights import KEY_METRICS, as_markdown, saved_view

# MLflow reads these as it is imported. Its own retries would wait minutes for a dead server.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")  # would upload the working folder's files

from mlflow import MlflowClient
from mlflow.entities import Experiment, LifecycleStage, Metric, Param
from mlflow.utils.mlflow_tags import MLFLOW_EXPERIMENT_KIND, MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH

_MOST_CURVE_POINTS = 500
_ARTIFACTS = "mlartifacts"


@dataclass(frozen=True)
class TrackedRun:
    client: MlflowClient
    run_id: str

    def log_params(self, nested: Mapping[str, Any]) -> None:
        flat = flatten(nested)
        named = zip(distinct_keys(flat, MAX_ENTITY_KEY_LENGTH), flat.values(), strict=True)
        params = [Param(key, str(value)[:MAX_PARAM_VAL_LENGTH]) for key, value in named]
        self.client.log_batch(self.run_id, params=params)

    def log_metrics(self, values: Mapping[str, float | None]) -> None:
        """Numbers by name; one that does not apply (None) is left out."""
        self.log_curves({name: [value] for name, value in values.items() if value is not None})

    def log_key_metrics(self, values: Mapping[str, float]) -> None:
        """Those of them that matter most, under the names that put them first."""
        found = {key: values[name] for name, key in KEY_METRICS.items() if name in values}
        metrics = [Metric(key, value, _now(), 0) for key, value in found.items()]
        self.client.log_batch(self.run_id, metrics=metrics)

    def log_curves(self, curves: Mapping[str, Iterable[float]]) -> None:
        """One point per step, thinned evenly, from the last step back, when there are many."""
        now, metrics = _now(), []
        keys = distinct_keys(curves, MAX_ENTITY_KEY_LENGTH)
        for key, curve in zip(keys, curves.values(), strict=True):
            points = [Metric(key, float(value), now, step) for step, value in enumerate(curve)]
            metrics += points[:: -(len(points) // _MOST_CURVE_POINTS + 1)]
        self.client.log_batch(self.run_id, metrics=metrics)

    def log_artifact(self, path: str | Path) -> None:
        """A file or a folder, under its own name."""
        self.client.log_artifact(self.run_id, str(path))

    def log_table(self, table: pd.DataFrame, name: str) -> None:
        """As `tables/<name>.json`, which MLflow's pages show and compare across runs."""
        self.client.log_table(self.run_id, table, f"tables/{name}.json")

    def describe(self, text: str) -> None:
        self.set_tag(MLFLOW_RUN_NOTE, as_markdown(text))

    def set_tag(self, name: str, value: str) -> None:
        self.client.set_tag(self.run_id, name, value)

    def end(self, status: str = "FINISHED") -> None:
        self.client.set_terminated(self.run_id, status)


@dataclass(frozen=True)
class Store:
    client: MlflowClient
    experiment_id: str

    def start_run(
        self, name: str, parent: TrackedRun | None = None, tags: Mapping[str, str] | None = None
    ) -> TrackedRun:
        all_tags = dict(tags or {}) | ({MLFLOW_PARENT_RUN_ID: parent.run_id} if parent else {})
        run = self.client.create_run(self.experiment_id, tags=all_tags, run_name=name)
        return TrackedRun(self.client, run.info.run_id)


def open_store(folder: str | Path, uri: str | None = None, experiment: str = "latentiv") -> Store:
    """The store at `uri` or `MLFLOW_TRACKING_URI`, or else `mlflow.db` in `folder`.

    A SQLite store keeps its artifacts beside itself, whichever folder's run made it.
    """
    default = Path(folder, "mlflow.db").resolve()
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(default)
    database = Path(make_url(uri).database or "").resolve() if uri.startswith("sqlite:") else None
    artifacts = database.with_name(_ARTIFACTS).as_uri() if database else None  # a server chooses
    # Runs that start together would race to create the tables and the experiment.
    with locked(Path(f"{database or default}.lock")):
        if database and not database.exists():
            _create_database(database)
        client = MlflowClient(uri)
        found, view = client.get_experiment_by_name(experiment), saved_view(_now())
        if found and found.lifecycle_stage == LifecycleStage.DELETED:
            _free_name(client, found)
        elif found:
            if database and artifacts and found.artifact_location != artifacts:
                _move_artifacts(database, found, artifacts)
            for name in view.keys() - found.tags.keys() if database else ():  # an older store
                client.set_experiment_tag(found.experiment_id, name, view[name])
            return Store(client, found.experiment_id)
        kind = {MLFLOW_EXPERIMENT_KIND: "custom_model_development"}  # opens on runs, not on traces
        return Store(client, client.create_experiment(experiment, artifacts, kind | view))


def _now() -> int:
    return int(time.time() * 1000)


def _free_name(client: MlflowClient, deleted: Experiment) -> None:
    """A deleted experiment keeps its name and takes no runs, and only a live one can be renamed."""
    client.restore_experiment(deleted.experiment_id)
    try:
        name = f"{deleted.name} (deleted, id {deleted.experiment_id})"
        client.rename_experiment(deleted.experiment_id, name)
    finally:
        client.delete_experiment(deleted.experiment_id)


def _move_artifacts(database: Path, experiment: Experiment, artifacts: str) -> None:
    """In a copied or moved store, send new runs' artifacts here and not to the old folder.

    MLflow has no call for it. Earlier runs keep their own addresses, and so does an experiment
    whose user chose one.
    """
    if re.fullmatch(f"file:.*/{_ARTIFACTS}", experiment.artifact_location):
        with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
                (artifacts, experiment.experiment_id),
            )


def _create_database(path: Path) -> None:
    # The tables come from a chain of migrations, and one cut short never opens again.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        MlflowClient(_sqlite_uri(Path(scratch, path.name)))
        write(path, Path(scratch, path.name).read_bytes(), draft=f"{path.name}.new")


def _sqlite_uri(path: Path) -> str:
    return URL.create("sqlite", database=path.as_posix()).render_as_string()
