"""An MLflow store and its runs, behind the few calls that pipelines and studies need."""

import os
import re
import tempfile
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from latentiv.core.atomic import write
from latentiv.tracking.flat import flatten

# MLflow reads these as it is imported. Its own retries would wait minutes for a dead server.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "15")
os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
os.environ.setdefault("MLFLOW_UV_AUTO_DETECT", "false")  # would upload the working folder's files

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.utils.mlflow_tags import MLFLOW_EXPERIMENT_KIND, MLFLOW_PARENT_RUN_ID
from mlflow.utils.validation import MAX_ENTITY_KEY_LENGTH, MAX_PARAM_VAL_LENGTH

_MOST_CURVE_POINTS = 500
# Users' column names end up in the names of metrics.
_REFUSED_IN_NAMES = re.compile(r"[^\w. -]|\.\.+")


@dataclass(frozen=True)
class TrackedRun:
    client: MlflowClient
    run_id: str

    def log_params(self, nested: Mapping[str, Any]) -> None:
        params = [Param(k, str(v)[:MAX_PARAM_VAL_LENGTH]) for k, v in flatten(nested).items()]
        self.client.log_batch(self.run_id, params=params)

    def log_metrics(self, values: Mapping[str, float | None]) -> None:
        """Numbers by name; one that does not apply (None) is left out."""
        self.log_curves({name: [value] for name, value in values.items() if value is not None})

    def log_curves(self, curves: Mapping[str, Iterable[float]]) -> None:
        """One point per step, thinned evenly, from the last step back, when there are many."""
        now = int(time.time() * 1000)
        metrics = []
        for name, curve in curves.items():
            key = _REFUSED_IN_NAMES.sub("_", name)[:MAX_ENTITY_KEY_LENGTH]
            points = [Metric(key, float(value), now, step) for step, value in enumerate(curve)]
            metrics += points[:: -(len(points) // _MOST_CURVE_POINTS + 1)]
        self.client.log_batch(self.run_id, metrics=metrics)

    def log_artifact(self, path: str | Path) -> None:
        """A file or a folder, under its own name."""
        self.client.log_artifact(self.run_id, str(path))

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
    """The store at `uri` or `MLFLOW_TRACKING_URI`, or else `mlflow.db` in `folder`."""
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    uri = uri or os.environ.get("MLFLOW_TRACKING_URI")
    # Runs that start together would race to create the tables and the experiment.
    with FileLock(folder / "mlflow.db.lock"):
        client = MlflowClient(uri or _local_database(folder / "mlflow.db"))
        if found := client.get_experiment_by_name(experiment):
            return Store(client, found.experiment_id)
        # A server chooses where artifacts go; a database would put them in the working folder.
        is_database = client.tracking_uri.startswith("sqlite:")
        artifacts = (folder / "mlartifacts").as_uri() if is_database else None
        kind = {MLFLOW_EXPERIMENT_KIND: "custom_model_development"}  # opens on runs, not on traces
        return Store(client, client.create_experiment(experiment, artifacts, kind))


def _local_database(path: Path) -> str:
    if not path.exists():
        # The tables come from a chain of migrations, and one cut short never opens again.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            MlflowClient(_sqlite_uri(Path(scratch, path.name)))
            write(path, Path(scratch, path.name).read_bytes(), draft=f"{path.name}.new")
    return _sqlite_uri(path)


def _sqlite_uri(path: Path) -> str:
    return f"sqlite:///{path.as_posix()}"
