"""The encoder, and the latents that it gives the training rows."""

from typing import Any

from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.encoders.base import Encoder, Latents
from latentiv.estimator import steps
from latentiv.estimator.options import ModelOptions
from latentiv.estimator.refusals import check_settings
from latentiv.inputs import Prepared, Schema
from latentiv.pipelines import LOOK_AHEAD, REUSABLE, SHARED_SETTINGS, wiring


def learn_representation(
    sample: Sample, schema: Schema, progress: bool, **settings: Any
) -> tuple[Encoder, Latents, dict[str, list[float]]]:
    options = ModelOptions(**settings)
    check_settings(Prepared(sample, schema), options)
    learned = steps.learn_representation(sample, options.encoder, options.context(progress, schema))
    return learned.encoder, learned.latents, learned.losses


def create_pipeline() -> Pipeline:
    inputs = wiring(
        "sample", "schema", "params:progress", settings=("encoder", *SHARED_SETTINGS, *LOOK_AHEAD)
    )
    outputs = ["encoder", "latents", "encoder_losses"]
    return Pipeline(
        [Node(learn_representation, inputs, outputs, name="learn_representation", tags=REUSABLE)]
    )
