"""Regularises training as far as the held-out rows demand."""

from dataclasses import dataclass

import numpy as np

_TOLERATED_GAP = 0.022  # of the latents' variance; some overfitting is the price of a close fit
_LINEAR_GAP = 7  # over the number of rows: what even a linear fit leaves
_EXCESS_RANGE = (-0.5, 3)  # overfitting is hard to undo, so the level rises faster than it falls
_FIRST_LEVEL, _HIGHEST_LEVEL = 0.7, 1.6  # the highest leaves a tenth of the contrastive weight
# At level zero. The decay is divided by the number of rows, as a prior's weight would be.
_CONTRASTIVE_WEIGHT, _WEIGHT_DECAY = 14.0, 25.0


@dataclass
class AdaptiveRegularisation:
    """A level that rises while members fit their own rows better than the held-out ones.

    The contrastive term is what memorises rows, so each unit of the level quarters its weight,
    and multiplies the weight decay by six. `gain` is the step of one observation.
    """

    rows: float
    gain: float
    level: float = _FIRST_LEVEL

    def observe(self, generalisation_gap: float) -> None:
        excess = generalisation_gap / (_TOLERATED_GAP + _LINEAR_GAP / self.rows) - 1
        level = self.level + self.gain * np.clip(excess, *_EXCESS_RANGE)
        self.level = float(np.clip(level, 0, _HIGHEST_LEVEL))

    @property
    def contrastive_weight(self) -> float:
        return float(_CONTRASTIVE_WEIGHT * 0.25**self.level)

    @property
    def weight_decay(self) -> float:
        return float(_WEIGHT_DECAY * 6**self.level / self.rows)
