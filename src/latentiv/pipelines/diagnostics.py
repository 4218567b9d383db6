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
    fitted = steps.finish(options, schema, sample, latents, model)
    assert fitted.checks is not None
    return fitted.checks, LatentIV.from_fitted(fitted)


def create_pipeline() -> Pipeline:
    inputs = ["params:model", "schema", "causal_model", "sample", "latents"]
    outputs = ["diagnostics", "model"]
    return Pipeline([Node(check_assumptions, inputs, outputs, name="check_assumptions")])
