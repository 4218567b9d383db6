"""The checks of the assumptions, and with them the finished estimator."""

from kedro.pipeline import Node, Pipeline

from latentiv.encoders.base import Latents
from latentiv.estimator import LatentIV
from latentiv.inference.diagnostics import Diagnostics, diagnose
from latentiv.inputs import Schema
from latentiv.model import CausalModel
from latentiv.options import ModelOptions
from latentiv.sample import Sample


def check_assumptions(
    options: ModelOptions, schema: Schema, model: CausalModel, sample: Sample, latents: Latents
) -> tuple[Diagnostics, LatentIV]:
    checks = diagnose(sample, latents, model, options.second_stage, options.context())
    return checks, LatentIV.from_parts(options, schema, model, checks)


def create_pipeline() -> Pipeline:
    inputs = ["params:model", "schema", "causal_model", "sample", "latents"]
    outputs = ["diagnostics", "model"]
    return Pipeline([Node(check_assumptions, inputs, outputs, name="check_assumptions")])
