"""Which link a control function gets."""

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.linalg import residualise, whiten
from latentiv.stages.links import LINEAR, LOG, LOGIT, Link
from latentiv.stages.newton import maximise_likelihood
from latentiv.stages.terms import Rows

_NEGATIVE_SHARE = 0.01  # of the rows: a sum that is negative for more cannot be their mean
_EVIDENCE = 5.0  # in log quasi-likelihood, so that a tie keeps the identity


def link_for(rows: Rows) -> Link:
    """The logit for a binary outcome; for counts the log, if effects add up better on its scale."""
    sample = rows.sample
    if sample.c_levels is not None:  # only a sum lets their effects be absorbed
        return LINEAR[sample.kind]
    if sample.kind != "count":
        return LOGIT if sample.binary else LINEAR[sample.kind]
    y, weights = sample.y, sample.weights / sample.weights.mean()
    # With parabolas, so that a curved effect alone does not pass for a product of effects.
    both = Scaler.fit(np.hstack([rows.z, rows.v]))(np.hstack([rows.z, rows.v]))
    columns = whiten(np.hstack([both, both**2, sample.c]), sample.c[:, :0], weights)
    additive = y - residualise(y, columns, weights)
    if np.mean(additive <= 0) > _NEGATIVE_SHARE:
        return LOG
    design = np.column_stack([columns, np.ones(len(y))])
    start = np.append(np.zeros(columns.shape[1]), LOG.index(np.average(y, weights=weights)))
    ridge = np.append(np.ones(columns.shape[1]), 0.0)  # one row's worth, for a group of zeros
    index = design @ maximise_likelihood(design.__getitem__, sample, LOG, ridge, start)
    gain = weights @ (LOG.loss(y, LOG.index(additive)) - LOG.loss(y, index))
    dispersion = np.mean(weights * (y - LOG.mean(index)) ** 2 / LOG.variance(index))
    return LOG if gain > _EVIDENCE * dispersion else LINEAR["count"]
