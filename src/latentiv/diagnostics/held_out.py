"""The held-out rows that the checks share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentiv import linalg
from latentiv.core.moments import GROUPS, affordable_features, kernel_features
from latentiv.core.sample import Array, Context, Sample, some_rows
from latentiv.encoders.base import Latents
from latentiv.inference.model import CausalModel
from latentiv.stages.first_stage import expanded

# Sizes that matter are far above the noise at these counts, so more rows would only cost time.
_MOST_ROWS = {"quick": 4_000, "standard": 10_000, "thorough": 40_000}
_MOST_CELLS = 30_000_000


@dataclass(frozen=True)
class HeldOut:
    """Rows that the encoder did not train on, with their latents `z` and control variables `v`."""

    sample: Sample
    z: Array
    v: Array
    model: CausalModel
    context: Context

    @classmethod
    def gather(
        cls, sample: Sample, latents: Latents, model: CausalModel, context: Context
    ) -> HeldOut:
        limit = min(_MOST_ROWS[context.effort], max(1_000, _MOST_CELLS // sample.features))
        rows = np.flatnonzero(latents.unseen)
        rows = rows[some_rows(len(rows), limit, context.rng("diagnostics"))]
        kept = sample if len(rows) == len(sample) else sample.take(rows)
        z = latents.z[rows]
        return cls(kept, z, z - model.first_stage.mean(kept.a, kept.c), model, context)

    @cached_property
    def expanded(self) -> Sample:
        """The rows with the first stage's chosen terms among their instruments and controls."""
        return expanded(self.sample, self.model.first_stage.chosen)

    @cached_property
    def groups(self) -> Array:
        """Independent groups of rows, none of which splits a cluster."""
        return self.sample.folds(GROUPS, self.context.rng("groups"))

    @cached_property
    def white_z(self) -> Array:
        """The latents given the controls, uncorrelated and of unit variance."""
        return whiten(self.z, self.expanded)

    @cached_property
    def instrument_features(self) -> Array:
        count = affordable_features(self.sample, 96)
        return kernel_features(self.sample.a, count, self.context.rng("instrument features"))

    @cached_property
    def outcome_error(self) -> Array:
        """What the second stage leaves unexplained."""
        return self.sample.y - self.model.outcome.mean(self.z, self.v, self.sample.c)


def whiten(values: Array, sample: Sample) -> Array:
    return linalg.whiten(values, sample.c, sample.weights)


def variance_given_controls(values: Array, sample: Sample) -> float:
    left = linalg.residualise(values, sample.c, sample.weights)
    return max(float(np.average(left**2, weights=sample.weights)), 1e-300)
