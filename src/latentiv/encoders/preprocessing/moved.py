"""Single features that the instruments move, which no principal component would show."""

import numpy as np
from scipy import sparse
from scipy.linalg import orth
from scipy.special import betaincc

from latentiv.core.limits import FEWEST_ROWS
from latentiv.core.matrix import Block, values_of, with_values
from latentiv.core.sample import Array, Sample
from latentiv.encoders.preprocessing.shares import column_moments

_MOST = 12  # each widens the networks
_LEVEL = 0.01  # for all columns together, so that the choice fits no noise
_LEAST_R_SQUARED = 0.01  # beyond chance; with less a feature says next to nothing about a latent


def moved_columns(values: Block, components: Array, sample: Sample) -> Array:
    """By an F test of each column on the instruments, given the components and the controls."""
    rows, width = values.shape
    known = orth(np.column_stack([components, sample.c, np.ones(rows)]))
    explained = (values.T @ known).T
    mean, variance = column_moments(values)
    left = rows * (variance + mean**2) - (explained**2).sum(0)
    is_filled = np.ones(rows) @ with_values(values, values_of(values) != 0) >= FEWEST_ROWS
    is_tested = is_filled & (left > 1e-4 * rows * variance) & (variance > 0)

    gains = np.zeros(width)
    for basis in _bases(sample, known):
        count, spare = basis.shape[1], rows - known.shape[1] - basis.shape[1]
        if count and spare > 0:
            moved = basis.T @ values - (basis.T @ known) @ explained
            r_squared = np.clip((moved**2).sum(0) / np.where(is_tested, left, np.inf), 0, 1)
            is_clear = betaincc(count / 2, spare / 2, r_squared) < _LEVEL / width
            gains = np.maximum(gains, is_clear * (r_squared - count / (count + spare)))
    strongest = np.argsort(-gains, kind="stable")[:_MOST]
    return np.sort(strongest[gains[strongest] >= _LEAST_R_SQUARED])


def _bases(sample: Sample, known: Array) -> list[Block]:
    """Orthonormal columns for the dense instruments, and for each category of many levels."""
    bases = [orth(sample.a - known @ (known.T @ sample.a))] if sample.a.size else []
    for labels in () if sample.a_levels is None else sample.a_levels.codes.T:
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        bases.append(sparse.csr_array((sizes[codes] ** -0.5, (np.arange(len(codes)), codes))))
    return bases
