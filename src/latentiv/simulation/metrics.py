"""How close a fitted model comes to a simulated world's truth."""

import warnings
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from latentiv.errors import UnfamiliarFeaturesWarning
from latentiv.records import record
from latentiv.simulation.truth import Truth


class Predictor(Protocol):
    """The calls of a fitted `LatentIV` that are scored. Only worlds with controls need `effect`."""

    def transform(self, x: np.ndarray, /, *, controls: Any = None) -> Any: ...
    def predict(self, x: np.ndarray, /, *, controls: Any = None) -> Any: ...
    def predict_do(self, a: np.ndarray, /, *, controls: Any = None) -> Any: ...
    def effect(self, x0: np.ndarray, x1: np.ndarray, /, *, controls: Any = None) -> Any: ...


@record("test_predictions")
class Predictions:
    """A model's answers to the questions in a `Truth`."""

    z: np.ndarray
    effect: np.ndarray
    shifted: tuple[np.ndarray, ...]
    unseen: np.ndarray
    sweep: np.ndarray
    tried: np.ndarray | None = None
    contrast: np.ndarray | None = None  # from each test row's treatment to that of the row before


def predict_test_rows(model: Predictor, truth: Truth) -> Predictions:
    """Ask `model` about the fresh rows and actions; it is shown none of the answers."""

    def ask(question: Callable[..., Any], *rows: np.ndarray, c: np.ndarray | None) -> np.ndarray:
        return np.asarray(question(*rows) if c is None else question(*rows, controls=c))

    x, c, tried = truth.test.x, truth.test.c, truth.tried
    # Shifted rows are meant to lie outside the training features.
    with warnings.catch_warnings(action="ignore", category=UnfamiliarFeaturesWarning):
        shifted = tuple(ask(model.predict, rows.x, c=rows.c) for rows in truth.shifted)
    return Predictions(
        z=ask(model.transform, x, c=c),
        effect=ask(model.predict, x, c=c),
        shifted=shifted,
        unseen=np.asarray(model.predict_do(truth.unseen.a)),
        sweep=np.asarray(model.predict_do(truth.sweep.a)),
        tried=None if tried is None else ask(model.predict_do, tried.a, c=tried.c),
        contrast=None if c is None else ask(model.effect, x, np.roll(x, 1, axis=0), c=c),
    )


def score(predictions: Predictions, truth: Truth) -> dict[str, float]:
    """`latent_r2`, and each mean squared error as a share of the variance of f(Z).

    `effect_error` is on fresh rows, `shifted_error_<s>` with the instruments' mean moved by s,
    `shifted_error` their average, and `do_error` at actions outside the training range.
    `tried_error` is at the actions and controls of training rows. `contrast_error` is for changes
    of treatment at given controls, as a share of the true changes' mean square.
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
    change = _changes(truth.test.effect) * truth.test.modifier
    # Without controls, `effect` is the difference of two answers of `predict`.
    found = _changes(predictions.effect) if predictions.contrast is None else predictions.contrast
    scores["contrast_error"] = mean_squared_error(found, change) / float(np.mean(change**2))
    if truth.tried is not None and predictions.tried is not None:
        scores["tried_error"] = error(predictions.tried, truth.tried.mean)
    if by_shift:
        scores["shifted_error"] = float(np.mean(list(by_shift.values())))
    return scores | by_shift


def _changes(values: np.ndarray) -> np.ndarray:
    return np.roll(values, 1, axis=0) - values


def mean_squared_error(estimate: np.ndarray, target: np.ndarray) -> float:
    return float(np.mean(np.square(np.reshape(estimate, target.shape) - target)))


def align(estimate: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The affine image of `estimate` that lies closest to the true latents `z`."""
    centred = estimate - estimate.mean(0, dtype=np.float64)
    return centred @ np.linalg.lstsq(centred, z - z.mean(0), rcond=None)[0] + z.mean(0)


def latent_r2(estimate: np.ndarray, z: np.ndarray) -> float:
    """R² of each true latent on the estimated ones, averaged (Rep4Ex, proposition 6)."""
    return float(1 - np.mean((z - align(estimate, z)).var(0) / z.var(0)))
