"""Ridge regression with a prior variance for each group of columns, set by the evidence."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, cho_factor, cho_solve, lapack

from latentiv.core.sample import Array

# A larger prior lets features cancel inside the data and explode outside it.
_MOST_GROWTH = 10.0
_NEGLIGIBLE = 1e-7  # an eigenvalue or a noise variance, relative to the largest: single precision
_OVERRELAXATION = 1.4  # MacKay's update creeps, so each step is taken to this power
_LEAST_FREEDOM = 0.05  # a shrinking group with fewer effective parameters is gone


@dataclass(frozen=True)
class Moments:
    """Sums of squares and products of a centred design and target over `rows` effective rows.

    `noise` is the target's noise variance where it is known, as in a logistic working response.
    """

    xx: Array
    xy: Array
    yy: float
    rows: float
    noise: float | None = None


@dataclass(frozen=True)
class Posterior:
    """`variances` holds each group's prior variance of a coefficient; zero drops the group."""

    coef: Array
    variances: Array
    noise: float
    log_evidence: float


def weigh_groups(
    moments: Moments,
    counts: list[int],
    start: Array,
    fixed: Array,
    entry_costs: Array,
    least_r_squared: Array,
    rounds: int,
) -> Posterior:
    """Maximise the evidence over the variances that are not `fixed`, by MacKay's updates.

    A group stays only if it adds at least its entry cost to the log evidence, beyond what its
    least R² is worth, so that plain data get a plain model.
    """
    ends = np.cumsum(counts)
    # Smooth features are nearly collinear. Their leading directions lose nothing and solve faster.
    leading = []
    for count, end, keep_all in zip(counts, ends, fixed, strict=True):
        values, axes = np.linalg.eigh(moments.xx[end - count : end, end - count : end])
        leading.append(axes if keep_all else axes[:, values >= _NEGLIGIBLE * values[-1]])
    rotation = block_diag(*leading)
    group = np.repeat(np.arange(len(counts)), [axes.shape[1] for axes in leading])
    xx, xy = rotation.T @ moments.xx @ rotation, moments.xy @ rotation

    variances, noise = start.copy(), moments.noise or moments.yy / moments.rows / 2
    last_change = 0
    for step in range(10 * rounds):
        used = np.flatnonzero(variances[group] > 0)
        sd, member = np.sqrt(variances[group[used]]), group[used]
        scaled = xx[np.ix_(used, used)] * np.outer(sd, sd / noise)
        factor = cho_factor(scaled + np.eye(len(used)), lower=True, check_finite=False)
        mean = cho_solve(factor, sd * xy[used] / noise, check_finite=False)
        # With every group dropped the matrix is empty, of which LAPACK would print a complaint.
        inverse_root = np.tril(lapack.dtrtri(factor[0], lower=True)[0]) if len(used) else scaled
        resolved = 1 - (inverse_root**2).sum(0)
        explained = mean @ (sd * xy[used])
        misfit = (moments.yy - explained) / noise + moments.rows * np.log(noise)
        log_evidence = -misfit / 2 - np.log(factor[0].diagonal()).sum()
        if step - last_change >= (rounds if last_change == 0 else 2):
            gains = np.full(len(counts), np.inf)
            for index in np.flatnonzero(~fixed & (variances > 0)):
                gains[index] = _gain(mean[member == index], inverse_root[:, member == index])
            surplus = gains - entry_costs - least_r_squared * moments.yy / noise / 2
            if surplus.min() >= 0 or step >= 10 * rounds - 1:
                break
            variances[surplus.argmin()], last_change = 0.0, step
            continue
        size, freedom = (np.bincount(member, v, len(counts)) for v in (mean**2, resolved))
        ratio = np.clip(size / np.maximum(freedom, 1e-12), 1e-2, 1e2)
        update = np.where(fixed, 1.0, ratio**_OVERRELAXATION)
        variances = np.minimum(variances * update, _MOST_GROWTH * start)
        variances[~fixed & (freedom < _LEAST_FREEDOM) & (update < 1)] = 0.0
        if moments.noise is None:
            error = moments.yy - explained - noise * mean @ mean
            noise = max(
                error / max(moments.rows - resolved.sum(), 1),
                _NEGLIGIBLE * moments.yy / moments.rows,
            )

    return Posterior(rotation[:, used] @ (sd * mean), variances, noise, float(log_evidence))


def _gain(mean: Array, inverse_root: Array) -> float:
    """The log evidence lost by dropping a group: its prior over posterior density at zero."""
    covariance = inverse_root.T @ inverse_root + 1e-12 * np.eye(len(mean))
    return float(mean @ np.linalg.solve(covariance, mean) + np.linalg.slogdet(covariance)[1]) / 2
