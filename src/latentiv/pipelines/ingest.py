"""The user's table, checked and encoded as a sample."""

from dataclasses import replace
from typing import Any

import pyarrow
from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.inputs import Missing, Schema, prepare
from latentiv.pipelines import wiring
from latentiv.project.table import Roles, UserTable, read_roles

# The command line has read the table already. Kedro would warn of a union that it could see.
type Table = UserTable | Roles


def read_table(table: Table, missing: Missing) -> tuple[Sample, Schema, dict[str, Any]]:
    inputs, image_column, description = table if isinstance(table, Roles) else read_roles(table)
    prepared = prepare(**inputs, missing=missing)
    # The sample has its own copy of the features, and Arrow would keep the table's memory.
    inputs.clear()
    pyarrow.default_memory_pool().release_unused()
    schema = prepared.schema
    if image_column:  # where a prediction will look for its images
        schema = replace(schema, features=replace(schema.features, path_column=image_column))
    if layer := description.get("layer"):  # and for its counts
        schema = replace(schema, features=replace(schema.features, layer=layer))
    return prepared.sample, schema, description


def create_pipeline() -> Pipeline:
    inputs = wiring("params:table", settings=("missing",))
    return Pipeline([Node(read_table, inputs, ["sample", "schema", "source"], name="read_table")])
