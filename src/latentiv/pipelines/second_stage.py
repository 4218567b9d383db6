"""The outcome model, and the three stages assembled into one causal model."""

from typing import Any

from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Array, Sample
from latentiv.encoders.base import Encoder, Latents
from latentiv.estimator import steps
from latentiv.estimator.options import ModelOptions
from latentiv.inference.model import CausalModel
from latentiv.pipelines import SHARED_SETTINGS, wiring
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel


def fit_second_stage(
    encoder: Encoder,
    latents: Latents,
    control_variables: Array,
    sample: Sample,
    first_stage: FirstStage,
    progress: bool,
    **settings: Any,
) -> tuple[OutcomeModel, CausalModel, dict[str, list[float]]]:
    options = ModelOptions(**settings)
    stages, context = (latents, control_variables, sample, first_stage), options.context(progress)
    outcome = steps.fit_second_stage(*stages, options.second_stage, context)
    losses = {"second_stage": outcome.losses} if outcome.losses else {}
    return outcome, steps.assemble(encoder, *stages, outcome, context), losses


def create_pipeline() -> Pipeline:
    entries = ("encoder", "latents", "control_variables", "sample", "first_stage")
    inputs = wiring(*entries, "params:progress", settings=("second_stage", *SHARED_SETTINGS))
    outputs = ["second_stage", "causal_model", "second_stage_losses"]
    return Pipeline([Node(fit_second_stage, inputs, outputs, name="fit_second_stage")])
