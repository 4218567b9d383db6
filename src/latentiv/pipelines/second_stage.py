"""The outcome model, and the three stages assembled into one causal model."""

from typing import Any

from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Array, Sample
from latentiv.encoders.base import Encoder, Latents
from latentiv.estimator import steps
from latentiv.estimator.options import ModelOptions
from latentiv.inference.model import CausalModel
from latentiv.inputs import Schema
from latentiv.pipelines import LOOK_AHEAD, SHARED_SETTINGS, wiring
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel

ENTRIES = {
    **wiring("encoder", "latents", "sample", "schema", "params:progress"),
    "stored": "first_stage",
    "v": "control_variables",
}
OUTPUTS = ["second_stage", "causal_model", "second_stage_losses", "second_stage_terms"]


def fit_second_stage(
    encoder: Encoder,
    latents: Latents,
    sample: Sample,
    schema: Schema,
    stored: FirstStage,
    v: Array,
    progress: bool,
    **settings: Any,
) -> tuple[OutcomeModel, CausalModel, dict[str, list[float]], dict[str, Any]]:
    options = ModelOptions(**settings)
    first_stage, context = stored, options.context(progress, schema)
    if stored.searched != context.chooses_terms:  # it was fitted for another second stage
        first_stage = steps.fit_first_stage(latents, sample, context)
        v = steps.control_variables(first_stage, latents, sample)
    stages = latents, v, sample, first_stage
    outcome = steps.fit_second_stage(*stages, options.second_stage, context)
    model = steps.assemble(encoder, *stages, outcome, context)
    losses = {"second_stage": outcome.losses} if outcome.losses else {}
    return outcome, model, losses, model.chosen_terms


def create_pipeline() -> Pipeline:
    inputs = ENTRIES | wiring(settings=(*SHARED_SETTINGS, *LOOK_AHEAD))
    return Pipeline([Node(fit_second_stage, inputs, OUTPUTS, name="fit_second_stage")])
