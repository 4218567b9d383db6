"""Simulated worlds with known truth, and the metrics that score a model against it."""

from latentiv.simulation.design import PRESETS, Design
from latentiv.simulation.metrics import Predictions, align, latent_r2, predict_test_rows, score
from latentiv.simulation.screen import Screen, ScreenData, simulate_screen
from latentiv.simulation.truth import Observed, Truth, simulate
from latentiv.simulation.world import Rows, World

__all__ = [
    "PRESETS",
    "Design",
    "Observed",
    "Predictions",
    "Rows",
    "Screen",
    "ScreenData",
    "Truth",
    "World",
    "align",
    "latent_r2",
    "predict_test_rows",
    "score",
    "simulate",
    "simulate_screen",
]
