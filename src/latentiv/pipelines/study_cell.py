"""One cell of a study: a method on a simulated world. Only here may an oracle see the truth."""

from dataclasses import replace
from typing import Any

import numpy as np
from kedro.pipeline import Node, Pipeline

from latentiv.core.sample import Sample
from latentiv.encoders.base import Encoder, Latents
from latentiv.estimator import steps
from latentiv.estimator.latent_iv import LatentIV
from latentiv.estimator.options import ModelOptions
from latentiv.evaluation.measures import measure_effects, measure_latents
from latentiv.inference.model import CausalModel
from latentiv.inputs import Schema, prepare
from latentiv.pipelines import first_stage, second_stage, wiring
from latentiv.project.method import Method
from latentiv.project.parameters import Simulation
from latentiv.simulation import Truth, predict_test_rows, simulate

SETTINGS = ("params:simulation", "params:method")


def simulate_cell(simulation: Simulation, method: Method) -> tuple[Sample, Schema, Truth]:
    observed, truth = simulate(simulation, simulation.seed)
    x = {"observed": observed.x, "true_latents": truth.z, "instruments": observed.a}
    if method.features != "observed":
        test, *shifted = (
            replace(rows, x=rows.z if method.features == "true_latents" else rows.a)
            for rows in (truth.test, *truth.shifted)
        )
        truth = replace(truth, test=test, shifted=tuple(shifted))
    prepared = prepare(x[method.features], observed.y, observed.a, observed.c)
    return prepared.sample, prepared.schema, truth


def learn_cell_latents(
    sample: Sample, schema: Schema, truth: Truth, simulation: Simulation, method: Method
) -> tuple[Encoder, Latents, dict[str, list[float]]]:
    encoder = method.build("encoder")
    context = ModelOptions(**_shared_settings(simulation, method)).context(schema=schema)
    if method.oracle_start:
        learned = encoder.fit(sample, context, oracle=truth.z)
    else:
        learned = steps.learn_representation(sample, encoder, context)
    return learned.encoder, learned.latents, learned.losses


def score_cell_latents(
    encoder: Encoder, losses: dict[str, list[float]], schema: Schema, truth: Truth
) -> dict[str, Any]:
    x, c = truth.test.x, truth.test.c
    controls = np.empty((len(x), 0)) if c is None else schema.read(controls=c).arrays["controls"]
    return measure_latents(encoder.encode(x, controls), truth, losses)


def fit_cell_first_stage(simulation: Simulation, method: Method, **entries: Any) -> tuple[Any, ...]:
    return first_stage.fit_first_stage(**entries, **_shared_settings(simulation, method))


def fit_cell_second_stage(
    simulation: Simulation, method: Method, **entries: Any
) -> tuple[Any, ...]:
    return second_stage.fit_second_stage(**entries, **_shared_settings(simulation, method))


def score_cell_effects(schema: Schema, model: CausalModel, truth: Truth) -> dict[str, Any]:
    estimator = LatentIV.from_parts(ModelOptions(), schema, model)
    return measure_effects(predict_test_rows(estimator, truth), truth)


def _shared_settings(simulation: Simulation, method: Method) -> dict[str, Any]:
    """As in the papers, every method is told the latent dimension."""
    latent_dim = simulation.instruments if method.features == "instruments" else simulation.latents
    return {
        "latent_dim": latent_dim,
        "effort": method.effort,
        "random_state": simulation.seed,
        "second_stage": method.build("second_stage") or "auto",
    }


def create_latents_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(simulate_cell, [*SETTINGS], ["sample", "schema", "truth"], name="simulate_cell"),
            Node(
                learn_cell_latents,
                ["sample", "schema", "truth", *SETTINGS],
                ["encoder", "latents", "encoder_losses"],
                name="learn_cell_latents",
            ),
            Node(
                score_cell_latents,
                ["encoder", "encoder_losses", "schema", "truth"],
                "latent_measures",
                name="score_cell_latents",
            ),
        ]
    )


def create_pipeline() -> Pipeline:
    effects = [
        Node(
            fit_cell_first_stage,
            wiring("latents", "sample", "schema", *SETTINGS),
            ["first_stage", "first_stage_terms"],
            name="fit_cell_first_stage",
        ),
        first_stage.CONTROL_VARIABLES,
        Node(
            fit_cell_second_stage,
            second_stage.ENTRIES | wiring(*SETTINGS),
            second_stage.OUTPUTS,
            name="fit_cell_second_stage",
        ),
        Node(
            score_cell_effects,
            ["schema", "causal_model", "truth"],
            "effect_measures",
            name="score_cell_effects",
        ),
    ]
    return create_latents_pipeline() + Pipeline(effects)
