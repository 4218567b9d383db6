"""The hook that records a run's course for the Workflow tab of Kedro-Viz.

Kedro-Viz's own hook writes into whichever project holds the working folder, takes a versioned
entry's folder for its data, and leaves an interrupted run looking like the one before it.
"""

import atexit
import hashlib
import json
import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path
from time import perf_counter
from typing import Any

from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline

from latentiv.core.atomic import remove_file, write
from latentiv.core.locations import files_under, without_secrets
from latentiv.project.runs import conf_source
from latentiv.project.versions import entries

Event = dict[str, Any]

_EVENTS = ".viz/kedro_pipeline_events.json"


class WorkflowHook:
    """What a run finished is read from the catalog, which other processes' nodes reach too."""

    def __init__(self) -> None:
        self._run: tuple[Path, Pipeline, DataCatalog] | None = None
        self._events: list[Event] = []
        self._starts: dict[Node, float] = {}
        self._seconds: dict[Node, float] = {}
        # Kedro calls no hook on Ctrl-C.
        atexit.register(self._finish, "on_pipeline_error", error="Interrupted")

    @hook_impl
    def before_pipeline_run(
        self, run_params: dict[str, Any], pipeline: Pipeline, catalog: DataCatalog
    ) -> None:
        project, self._run = Path(run_params["project_path"]).resolve(), None
        if project == conf_source().parent.resolve():  # and not an --out folder
            remove_file(project / _EVENTS)
            self._run = project / _EVENTS, pipeline, catalog
            self._events, self._seconds = [_event("before_pipeline_run")], {}

    @hook_impl
    def before_node_run(self, node: Node) -> None:
        self._starts[node] = perf_counter()

    @hook_impl
    def after_node_run(self, node: Node) -> None:
        self._seconds[node] = perf_counter() - self._starts.pop(node)

    @hook_impl
    def on_node_error(self, error: Exception, node: Node) -> None:
        self._events.append(_event("on_node_error", node, **_described(error)))

    @hook_impl
    def after_pipeline_run(self) -> None:
        self._finish("after_pipeline_run")

    @hook_impl
    def on_pipeline_error(self, error: Exception) -> None:
        self._finish("on_pipeline_error", **_described(error))

    def _finish(self, ending: str, **details: str) -> None:
        if self._run is None:
            return
        (file, pipeline, catalog), self._run = self._run, None
        try:
            events = [*self._events, *self._finished(pipeline, catalog), _event(ending, **details)]
            write(file, json.dumps(events).encode())
        except OSError as error:  # which must not hide the run's own result
            logging.getLogger(__name__).warning("Kedro-Viz will not show this run: %s", error)

    def _finished(self, pipeline: Pipeline, catalog: DataCatalog) -> list[Event]:
        used = entries(catalog, pipeline.datasets())
        sizes = {
            name: sum(file.stat().st_size for file in files_under(entry.path).values())
            for name, entry in used.items()
            if entry.exists()
        }
        nodes = [
            node
            for node in pipeline.nodes
            if (set(node.outputs) <= set(sizes) if node.outputs else node in self._seconds)
        ]
        return [
            *(_event("after_dataset_saved", n, dataset=n, size=size) for n, size in sizes.items()),
            *(_event("after_node_run", n, duration=self._seconds.get(n, 0)) for n in nodes),
        ]


def _event(kind: str, subject: Node | str = "", /, **details: Any) -> Event:
    """In the format of Kedro-Viz, which is not installed with the package."""
    node_id = hashlib.sha1(str(subject).encode(), usedforsecurity=False).hexdigest()[:8]
    return {"event": kind, "node_id": node_id, "timestamp": datetime.now(UTC).isoformat()} | details


def _described(error: Exception) -> dict[str, str]:
    lines = traceback.format_exception(error)
    return {"error": without_secrets(error), "traceback": without_secrets("".join(lines))}
