"""The errors that the stages' covariance misses: the encoder's, and those of leaving the data.

These are partly bias, which no resampling shows. Each is a measured quantity times a factor;
docs/intervals.md says how those were set and what coverage they give.
"""

from dataclasses import dataclass

import numpy as np

from latentiv.core.sample import Array, Sample, cluster_sums, some_rows
from latentiv.linalg import gram, regress, residualise, whiten, whitener
from latentiv.records import record
from latentiv.stages.outcome import OutcomeModel

_MEMBERS, _LATENTS, _SHAPE = 1.5, 0.9, 0.55  # for reading the latents, and for f fitted on them
_BEYOND, _TREND = 0.5, 0.03  # for f's bend and for all of f, per sd outside the data
_STRAIGHT = 0.2  # the bend, as a share of f's sd, from which nothing is taken to cancel
_MOST_ROWS = 20_000
_INSIDE = 0.9  # the share of training latents that lie within `VarianceComponents.radius`


@dataclass(frozen=True)
class Linearised:
    """Answers, their gradient in the stages' coefficients, and their other errors.

    Each column of `shared` is one sd of an error that is common to all answers, so it cancels in
    a contrast of like answers. `own` is the variance of reading the latents `z` from features.
    """

    value: Array
    gradient: Array
    shared: Array
    own: Array | float = 0.0
    z: Array | None = None

    def variance(self, covariance: Array) -> Array:
        width = self.gradient.shape[1]
        of_stages = ((self.gradient @ covariance[:width, :width]) * self.gradient).sum(1)
        return of_stages + (self.shared**2).sum(1) + self.own


@record("variance_components")
class VarianceComponents:
    """All in units of the outcome's index. `axes` turns centred latents into canonical ones.

    `slope_sd` is the doubt about f's slope along each of them. `error` is the covariance of the
    latents' error, `error_share` its size against their variance, and `effect_share` what it does
    to f against f's variance. `bend` and `spread` are the sds of f's curved part and of all of f,
    and `level` and `line` its best linear approximation.
    """

    centre: Array
    axes: Array
    radius: float
    slope_sd: Array
    error: Array
    error_share: float
    effect_share: float
    level: float
    line: Array
    spread: float
    curvature: float

    @classmethod
    def of(
        cls, outcome: OutcomeModel, z: Array, error: Array | None, sample: Sample
    ) -> "VarianceComponents":
        rows = some_rows(len(z), _MOST_ROWS, np.random.default_rng(0))
        sample = Sample(z, sample.y, sample.a, sample.c, sample.weights, sample.clusters)
        shares = sample.weights / sample.weights.sum()
        centre, free, a = (
            shares @ z,
            residualise(z, sample.c, shares),
            whiten(sample.a, sample.c, shares),
        )
        scale = free.std(0)
        white = whitener(gram(free / scale, free / scale, shares)) / scale[:, None]
        to_z, correlations, to_a = np.linalg.svd(gram(free @ white, a, shares), full_matrices=False)
        axes = white @ to_z
        scores = (free @ axes - a @ to_a.T * correlations) * (a @ to_a.T) * shares[:, None]
        t_squared = correlations**2 / ((cluster_sums(scores, sample.clusters) ** 2).sum(0) + 1e-300)
        # The interval for a ratio has no bounds once its denominator may be zero.
        doubt = 10 * np.exp(-np.maximum(t_squared - (a.shape[1] - len(axes) + 1), 0) / 2)

        # The latents' error is part of the control variables, so it cannot exceed them.
        to_v = axes / np.sqrt(np.maximum(1 - correlations**2, 1e-9))
        sizes, turn = np.linalg.eigh(to_v.T @ (0 * axes if error is None else error) @ to_v)
        back = turn.T @ np.linalg.inv(to_v)
        error = back.T * sizes.clip(0, 1) @ back
        z, shares = z[rows], shares[rows] / shares[rows].sum()
        basis, coef = outcome.effect_basis, outcome.coef[: outcome.effect_width(len(axes))]
        index, slopes = basis(z) @ coef, basis.slope(z[:: len(z) // 1_000 + 1], coef, 1e-4 * scale)
        level, position = shares @ index, (z - centre) @ axes
        line = regress(position, index - level, shares)
        spread, bend, outcome_sd = (
            float(np.sqrt(shares @ values**2))
            for values in (
                index - level,
                residualise(index, position, shares),
                residualise(sample.y[rows], sample.c[rows], shares),
            )
        )
        outcome_sd = 2.0 if outcome.logistic else outcome_sd
        radius = np.quantile(np.linalg.norm(position, axis=1), _INSIDE)
        return cls(
            centre,
            axes,
            float(radius),
            outcome_sd * doubt,
            error,
            float(np.diag(axes.T @ error @ axes).mean()),
            float(min(((slopes @ error) * slopes).sum(1).mean() / (spread**2 + 1e-300), 1.0)),
            float(level),
            line,
            spread,
            bend,
        )

    def shared(self, centres: Array, index: Array, shifts: Array | None = None) -> Array:
        """The common errors of f's mean over centre + shifts, whose estimate is `index`."""
        position = (centres - self.centre) @ self.axes
        points = position[None] if shifts is None else position + (shifts @ self.axes)[:, None]
        outside = np.maximum(np.linalg.norm(points, axis=2) - self.radius, 0).mean(0)
        # Under an action, the two stages' errors in a straight effect cancel.
        straightness = max(1 - self.curvature / (_STRAIGHT * self.spread + 1e-300), 0.0)
        shape = index - self.level - (shifts is not None) * straightness * position @ self.line
        return np.column_stack(
            [
                position * self.slope_sd,
                shape * np.sqrt(self.effect_share) * _SHAPE,
                outside * self.curvature * _BEYOND,
                outside * self.spread * _TREND,
            ]
        )

    def own(self, members: Array, slope: Array) -> Array:
        """The variance that reading the latents adds to an answer with this slope in them."""
        apart = ((members - members.mean(0)) * slope).sum(2)
        disagreement = (apart**2).sum(0) / max(len(members) - 1, 1)
        typical = ((slope @ self.error) * slope).sum(1)
        # Where the fitted f is flat, the true one need not be.
        typical = np.maximum(typical, 0.3 * self.error_share * self.spread**2)
        return _MEMBERS**2 * disagreement + _LATENTS**2 * typical

    def difference(self, after: Linearised, before: Linearised) -> Linearised:
        own = after.own + before.own
        if after.z is not None and before.z is not None:
            # Two readings of nearly the same features err alike.
            gap = (((after.z - before.z) @ self.axes) ** 2).mean(1)
            own = own * -np.expm1(-gap / (self.error_share + 1e-12))
        changes = after.value - before.value, after.gradient - before.gradient
        return Linearised(*changes, after.shared - before.shared, own)
