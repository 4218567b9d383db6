"""Rep4Ex's encoder: an autoencoder whose latents must respond linearly to the instruments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat
from scipy.spatial.distance import pdist

from latentiv.core.identification import kernel_moment_test
from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Context, Sample, some_rows
from latentiv.encoders.autoencoder import Autoencoder
from latentiv.encoders.base import Representation

_BANDWIDTH_ROWS = 1000  # the pairs grow with the square


class MMR(Autoencoder):
    """Rep4Ex 5.1: squared error plus `penalty` times the maximum moment restriction.

    The default penalty is the one that the paper's figure 4 picks. In place of a number, either
    rule of appendix E.2 chooses among `candidates`, which are trained side by side:

    - "reconstruction" (algorithm 2): the largest that raises the squared error by less than the
      fraction `cutoff`;
    - "test": the smallest at which the kernel conditional-moment test does not reject at `level`.
      It uses the held-out rows, or the training rows if there are none.

    The penalty that was used is reported with the losses.
    """

    penalty: NonNegativeFloat | Literal["reconstruction", "test"] = 100.0
    candidates: tuple[PositiveFloat, ...] = Field((1.0, 1e1, 1e2, 1e3, 1e4), min_length=1)
    cutoff: PositiveFloat = 0.2
    level: float = Field(0.05, gt=0, lt=1)

    def fit(self, sample: Sample, context: Context, oracle: Array | None = None) -> Representation:
        """`oracle`, the true latents, makes this AE-MMR-Oracle (B.1), which starts from them."""
        from latentiv.encoders.objectives.reconstruction import (
            OracleStart,
            PenalisedReconstruction,
            Reconstruction,
        )

        task = self._task(sample, context)
        trainer, penalties = task.trainer, self._penalties()
        exogenous = np.hstack([task.a, task.c])
        bandwidth = median_distance(exogenous, trainer.rng)
        autoencoder = Reconstruction(trainer, *task.widths, copies=len(penalties))
        if oracle is not None:
            true_z = Scaler.fit(oracle)(oracle[~task.unseen])
            trainer.train(OracleStart(autoencoder), [task.x, task.c, true_z], task.weights)
        objective = PenalisedReconstruction(autoencoder, penalties, bandwidth)
        curves = trainer.train(objective, [task.x, task.c, exogenous], task.weights)

        def candidate(copy: int) -> Representation:
            return task.finish(objective.encoder.export(copy), curves, copy)

        copy = 0
        if self.penalty == "reconstruction":
            copy = largest_harmless(curves["reconstruction"][-1], self.cutoff)
        elif self.penalty == "test":
            tests = [_linearity(candidate(i), sample, context) for i in range(len(penalties))]
            copy = first_accepted(tests, self.level)
        chosen = candidate(copy)
        return replace(chosen, losses=chosen.losses | {"penalty": [float(penalties[copy])]})

    def _penalties(self) -> Array:
        if not isinstance(self.penalty, str):
            return np.array([self.penalty])
        baseline = [0.0] if self.penalty == "reconstruction" else []
        return np.array(baseline + sorted(self.candidates))


def largest_harmless(errors: Sequence[float], cutoff: float) -> int:
    """Algorithm 2. `errors` are those of no penalty, then of the candidates in rising order."""
    harmless = [i for i in range(1, len(errors)) if errors[i] < (1 + cutoff) * errors[0]]
    return max(harmless, default=1)


def first_accepted(p_values: Sequence[float], level: float) -> int:
    """The first test that does not reject, or else the last."""
    return next((i for i, p_value in enumerate(p_values) if p_value > level), len(p_values) - 1)


def median_distance(points: Array, rng: np.random.Generator) -> float:
    """The median heuristic, over distinct points: most pairs of a trial's rows may coincide."""
    distances = pdist(points[some_rows(len(points), _BANDWIDTH_ROWS, rng)])
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def _linearity(candidate: Representation, sample: Sample, context: Context) -> float:
    unseen = candidate.latents.unseen
    rows = unseen if unseen.any() else ~unseen
    exogenous = np.hstack([sample.a, sample.c])[rows]
    return kernel_moment_test(candidate.latents.z[rows], exogenous, context.rng("penalty")).p_value
