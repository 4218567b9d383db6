"""Holds training back as far as the held-out rows demand."""

from dataclasses import dataclass

import numpy as np

_TOLERATED_GAP = 0.022
_CHANCE_GAP = 7  # over the number of rows: what even a linear fit leaves
_FIRST_LEVEL, _HIGHEST_LEVEL = 0.7, 1.6


@dataclass
class Caution:
    """A level that rises while members fit their own rows better than the held-out ones.

    The contrastive term is what memorises rows, so each unit of the level quarters its weight,
    and multiplies the weight decay by six. `gain` is the step of one observation.
    """

    rows: float
    gain: float
    level: float = _FIRST_LEVEL

    def observe(self, gap: float) -> None:
        excess = gap / (_TOLERATED_GAP + _CHANCE_GAP / self.rows) - 1
        moved = self.level + self.gain * np.clip(excess, -0.5, 3)
        self.level = float(np.clip(moved, 0, _HIGHEST_LEVEL))

    @property
    def contrast_factor(self) -> float:
        return float(0.25**self.level)

    @property
    def decay_factor(self) -> float:
        return float(6**self.level)
