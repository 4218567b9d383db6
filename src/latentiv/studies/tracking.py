"""A study in MLflow: a run of its own, with a child run for each cell."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from latentiv.core.locations import without_secrets
from latentiv.studies.declaration import Cell, Study
from latentiv.studies.worker import Failure, Result
from latentiv.tracking.store import open_store

_MOST_ERROR_LETTERS = 2000


class StudyTracker:
    """Logs from the driver alone. If the store fails, `failure` says why and the study goes on.

    A thread does the logging, so that a slow server holds up no cell and Ctrl-C cuts no run short.
    """

    def __init__(self, study: Study, folder: Path) -> None:
        self.name = study.name
        self.failure: str | None = None
        self._thread = ThreadPoolExecutor(1)
        self._opening = self._thread.submit(self._attempt, self._open, study, folder)

    def log_cell(self, cell: Cell, result: Result | Failure, reused: bool = False) -> None:
        self._thread.submit(self._attempt, self._log_cell, cell, result, reused)

    def end(self, status: str, files: list[Path]) -> None:
        self._opening.result()
        self._thread.shutdown(cancel_futures=status == "KILLED")
        self._attempt(self._close, status, files)

    def _attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        if self.failure is None:
            try:
                step(*arguments)
            except Exception as error:  # MLflow passes on those of its database and HTTP libraries
                self.failure = without_secrets(str(error) or repr(error))

    def _open(self, study: Study, folder: Path) -> None:
        self._store = open_store(folder)
        self._run = self._store.start_run(study.name, tags={"study": study.name})
        self._run.log_params(study.model_dump(include={"repetitions", "world", "sweep"}))

    def _log_cell(self, cell: Cell, result: Result | Failure, reused: bool) -> None:
        tags = {"study": self.name, "method": cell.label, "panel": cell.panel, "cell": cell.key}
        if isinstance(result, Failure):
            tags["error"] = result.message[:_MOST_ERROR_LETTERS]
        else:
            tags |= {
                name: result[name] for name in ("data", "version", "refusal") if name in result
            }
            tags["reused"] = str(reused)
        child = self._store.start_run(cell.name, self._run, tags)
        child.log_params(cell.settings)
        if not isinstance(result, Failure):
            child.log_metrics(result["metrics"] | {"cpu_seconds": result["cpu_seconds"]})
            child.log_curves({f"loss.{name}": curve for name, curve in result["losses"].items()})
        child.end("FAILED" if isinstance(result, Failure) else "FINISHED")

    def _close(self, status: str, files: list[Path]) -> None:
        for path in files:
            self._run.log_artifact(path)
        self._run.end(status)
