"""The checks of the assumptions, and with them the finished estimator."""

from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.diagnostics import Diagnostics
from latentiv.encoders.base import Latents
from latentiv.estimator import steps
from latentiv.estimator.latent_iv import LatentIV
from latentiv.estimator.options import ModelOptions
from latentiv.inference.model import CausalModel
from latentiv.inputs import Schema


def check_assumptions(
    options: ModelOptions, schema: Schema, model: CausalModel, sample: Sample, latents: Latents
) -> tuple[Diagnostics, LatentIV]:
    context = options.context(schema=schema)
    checks = steps.check_assumptions(sample, latents, model, options.second_stage, context)
    findings = steps.gather_findings(sample, latents, model, context)
    return checks, LatentIV.from_parts(options, schema, model, checks, findings)


def create_pipeline() -> Pipeline:
    inputs = ["params:model", "schema", "causal_model", "sample", "latents"]
    outputs = ["diagnostics", "model"]
    return Pipeline([Node(check_assumptions, inputs, outputs, name="check_assumptions")])
