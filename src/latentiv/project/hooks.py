"""The hooks that check a run's parameters and talk to the terminal."""

import click
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline

from latentiv.errors import InputError, NotIdentifiedError
from latentiv.project.parameters import validate
from latentiv.project.versions import entries


def _under_kedro_run() -> bool:
    command = click.get_current_context(silent=True)
    return command is not None and command.command.name == "run"


class ParameterHook:
    """Kedro checks only the blocks that a node asks for by type, and passes any other key."""

    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        context.config_loader["parameters"] = dict(validate(context.config_loader["parameters"]))


class MistakeHook:
    """Under `kedro run`, a user's mistake ends the run with its message and no traceback."""

    @hook_impl(trylast=True)
    def on_pipeline_error(self, error: Exception) -> None:
        if _under_kedro_run() and isinstance(error, InputError | NotIdentifiedError):
            raise click.ClickException(str(error)) from error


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
            click.echo(f"{saved['summary'].load()['headline']}\nReport: {saved['report'].path}")
