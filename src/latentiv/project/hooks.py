"""The hooks that check a run's parameters and show its progress."""

import click
from kedro.framework.context import KedroContext
from kedro.framework.hooks import hook_impl
from kedro.io import DataCatalog
from kedro.pipeline import Node, Pipeline

from latentiv.project.parameters import validate


class ParameterHook:
    """Kedro checks only the blocks that a node asks for by type, and passes any other key."""

    @hook_impl
    def after_context_created(self, context: KedroContext) -> None:
        context.config_loader["parameters"] = dict(validate(context.config_loader["parameters"]))


class ProgressHook:
    """A line for each node as it starts."""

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
