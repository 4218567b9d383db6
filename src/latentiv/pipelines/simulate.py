"""A simulated world: the sample that estimators see, and apart from it the truth."""

from typing import Any

from kedro.pipeline import Node, Pipeline

from latentiv import simulation as worlds
from latentiv.core.sample import Sample
from latentiv.inputs import Schema, prepare
from latentiv.project.parameters import Simulation


def simulate(simulation: Simulation) -> tuple[Sample, Schema, dict[str, Any], worlds.Truth]:
    observed, truth = worlds.simulate(simulation, simulation.seed)
    prepared = prepare(observed.x, observed.y, observed.a, observed.c)
    source = {"simulated world": simulation.preset, "simulation": simulation.model_dump_json()}
    return prepared.sample, prepared.schema, source, truth


def create_pipeline() -> Pipeline:
    outputs = ["sample", "schema", "source", "truth"]
    return Pipeline([Node(simulate, "params:simulation", outputs, name="simulate")])
