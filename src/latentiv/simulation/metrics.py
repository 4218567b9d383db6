"""How close a fitted model comes to a simulated world's truth."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np

from latentiv.records import record
from latentiv.simulation.truth import Truth


class Predictor(Protocol):
    """The calls of a fitted `LatentIV` that are scored."""

    def transform(self, x: np.ndarray, /) -> Any: ...
    def predict(self, x: np.ndarray, /) -> Any: ...
    def predict_do(self, a: np.ndarray, /) -> Any: ...


@record("test_predictions")
class Predictions:
    """A model's answers to the questions in a `Truth`."""

    z: np.ndarray
    effect: np.ndarray
    shifted: tuple[np.ndarray, ...]
    unseen: np.ndarray
    sweep: np.ndarray


def predict_test_rows(model: Predictor, truth: Truth) -> Predictions:
    """Ask `model` about the fresh rows and actions; it is shown none of the answers."""
    return Predictions(
        z=np.asarray(model.transform(truth.test.x)),
        effect=np.asarray(model.predict(truth.test.x)),
        shifted=tuple(np.asarray(model.predict(rows.x)) for rows in truth.shifted),
        unseen=np.asarray(model.predict_do(truth.unseen.a)),
        sweep=np.asarray(model.predict_do(truth.sweep.a)),
    )


def score(predictions: Predictions, truth: Truth) -> dict[str, float]:
    """`latent_r2`, and each mean squared error as a share of the variance of f(Z).

    `effect_error` is on fresh rows, `shifted_error_<s>` with the instruments' mean moved by s,
    `shifted_error` their average, and `do_error` at actions outside the training range.
    """

    def error(estimate: np.ndarray, target: np.ndarray) -> float:
        return mean_squared_error(estimate, target) / float(truth.test.effect.var())

    by_shift = {
        f"shifted_error_{shift:g}": error(estimate, rows.effect)
        for shift, estimate, rows in zip(
            truth.shifts, predictions.shifted, truth.shifted, strict=True
        )
    }
    scores = {
        "latent_r2": latent_r2(predictions.z, truth.test.z),
        "effect_error": error(predictions.effect, truth.test.effect),
        "do_error": error(predictions.unseen, truth.unseen.mean),
    }
    if by_shift:
        scores["shifted_error"] = float(np.mean(list(by_shift.values())))
    return scores | by_shift


def mean_squared_error(estimate: np.ndarray, target: np.ndarray) -> float:
    return float(np.mean(np.square(np.reshape(estimate, target.shape) - target)))


def align(estimate: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The affine image of `estimate` that lies closest to the true latents `z`."""
    centred = estimate - estimate.mean(0, dtype=np.float64)
    return centred @ np.linalg.lstsq(centred, z - z.mean(0), rcond=None)[0] + z.mean(0)


def latent_r2(estimate: np.ndarray, z: np.ndarray) -> float:
    """R² of each true latent on the estimated ones, averaged (Rep4Ex, proposition 6)."""
    return float(1 - np.mean((z - align(estimate, z)).var(0) / z.var(0)))
