"""How much dependence within clusters adds to the noise of a sum over rows."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, Sample, cluster_sums, some_rows
from latentiv.linalg import residualise

_LEVEL = 0.02  # of the test that clusters add noise, over all columns
_MOST_CELLS, _COMBINATIONS = 4_000_000, 8  # enough to see a shift of a cluster's features
_FARTHEST = 4.0  # standard deviations, so that one outlier is no cluster effect


def design_effect(scores: Array, sample: Sample) -> float:
    """The variance of a column's sum over what independent rows would give, at its largest.

    It is 1 unless it is significant, since a handful of clusters estimates it too roughly to
    choose a model by.
    """
    ways = (_design_effect(scores, labels, sample.weights) for labels in sample.clusterings)
    return max(ways, default=1.0)


def without_harmless_labels(sample: Sample) -> Sample:
    """The sample without clusters that share nothing in X beyond what A and C explain.

    A few clusters leave the tests behind the encoder's choices no power, and folds that keep them
    whole would hide a cluster's own instrument. Intervals always respect the labels.
    """
    if sample.clusters is None:
        return sample
    rng, width = np.random.default_rng(0), sample.x[0].size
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


def _design_effect(scores: Array, labels: Array, weights: Array) -> float:
    centred = scores - np.outer(weights / weights.sum(), scores.sum(0))
    own = cluster_sums(centred**2, labels) + 1e-300
    # Satterthwaite's count, which is the number of clusters if they are alike.
    shares = own / own.sum(0)
    freedom = np.maximum(1 / (shares**2).sum(0) - 1, 1e-9)
    ratio = (cluster_sums(centred, labels) ** 2).sum(0) / own.sum(0) * (freedom + 1) / freedom
    is_significant = ratio * freedom > chdtri(freedom, _LEVEL / scores.shape[1])
    return float(np.where(is_significant, ratio, 1.0).max(initial=1.0))
