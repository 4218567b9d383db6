"""The test behind most checks: do some features explain what some regressors leave of a target?"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import chdtrc, ndtr

from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, residualise

# Rows are pooled into this many independent groups, so the cost is linear in the rows.
GROUPS = 256
_MOST_ENUMERATED = 9  # groups: so few that cumulants misjudge the tail, so all signs are tried


@dataclass(frozen=True)
class MomentTest:
    """A p-value, and the covariance of the part of the targets that the features explain.

    `explained` is unbiased: under the null it averages zero, and may be slightly negative.
    """

    p_value: float
    explained: Array

    @property
    def largest(self) -> float:
        """The variance explained along the targets' best-explained direction."""
        return float(np.linalg.eigvalsh(self.explained)[-1])


def kernel_features(points: Array, count: int, rng: np.random.Generator) -> Array:
    """Random Fourier features of a Gaussian kernel on standardised points.

    Half of them see all coordinates, at the bandwidth of the typical distance between points. The
    others see one each, so that curvature in one coordinate of many is not lost.
    """
    dim = points.shape[1]
    frequencies = rng.normal(size=(dim, count)) / np.sqrt(dim)
    single = np.arange(count // 2)
    frequencies[:, single] = np.sqrt(dim) * frequencies[:, single] * np.eye(dim)[:, single % dim]
    angles = points @ frequencies + rng.uniform(0, 2 * np.pi, count)
    return np.cos(angles.astype(np.float32)).astype(float)


def moment_test(
    targets: Array,
    features: Array,
    regressors: Array | None,
    weights: Array,
    groups: Array,
    noise: float = 1.0,
) -> MomentTest | None:
    """Test E[f(features) r] = 0, where r is the targets' residual on the regressors.

    With S_g the weighted sum of feature x residual over group g, the statistic is the sum of
    <S_g, S_h> over all pairs g != h. The features are residualised too, which accounts for the
    regression being estimated. It includes a constant, unless `regressors` is None. Returns None
    if the features add nothing to the regressors. `noise` multiplies the sums' variance under the
    null, for targets that share an error of their own.
    """
    spread = np.average((features - features.mean(0)) ** 2, 0, weights).mean()
    residuals, freedom = targets, len(weights)
    if regressors is not None:
        both = residualise(np.hstack([targets, features]), regressors, weights)
        residuals, features = np.hsplit(both, [targets.shape[1]])
        freedom -= regressors.shape[1] + 1
    variances, directions = np.linalg.eigh(gram(features, features, weights))
    kept = variances > 1e-5 * spread + 1e-20
    if not kept.any() or freedom <= kept.sum():
        return None

    order = np.argsort(groups, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    weighted = residuals * (weights / weights.sum())[:, None]
    sums = np.stack([features[rows].T @ weighted[rows] for rows in members])
    # Residuals are smaller than the errors they stand for.
    inflation = len(weights) / freedom

    # The p-value is free of scale, and fourth powers of large outcomes would overflow.
    flat = sums.reshape(len(sums), -1) / (np.abs(sums).max() + 1e-300)
    p_value = _sign_flip_p_value(flat @ flat.T, noise * inflation)
    white = (directions[:, kept] / np.sqrt(variances[kept])).T @ sums
    total, each = white.sum(0), white.reshape(-1, targets.shape[1])
    pairs = 1 - sum((weights[rows].sum() / weights.sum()) ** 2 for rows in members)
    return MomentTest(p_value, (total.T @ total - inflation * each.T @ each) / max(pairs, 0.5))


def _sign_flip_p_value(products: Array, inflation: float) -> float:
    """The probability of so large a sum under random signs: exact, or by three cumulants."""
    observed = products.sum() - inflation * np.trace(products)
    between = inflation * (products - np.diag(np.diag(products)))
    deviation = np.sqrt(2 * (between**2).sum())
    if not deviation > 0:
        return 1.0
    between, score = between / deviation, observed / deviation
    skewness = 8 * ((between @ between) * between).sum()
    if len(products) <= _MOST_ENUMERATED:
        signs = np.array([*product((1, -1), repeat=len(products))])
        tail = np.mean(((signs @ between) * signs).sum(1) >= score)
    elif skewness < 1e-3:
        tail = ndtr(-score)
    else:
        freedom = 8 / skewness**2
        tail = chdtrc(freedom, max(freedom + score * np.sqrt(2 * freedom), 0.0))
    # With few groups, even perfect agreement of their signs is not rare.
    return float(max(tail, 2.0 ** (1 - len(products))))


def affordable_features(sample: Sample, most: int) -> int:
    """How many features a test may use: few, when there are few independent units."""
    return int(np.clip(sample.units // 15, min(most, 8 if len(sample) < 2_000 else 32), most))
