"""The covariance of some coefficients, and how surely it is known."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array
from latentiv.linalg import root
from latentiv.records import record


class Variance(NamedTuple):
    """Estimated variances, and each one's own sd over √2: `value` over the root of its freedom."""

    value: Array
    doubt: Array


@record("freedom")
class Freedom:
    """Satterthwaite's degrees of freedom for combinations of one stage's coefficients.

    Under equal noise a combination g has the variance ‖gᵀ root‖². Each influential row or cluster
    owns some `directions`, from its entry in `starts`, whose squared lengths are its leverages. Its
    part of the variance lies along those. Few large parts, and parts whose residuals are tied to
    each other, leave little freedom (Bell and McCaffrey 2002). The stage has `targets` coefficients
    for each column, from `offset`.
    """

    offset: int
    targets: int
    root: Array
    directions: Array
    starts: Array

    @property
    def columns(self) -> slice:
        return slice(self.offset, self.offset + len(self.root) * self.targets)

    def inverse(self, gradient: Array) -> Array:
        """One over the degrees of freedom, for gradients in this stage's coefficients."""
        each = gradient.reshape(len(gradient), -1, self.targets).mT.reshape(-1, len(self.root))
        white = each @ self.root
        squares, total = (
            (values**2).reshape(len(gradient), self.targets, -1).sum(1)
            for values in (white @ self.directions, white)
        )
        shares = squares / (total.sum(1, keepdims=True) + 1e-300)
        parts = np.add.reduceat(shares, self.starts, 1)
        return np.minimum((parts**2).sum(1) + ((shares @ self._ties) * shares).sum(1), 1.0)

    @cached_property
    def _ties(self) -> Array:
        """The squared correlations between the residuals of different units' directions."""
        scaled = self.directions / np.sqrt(1 - (self.directions**2).sum(0))
        owners = np.searchsorted(self.starts, np.arange(scaled.shape[1]), "right")
        return np.asarray((scaled.T @ scaled) ** 2 * (owners != owners[:, None]))


@record("covariance")
class Covariance:
    """With two-way clusters, no variance counts for less than under either way alone.

    Those are the `floors`, without which it could even be negative (MacKinnon, Nielsen and Webb
    2024). A gradient may leave out the last stages' coefficients.
    """

    matrix: Array
    floors: tuple[Array, ...] = ()
    freedom: tuple[Freedom, ...] = ()

    def plus(self, added: Array) -> Covariance:
        """With `added` on the leading coefficients."""
        added = np.pad(added, (0, len(self.matrix) - len(added)))
        matrix, *floors = (each + added for each in (self.matrix, *self.floors))
        return replace(self, matrix=matrix, floors=tuple(floors))

    def variance(self, gradient: Array) -> Variance:
        """Of the combination in each row of `gradient`."""
        width = gradient.shape[1]
        value = self._quadratic(gradient, slice(width))
        doubt, shares = np.zeros((2, len(gradient)))
        for stage in self.freedom:
            if stage.offset < width:
                own = gradient[:, stage.columns]
                is_all = own.shape[1] == width
                share = value if is_all else self._quadratic(own, stage.columns)
                doubt += share * np.sqrt(stage.inverse(own))
                shares += share
        # Where the stages' errors cancel, their doubts do too.
        return Variance(value, doubt * (np.minimum(value, shares) / (shares + 1e-300)))

    def of(self, gradient: Array) -> Array:
        """The covariance of a few combinations."""
        width = gradient.shape[1]
        matrix = gradient @ self.matrix[:width, :width] @ gradient.T
        if not self.floors:
            return matrix
        sd = np.sqrt(self._quadratic(gradient, slice(width))) + 1e-150
        correlation = matrix / np.outer(sd, sd)
        np.fill_diagonal(correlation, 1.0)
        half = root(correlation) * sd[:, None]
        return half @ half.T

    def _quadratic(self, gradient: Array, columns: slice) -> Array:
        each = (matrix[columns, columns] for matrix in (self.matrix, *self.floors))
        return np.max([((gradient @ matrix) * gradient).sum(1) for matrix in each], 0, initial=0.0)
