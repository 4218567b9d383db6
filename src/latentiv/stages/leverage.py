"""What a fit hides of the noise: each row or cluster pulls it towards itself.

Throughout, `white` is a stage's design in coordinates where its Gram matrix is the identity, so
that `white @ white.T` is the hat matrix.
"""

from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array

# Past this leverage a residual says too little, and the noise is taken from the other rows.
HIDDEN = 0.9
NEGLIGIBLE = 0.01  # a leverage that shrinks a standard error by half a percent


class Influence(NamedTuple):
    """The eigenvalues of one cluster's block of the hat matrix, with their directions."""

    leverages: Array
    in_rows: Array
    in_coefficients: Array

    @classmethod
    def of(cls, white: Array) -> Influence:
        is_tall = len(white) > white.shape[1]
        narrow = white if is_tall else white.T
        values, vectors = np.linalg.eigh(narrow.T @ narrow)
        kept = values > NEGLIGIBLE**2
        values, vectors = values[kept], vectors[:, kept]
        others = narrow @ vectors / np.sqrt(values)
        return cls(values, others, vectors) if is_tall else cls(values, vectors, others)

    @property
    def hidden(self) -> Array:
        """Orthonormal directions among the rows, in which the cluster alone decides the fit."""
        return self.in_rows[:, self.leverages > HIDDEN]

    def restore(self, residuals: Array) -> Array:
        """(I − H)^(−1/2) times the residuals: CR2 (Bell and McCaffrey 2002)."""
        gains = restoring_factor(self.leverages)[:, None] - 1
        return residuals + self.in_rows @ (gains * (self.in_rows.T @ residuals))


def restoring_factor(leverages: Array) -> Array:
    """What gives a residual its error's variance back. For single rows this is HC2."""
    return np.where(leverages > HIDDEN, 1.0, 1 / np.sqrt(1 - leverages.clip(0, HIDDEN)))


class Noise:
    """The covariances of the errors' two parts: a row's own, and one that a cluster shares.

    They are estimated from what the fit leaves visible, for the directions that it hides (Imbens
    and Kolesár 2016).
    """

    def __init__(self, columns: int) -> None:
        self._products, self._products_of_sums = np.zeros((2, columns, columns))
        self._rows = self._sizes = self._squared_sizes = 0.0

    def add(self, residuals: Array, hidden: int, sums: Array, sizes: Array) -> None:
        """Restored residuals, their clusters' sums, and the visible weight behind each sum."""
        self._products += residuals.T @ residuals
        self._products_of_sums += sums.T @ sums
        self._rows += len(residuals) - hidden
        self._sizes += sizes.sum()
        self._squared_sizes += sizes @ sizes

    @property
    def of_row(self) -> Array:
        return self._products / max(self._rows, 1.0)

    @property
    def of_cluster(self) -> Array:
        """By moments. It is zero where no cluster has two visible rows."""
        pairs = self._squared_sizes - self._sizes
        if pairs < 1:
            return 0 * self._products
        scale = np.outer(*[np.sqrt(np.diag(self._products)) + 1e-150] * 2)
        excess = (self._products_of_sums - self._sizes * self.of_row) / pairs
        values, vectors = np.linalg.eigh(excess / scale)
        return np.asarray((vectors * np.maximum(values, 0)) @ vectors.T * scale)
