"""Which link a control function gets."""

import numpy as np

from latentiv.linalg import residualise, whiten
from latentiv.stages.links import LINEAR, LOG, LOGIT, Link
from latentiv.stages.newton import maximise_likelihood
from latentiv.stages.terms import Rows

_NEGATIVE_SHARE = 0.01  # of the rows: a line that is negative for more cannot be their mean
_EVIDENCE = 5.0  # in log quasi-likelihood, so that a tie keeps the simpler line


def link_for(rows: Rows) -> Link:
    """The logit for a binary outcome, and for counts the log if lines fit better on its scale."""
    sample = rows.sample
    if sample.kind != "count":
        return LOGIT if sample.binary else LINEAR[sample.kind]
    y, weights = sample.y, sample.weights / sample.weights.mean()
    lines = np.hstack([np.hstack([rows.z, rows.v]) / np.tile(rows.z.std(0), 2), sample.c])
    lines = whiten(lines, lines[:, :0], weights)
    straight = y - residualise(y, lines, weights)
    if np.mean(straight <= 0) > _NEGATIVE_SHARE:
        return LOG
    design = np.column_stack([lines, np.ones(len(y))])
    start = np.append(np.zeros(lines.shape[1]), LOG.index(np.average(y, weights=weights)))
    ridge = np.append(np.ones(lines.shape[1]), 0.0)  # one row's worth, for a group of zeros
    index = design @ maximise_likelihood(design.__getitem__, sample, LOG, ridge, start)
    gain = weights @ (LOG.loss(y, LOG.index(straight)) - LOG.loss(y, index))
    dispersion = np.mean(weights * (y - LOG.mean(index)) ** 2 / LOG.variance(index))
    return LOG if gain > _EVIDENCE * dispersion else LINEAR["count"]
