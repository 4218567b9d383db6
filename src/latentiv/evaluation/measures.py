"""What a cell measures: single numbers, and series of (x, value) pairs for the figures."""

from typing import Any, Literal

import numpy as np

from latentiv.core.sample import Array
from latentiv.simulation import Predictions, Truth, align, latent_r2, score
from latentiv.simulation.metrics import mean_squared_error

Measure = Literal[
    "latent_r2",
    "reconstruction_error",
    "penalty",
    "effect_error",
    "shifted_error",
    "do_error",
    "tried_error",
    "contrast_error",
    "outcome_mse_by_shift",
    "effect_error_by_shift",
    "effect_curve",
    "do_curve",
]
LABELS: dict[str, str] = {
    "latent_r2": "R² of the true latents",
    "reconstruction_error": "Reconstruction error",
    "penalty": "Penalty λ",
    "effect_error": "MSE of f, over Var f",
    "shifted_error": "MSE of f under shifts, over Var f",
    "do_error": "MSE of E[Y | do(A)], over Var f",
    "tried_error": "MSE at tried actions, over Var f",
    "contrast_error": "Relative MSE of effects at given controls",
    "outcome_mse_by_shift": "MSE of Y",
    "effect_error_by_shift": "MSE of f, over Var f",
    "effect_curve": "f(Z)",
    "do_curve": "E[Y | do(A)]",
}
SCATTERED_LATENTS = 2

_SCATTERED_ROWS = 200
_CURVE_GRID = np.linspace(-3, 3, 31)


def measure_latents(z: Array, truth: Truth, losses: dict[str, list[float]]) -> dict[str, Any]:
    """`z` are the estimated latents of the truth's test rows."""
    metrics = {"latent_r2": latent_r2(z, truth.test.z)}
    for name, curve in (("reconstruction_error", "reconstruction"), ("penalty", "penalty")):
        if curve in losses:
            metrics[name] = losses[curve][-1]
    true, aligned = (v[:_SCATTERED_ROWS].T for v in (truth.test.z, align(z, truth.test.z)))
    series = {
        f"latent_{i + 1}": _pairs(true[i], aligned[i])
        for i in range(min(len(true), SCATTERED_LATENTS))
    }
    return {"metrics": metrics, "series": series}


def measure_effects(predictions: Predictions, truth: Truth) -> dict[str, Any]:
    metrics, shifts = score(predictions, truth), (0.0, *truth.shifts)
    estimates, samples = (predictions.effect, *predictions.shifted), (truth.test, *truth.shifted)
    by_shift = [metrics[f"shifted_error_{shift:g}"] for shift in truth.shifts]
    series = {
        "outcome_mse_by_shift": _pairs(
            shifts, map(mean_squared_error, estimates, (rows.y for rows in samples), strict=True)
        ),
        "effect_error_by_shift": _pairs(shifts, [metrics["effect_error"], *by_shift]),
        "do_curve": _pairs(truth.sweep.a[:, 0], predictions.sweep),
        "true_do_curve": _pairs(truth.sweep.a[:, 0], truth.sweep.mean),
    }
    if truth.test.z.shape[1] == 1:
        # Read off against the true latent, which takes the place of InfoIV's affine alignment.
        order = np.argsort(truth.test.z[:, 0])
        z = truth.test.z[order, 0]
        grid = _CURVE_GRID[(z[0] <= _CURVE_GRID) & (z[-1] >= _CURVE_GRID)]
        for prefix, values in (("", predictions.effect), ("true_", truth.test.effect)):
            series[f"{prefix}effect_curve"] = _pairs(grid, np.interp(grid, z, values[order]))
    return {"metrics": metrics, "series": series}


def _pairs(xs: Any, values: Any) -> list[tuple[float, float]]:
    return [(float(x), float(value)) for x, value in zip(xs, values, strict=True)]
