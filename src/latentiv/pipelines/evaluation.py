"""A simulated run scored against its truth, beside a regression that ignores confounding."""

import logging
from typing import Any

import pandas as pd
from kedro.pipeline import Node, Pipeline

from latentiv.estimator.latent_iv import LatentIV
from latentiv.estimator.options import ModelOptions
from latentiv.evaluation.naive import naive_model
from latentiv.inference.model import CausalModel
from latentiv.inputs import Schema
from latentiv.reporting import against_truth
from latentiv.simulation import Predictions, Truth, predict_test_rows, score

logger = logging.getLogger(__name__)


def predict_fresh_rows(
    schema: Schema, model: CausalModel, naive: CausalModel, truth: Truth
) -> tuple[dict[str, Predictions], pd.DataFrame]:
    ours, baseline = (LatentIV.from_parts(ModelOptions(), schema, m) for m in (model, naive))
    predictions = {
        "model": predict_test_rows(ours, truth),
        "naive": predict_test_rows(baseline, truth),
    }
    sweep = ours.estimate_do(truth.sweep.a)
    return predictions, sweep.assign(truth=truth.sweep.mean, naive=predictions["naive"].sweep)


def evaluate(
    predictions: dict[str, Predictions], do_curve: pd.DataFrame, truth: Truth
) -> dict[str, Any]:
    covered = do_curve["truth"].between(do_curve["lower"], do_curve["upper"])
    naive = score(predictions["naive"], truth)
    del naive["latent_r2"]  # it is fitted on the same latents
    ours = score(predictions["model"], truth)
    logger.info(
        "Latent R² %.3f; effect error %.3g (naive %.3g); do-error %.3g (naive %.3g)",
        ours["latent_r2"],
        *(scores[name] for name in ("effect_error", "do_error") for scores in (ours, naive)),
    )
    return ours | {"do_coverage": covered.mean(), "naive": naive}


def draw_evaluation(
    predictions: dict[str, Predictions],
    do_curve: pd.DataFrame,
    truth: Truth,
    metrics: dict[str, Any],
) -> dict[str, bytes]:
    # A node's own function is undecorated, or Kedro-Viz would name the decorator's file.
    return against_truth.draw_evaluation(predictions, do_curve, truth, metrics)


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                naive_model, ["causal_model", "sample"], "naive_model", name="fit_naive_regression"
            ),
            Node(
                predict_fresh_rows,
                ["schema", "causal_model", "naive_model", "truth"],
                ["predictions", "do_curve"],
                name="predict_fresh_rows",
            ),
            Node(evaluate, ["predictions", "do_curve", "truth"], "metrics", name="evaluate"),
            Node(
                draw_evaluation,
                ["predictions", "do_curve", "truth", "metrics"],
                "evaluation_figures",
                name="draw_evaluation",
            ),
        ]
    )
