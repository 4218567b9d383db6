"""The instruments' effects as points, through which the treatment's slopes are a regression."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import stdtrit

from latentiv.core.sample import Array
from latentiv.inference.reduced_form import ReducedForm, stacked
from latentiv.linalg import inverse_root

_ROUNDS = 5  # each cuts the many-instrument bias by the first stage's F


@dataclass(frozen=True)
class Line:
    """A fit through the `valid` actions. `influence` turns their errors into those of `coef`."""

    valid: Array
    coef: Array
    influence: Array
    precision: sparse.csr_array
    slopes: Array

    @property
    def error(self) -> Array:
        """The combination of the outcome and the latents that the slopes leave."""
        return np.append(1.0, -self.slopes)


@dataclass(frozen=True)
class Actions:
    """A row of `form` for each number and for each level, the first ones too.

    `category` tells a level's category, and is -1 for a number. Levels count only against each
    other, so each category has an intercept.
    """

    form: ReducedForm
    category: Array

    @property
    def latents(self) -> int:
        return self.form.effects.shape[1] - 1

    @cached_property
    def design(self) -> Array:
        members = self.category[:, None] == np.unique(self.category[self.category >= 0])
        return np.hstack([self.form.effects[:, 1:], members])

    @property
    def spare(self) -> int:
        """How many more independent actions there are than latents."""
        form, members = self.form, self.design[: len(self.form.column_design), self.latents :]
        columns = np.linalg.matrix_rank(self._column_design) if len(members) else 0
        return int(columns + len(form.level_design) - self.design.shape[1])

    @cached_property
    def _column_design(self) -> Array:
        """With a variance for each category's mean, which its intercept absorbs."""
        design = self.form.column_design
        members = self.design[: len(design), self.latents :]
        return np.asarray(design + members @ (members.T * np.diag(design)) @ members @ members.T)

    def line(self, outcome: Array, valid: Array) -> Line:
        """LIML: two-stage least squares, with each first stage freed of its own error's share."""
        form, count = self.form, len(self.form.column_design)
        half = np.zeros((count, count))
        if (own := np.flatnonzero(valid[:count])).size:
            half[np.ix_(own, own)] = inverse_root(self._column_design[np.ix_(own, own)])
        precision = stacked(half @ half.T, valid[count:] / form.level_design)
        instruments = self.design.copy()
        for _ in range(_ROUNDS):
            weighted = (precision @ instruments).T
            scale = np.sqrt(np.abs(np.einsum("ij,ji->i", weighted, instruments)) + 1e-300)[:, None]
            inverse = np.linalg.pinv(weighted @ self.design / scale / scale.T, rcond=1e-10)
            influence = inverse / scale / scale.T @ weighted
            coef = influence @ outcome
            line = Line(valid, coef, influence, precision, coef[: self.latents])
            shared = form.noise @ line.error
            residuals = outcome - self.design @ coef
            # No more of the misfit than chance gives, or actions that disagree would carry it away.
            by_chance = max(valid.sum() - len(coef), 0) * (shared @ line.error)
            misfit = max(residuals @ (precision @ residuals), by_chance, 1e-300)
            share = by_chance / misfit / (shared @ line.error + 1e-300)
            instruments[:, : self.latents] = form.effects[:, 1:] - share * np.outer(
                residuals, shared[1:]
            )
        return line


def quantile(level: float, freedom: Array | float) -> Array:
    return np.asarray(stdtrit(freedom, (1 + level) / 2))


def quadratic(left: Array, covariance: sparse.csr_array, right: Array) -> Array:
    """The covariance of each combination in `left` with its own in `right`."""
    return np.einsum("ij,ji->i", left, covariance @ right.T)
