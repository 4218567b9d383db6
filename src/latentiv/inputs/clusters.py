"""Cluster labels as codes, and the clusterings from which no interval can be had."""

from dataclasses import replace

import numpy as np
import pandas as pd

from latentiv.core import limits
from latentiv.core.sample import Sample, crossing
from latentiv.errors import InputError
from latentiv.linalg import gram, residualise, whiten

_NOTHING = 1e-8  # of an instrument's variance
_SMALL_LEVEL = 50  # rows; in a larger one, two residuals correlate by under 2%


def cluster_codes(table: pd.DataFrame) -> list[np.ndarray]:
    """Codes for each way, that with fewer clusters first. Of nested ways the outer is enough."""
    if table.shape[1] not in (1, 2):
        raise InputError(f"clusters must be one column or two, but it has {table.shape[1]:,}.")
    ways = sorted((pd.factorize(column)[0] for _, column in table.items()), key=np.max)
    if (count := ways[0].max() + 1) < limits.FEWEST_CLUSTERS:
        raise InputError(
            f"There are {count} clusters, and at least {limits.FEWEST_CLUSTERS} are needed. "
            "Pass a few batches as `controls`, or split a time series into more blocks."
        )
    return ways[:1] if len(ways) == 2 and crossing(*ways).max() == ways[1].max() else ways


def with_small_levels_as_clusters(sample: Sample) -> Sample:
    """Absorbing a level ties its rows together, which matters where they are few."""
    if sample.c_levels is None:
        return sample
    codes = sample.c_levels.codes[:, sample.c_levels.finest]
    sizes = np.bincount(codes)
    if len(sizes) * _SMALL_LEVEL < len(codes):
        return sample
    # One large level would leave the intervals next to no degrees of freedom.
    is_large = (sizes > max(_SMALL_LEVEL, len(codes) / _SMALL_LEVEL))[codes]
    labels = np.where(is_large, len(sizes) + np.cumsum(is_large), codes)
    return replace(sample, clusters=labels, clusters_assumed=True)


def refuse_lone_cluster(sample: Sample, table: pd.DataFrame) -> None:
    """With one treated cluster, nothing tells its own shock from the treatment's effect."""
    a = whiten(sample.a, sample.c, sample.weights)
    leverage = sample.weights * (a**2).sum(1)
    for _, column in table.items():
        codes, names = pd.factorize(column)
        largest = np.bincount(codes, leverage).argmax()
        others = codes != largest
        weights = sample.weights * others
        left = residualise(a, sample.c, weights)
        if np.trace(gram(left, left, weights)) < _NOTHING:
            raise InputError(
                f"Of the {len(names):,} clusters, only {names.tolist()[largest]!r} differs in its "
                "instruments, so its own shock cannot be told from an effect. At least two "
                "clusters must be treated, and two not."
            )
