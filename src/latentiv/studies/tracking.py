"""A study in MLflow: a run of its own, with a child run for each cell."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from latentiv.studies.declaration import Cell, Study
from latentiv.studies.worker import Failure, Result
from latentiv.tracking.store import open_store


class StudyTracker:
    """Logs from the driver alone. If the store fails, `failure` says why and the study goes on."""

    def __init__(self, study: Study, folder: Path) -> None:
        self.name = study.name
        self.failure: str | None = None
        with self._guard():
            self._store = open_store(folder)
            self._run = self._store.start_run(study.name, tags={"study": study.name})
            self._run.log_params(study.model_dump(include={"repetitions", "world", "sweep"}))

    def log_cell(self, cell: Cell, result: Result | Failure, reused: bool = False) -> None:
        if self.failure:
            return
        tags = {"study": self.name, "method": cell.label, "panel": cell.panel, "cell": cell.key}
        if isinstance(result, Failure):
            tags["error"] = result.message[:2000]
        else:
            tags |= {"data": result["data"], "version": result["version"], "reused": str(reused)}
        with self._guard():
            child = self._store.start_run(cell.name, self._run, tags)
            try:
                child.log_params(cell.settings)
                if not isinstance(result, Failure):
                    child.log_metrics(result["metrics"] | {"cpu_seconds": result["cpu_seconds"]})
                    child.log_curves({f"loss.{k}": curve for k, curve in result["losses"].items()})
            finally:
                child.end("FAILED" if isinstance(result, Failure) else "FINISHED")

    def end(self, status: str, files: list[Path]) -> None:
        if self.failure:
            return
        with self._guard():
            for path in files:
                self._run.log_artifact(path)
            self._run.end(status)

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # MLflow passes on those of its database and HTTP libraries
            self.failure = str(error) or repr(error)
