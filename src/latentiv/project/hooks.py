"""The hooks that check and apply a run's parameters, and talk to the terminal."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline

from latentiv.core.locations import is_url, without_secrets
from latentiv.core.passes import SHOWS_PROGRESS
from latentiv.errors import InputError, NotIdentifiedError
from latentiv.project.parameters import RefusedRun, Storage, validate
from latentiv.project.versions import entries


def _under_kedro_run() -> bool:
    command = click.get_current_context(silent=True)
    return command is not None and command.command.name == "run"


class ParameterHook:
    """Kedro checks only the blocks that a node asks for by type, and passes any other key."""

    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        config = context.config_loader
        checked = validate(config["parameters"])
        config["parameters"] = dict(checked)
        if checked.table.credentials:
            known = config["credentials"]
            try:
                config["parameters"]["table"] = checked.table.signed_in(known)
            except InputError as error:
                raise RefusedRun(str(error)) from None
        if checked.storage.url:
            catalog = config["catalog"].items()
            config["catalog"] = {name: _moved(entry, checked.storage) for name, entry in catalog}


def _moved(entry: dict[str, Any], storage: Storage) -> dict[str, Any]:
    """One of latentiv's entries under `storage.url`, unless it names a place of its own."""
    path, is_ours = entry.get("filepath", ""), entry.get("type", "").startswith("latentiv.")
    if not is_ours or is_url(path) or Path(path).is_absolute():
        return entry
    credentials = {"credentials": storage.credentials} if storage.credentials else {}
    return entry | credentials | {"filepath": f"{str(storage.url).rstrip('/')}/{path}"}


class MistakeHook:
    """Under `kedro run`, a user's mistake ends the run with its message and no traceback."""

    @hook_impl(trylast=True)
    def on_pipeline_error(self, error: Exception) -> None:
        if _under_kedro_run() and isinstance(error, InputError | NotIdentifiedError):
            raise click.ClickException(str(error)) from error


class PassesHook:
    """Passes over large features run on the `scheduler`'s cluster, and follow `progress`."""

    def __init__(self) -> None:
        self._undo = ExitStack()

    @hook_impl
    def before_pipeline_run(self, catalog: DataCatalog) -> None:
        parameters = catalog["parameters"].load()
        self._undo.callback(SHOWS_PROGRESS.set, SHOWS_PROGRESS.get())
        SHOWS_PROGRESS.set(parameters["progress"])
        if parameters["scheduler"]:
            from latentiv.project.cluster import connect

            try:
                self._undo.enter_context(connect(parameters["scheduler"]))
            except InputError as error:
                raise RefusedRun(str(error)) from None

    @hook_impl
    def after_pipeline_run(self) -> None:
        self._undo.close()

    @hook_impl
    def on_pipeline_error(self) -> None:
        self._undo.close()


class ProgressHook:
    """A line for each node as it starts, and at the end the verdict and the report's path."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []

    @hook_impl
    def before_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        self._nodes = pipeline.nodes if catalog["params:progress"].load() else []

    @hook_impl
    def before_node_run(self, node: Node) -> None:
        if node in self._nodes:
            step = f"[{self._nodes.index(node) + 1}/{len(self._nodes)}]"
            click.echo(f"{step} {node.name.replace('_', ' ').capitalize()}", err=True)

    @hook_impl
    def after_pipeline_run(self, pipeline: Pipeline, catalog: DataCatalog) -> None:
        if _under_kedro_run() and {"summary", "report"} <= pipeline.all_outputs():
            # Not through the logger, which would break the path across lines.
            saved = entries(catalog, {"summary", "report"})
            report = without_secrets(saved["report"].path)
            click.echo(f"{saved['summary'].load()['headline']}\nReport: {report}")
