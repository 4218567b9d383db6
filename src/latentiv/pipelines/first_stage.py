"""How the instruments move the latents, and the control variables that are left over."""

from typing import Any

from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.encoders.base import Latents
from latentiv.estimator import steps
from latentiv.estimator.options import ModelOptions
from latentiv.inputs import Schema
from latentiv.pipelines import REUSABLE, wiring
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.terms import describe

CONTROL_VARIABLES = Node(
    steps.control_variables,
    ["first_stage", "latents", "sample"],
    "control_variables",
    name="find_control_variables",
)


def fit_first_stage(
    latents: Latents, sample: Sample, schema: Schema, **settings: Any
) -> tuple[FirstStage, dict[str, Any]]:
    context = ModelOptions(**settings).context(schema=schema)
    first_stage = steps.fit_first_stage(latents, sample, context)
    return first_stage, {"first_stage": describe(first_stage.chosen)}


def create_pipeline() -> Pipeline:
    inputs = wiring("latents", "sample", "schema", settings=("first_stage", "second_stage"))
    outputs = ["first_stage", "first_stage_terms"]
    fit = Node(fit_first_stage, inputs, outputs, name="fit_first_stage", tags=REUSABLE)
    return Pipeline([fit, CONTROL_VARIABLES])
