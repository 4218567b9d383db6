"""Which rows depend on each other, and how much that adds to the noise of a sum."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Sample, cluster_sums, crossing, some_rows
from latentiv.linalg import residualise

_LEVEL = 0.02  # of the test that clusters add noise, over all columns
_MOST_CELLS, _COMBINATIONS = 4_000_000, 8  # enough to see a shift of a cluster's features
_FARTHEST = 4.0  # standard deviations, so that one outlier is no cluster effect
_KEY_COLUMNS = 8  # rows that agree in so many features and in all else are copies
_FEW_COPIES = 0.05  # of the distinct rows
# Of the rows that shuffling sets apart, beyond a few, the most that copies leave apart.
_BY_CHANCE, _A_FEW = 0.2, 7


def design_effect(scores: Array, sample: Sample) -> float:
    """The variance of a column's sum over what independent rows would give, at its largest.

    It is 1 unless it is significant, since a handful of clusters estimates it too roughly to
    choose a model by.
    """
    ways = (_design_effect(scores, labels, sample.weights) for labels in sample.clusterings)
    return max(ways, default=1.0)


def with_real_dependence(sample: Sample) -> Sample:
    """The sample for the encoder and its tests, whose clusters are rows that X shows to be alike.

    Those are copies of a row, or clusters that share something beyond what A and C explain. Other
    labels go: a few clusters leave the tests no power, and folds that keep them whole would hide a
    cluster's own instrument. Intervals always respect the user's labels.
    """
    if sample.clusters is None:
        return replace(sample, clusters=copies(sample))
    rng, width = np.random.default_rng(0), sample.features
    limit = max(_MOST_CELLS // (width + sample.exogenous_width), 2_000)
    few = sample.take(some_rows(len(sample), limit, rng))
    x = Scaler.fit(few.x)(few.x).clip(-_FARTHEST, _FARTHEST)
    if width > _COMBINATIONS:
        x = x @ rng.normal(size=(width, _COMBINATIONS))
    scores = residualise(x, np.hstack([few.a, few.c]), few.weights) * few.weights[:, None]
    harmful = [
        every
        for every, labels in zip(sample.clusterings, few.clusterings, strict=True)
        if _design_effect(scores, labels, few.weights) > 1
    ]
    first, second, *_ = *harmful, None, None
    return replace(sample, clusters=first, crossed=second)


def copies(sample: Sample) -> Array | None:
    """A label that equal rows share, if there are more than coarse values can explain.

    Copies that agree in the outcome agree in the rest, or the reverse. Coarse rows don't: there,
    shuffling the outcome hardly adds to the number of distinct rows.
    """
    rng, outcome = np.random.default_rng(0), _codes(sample.y)
    if outcome.max() > (1 - _FEW_COPIES / 2) * len(sample):
        return None
    columns = np.nan_to_num(np.hstack([some_features(sample, _KEY_COLUMNS), sample.a]))
    rest = _codes((Scaler.fit(columns)(columns) * rng.normal(size=columns.shape[1])).sum(1))
    labels = crossing(rest, outcome)
    # One common row, such as a zero in everything, is no sign of copying.
    if np.mean(np.bincount(labels) > 1) < _FEW_COPIES:
        return None
    known, shuffled = max(rest.max(), outcome.max()), crossing(rest, rng.permutation(outcome))
    return labels if labels.max() - known < _BY_CHANCE * (shuffled.max() - known - _A_FEW) else None


def some_features(sample: Sample, most: int) -> Array:
    flat = sample.x.reshape(len(sample), -1)
    return flat[:, :: -(-flat.shape[1] // most)]


def _codes(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _design_effect(scores: Array, labels: Array, weights: Array) -> float:
    centred = scores - np.outer(weights / weights.sum(), scores.sum(0))
    own = cluster_sums(centred**2, labels) + 1e-300
    # Satterthwaite's count, which is the number of clusters if they are alike.
    shares = own / own.sum(0)
    freedom = np.maximum(1 / (shares**2).sum(0) - 1, 1e-9)
    ratio = (cluster_sums(centred, labels) ** 2).sum(0) / own.sum(0) * (freedom + 1) / freedom
    is_significant = ratio * freedom > chdtri(freedom, _LEVEL / scores.shape[1])
    return float(np.where(is_significant, ratio, 1.0).max(initial=1.0))
