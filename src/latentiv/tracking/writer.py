"""The process that logs one pipeline run to MLflow, from the hook's lines of JSON.

The first line describes the run, each further one a saved catalog entry, and the last its status.
Whatever could not be logged is printed, with a non-zero exit.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any

from latentiv.tracking.flat import flatten
from latentiv.tracking.store import TrackedRun, open_store


def _log_summary(run: TrackedRun, path: Path) -> None:
    """Numbers become metrics and verdicts tags, so that both are columns in the table of runs."""
    values = flatten(json.loads(path.read_bytes()))
    run.log_metrics({k: v for k, v in values.items() if isinstance(v, int | float)})
    for name, value in values.items():
        if name.endswith("verdict"):
            run.set_tag(name, value)
    run.log_artifact(path)


def _log_curves(run: TrackedRun, path: Path) -> None:
    run.log_curves({f"loss.{k}": curve for k, curve in json.loads(path.read_bytes()).items()})


def _log_model(run: TrackedRun, path: Path) -> None:
    from latentiv.tracking.pyfunc import log_model

    log_model(run, path)


_LOGGERS: dict[str, Callable[[TrackedRun, Path], None]] = {
    "metrics": _log_summary,
    "curves": _log_curves,
    "artifact": TrackedRun.log_artifact,
    "model": _log_model,
}


def write(messages: Iterator[dict[str, Any]]) -> Iterator[str]:
    """Log the run, yielding a line for each entry that the store would not take."""
    start = next(messages)
    store = open_store(start["folder"], start["uri"], start["experiment"])
    run = store.start_run(start["name"], tags=start["tags"], started=start["started"])
    status = "KILLED"  # unless the run lives to say otherwise
    try:
        run.log_params(start["params"])
        if "model" in start["kinds"]:
            # Imported while the run trains, so that its end does not wait for them.
            for module in ("mlflow.pyfunc", "latentiv.tracking.pyfunc"):
                import_module(module)
        for message in messages:
            if "status" in message:
                status = message["status"]
                if message["error"]:
                    run.set_tag("error", message["error"][:2000])
                break
            path = Path(message["path"])
            run.set_tag(f"catalog.{message['entry']}", path.parent.name)
            try:
                if message["kind"]:
                    _LOGGERS[message["kind"]](run, path)
            except Exception as error:
                yield f"{message['entry']}: {error}"
    finally:
        run.end(status)


def main() -> int:
    failures: list[str] = []
    with redirect_stdout(sys.stderr):  # MLflow prints links to a server's pages
        try:
            failures.extend(write(map(json.loads, sys.stdin.buffer)))
        except Exception as error:
            failures.append(str(error))
    print(*failures, sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
