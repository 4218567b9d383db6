"""Categories of many levels: regression on their indicator columns, which are never formed."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg

from latentiv.errors import DivergenceError
from latentiv.linalg import Array
from latentiv.records import record

_TOLERANCE = 1e-11  # relative; its square is far below what any rank test takes for rounding
_MOST_STEPS = 20_000  # a chain of levels takes about as many steps as it has links


@record("level_table")
class LevelTable:
    """Numbers for each level. A row gets the sum over its categories, which begin at `starts`."""

    starts: Array
    values: Array

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def places(self, encoded: Array) -> Array:
        """Where in the table the rows' levels are, whose codes are their last columns."""
        return encoded[:, encoded.shape[1] - len(self.starts) :].astype(np.intp) + self.starts

    def __call__(self, encoded: Array) -> Array:
        first, *others = (self.values.take(own, 0) for own in self.places(encoded).T)
        return np.asarray(sum(others, first))

    def widened(self, encoded: Array) -> Array:
        """The rows with the table's numbers in place of their codes."""
        return np.hstack([encoded[:, : -len(self.starts)], self(encoded)])

    def mapped(self, matrix: Array, offset: Array | float = 0.0) -> LevelTable:
        """The table whose rows get `self(rows) @ matrix + offset`."""
        return LevelTable(self.starts, self.values @ matrix + offset / len(self.starts))


@record("levels")
class Levels:
    """The `codes` of some rows, with a column for each category, and the rows' weights."""

    codes: Array
    weights: Array

    def __getitem__(self, rows: Array | slice) -> Levels:
        return Levels(self.codes[rows], self.weights[rows])

    def beside(self, other: Levels | None) -> Levels:
        return self if other is None else Levels(np.hstack([self.codes, other.codes]), self.weights)

    @cached_property
    def masses(self) -> list[Array]:
        """For each category, the weight of each level."""
        return [np.bincount(column, self.weights) for column in self.codes.T]

    @cached_property
    def starts(self) -> Array:
        return np.cumsum([0, *map(len, self.masses[:-1])])

    @property
    def finest(self) -> int:
        """The category with the most levels."""
        return int(np.argmax([np.count_nonzero(mass) for mass in self.masses]))

    def leverages(self) -> Array:
        """Each row's share of its level's weight, in each category."""
        own = [mass[column] for mass, column in zip(self.masses, self.codes.T, strict=True)]
        return self.weights[:, None] / np.column_stack(own)

    def within(self, values: Array) -> Array:
        """What the regression leaves of the columns."""
        return values - self.fitted(values)

    def fitted(self, values: Array) -> Array:
        return self.effects(values.reshape(len(values), -1))(self.codes).reshape(values.shape)

    def effects(self, values: Array) -> LevelTable:
        """One solution of the regression. Only its fitted values are unique.

        The finest category is eliminated exactly, and the others are solved by conjugate gradients.
        """
        sums = self._weighted.T @ values
        effects = sums * self._inverse_mass[:, None]
        if len(self.masses) > 1 and values.shape[1]:
            is_finest, cross = self._is_finest, self._tables[0]
            size = np.sqrt(self.weights @ values**2) + 1e-300
            others = self._solve((sums[~is_finest] - cross.T @ effects[is_finest]) / size) * size
            effects[~is_finest] = others
            effects[is_finest] -= (cross @ others) * self._inverse_mass[is_finest, None]
        return LevelTable(self.starts, effects)

    def _solve(self, moments: Array) -> Array:
        cross, among = self._tables
        finest, others = (self._inverse_mass[m, None] for m in (self._is_finest, ~self._is_finest))
        root, shape = np.sqrt(others), moments.shape

        def times(flat: Array) -> Array:
            effects = root * flat.reshape(shape)
            return (root * (among @ effects - cross.T @ (finest * (cross @ effects)))).ravel()

        operator = LinearOperator((moments.size,) * 2, times, dtype=float)
        found, failed = cg(
            operator, (root * moments).ravel(), rtol=0, atol=_TOLERANCE, maxiter=_MOST_STEPS
        )
        if failed:
            raise DivergenceError(
                "The categories' effects did not converge, since few rows link their levels. "
                "Merge levels, or leave a category out."
            )
        return np.asarray(root * found.reshape(shape))

    @cached_property
    def _weighted(self) -> sparse.csr_array:
        rows, count = self.codes.shape
        entries = self.weights.repeat(count), (self.codes + self.starts).ravel()
        shape = rows, len(self._inverse_mass)
        return sparse.csr_array((*entries, np.arange(0, rows * count + 1, count)), shape)

    @cached_property
    def _inverse_mass(self) -> Array:
        mass = np.concatenate(self.masses)
        return np.divide(1, mass, out=np.zeros_like(mass), where=mass > 0)

    @cached_property
    def _is_finest(self) -> Array:
        return np.repeat(np.arange(len(self.masses)), [*map(len, self.masses)]) == self.finest

    @cached_property
    def _tables(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The weight that the finest category's levels share with the others', and those alike."""
        others = [k for k in range(len(self.masses)) if k != self.finest]

        def shared(j: int, k: int) -> sparse.sparray:
            if j == k:
                return sparse.diags_array(self.masses[j])
            shape = len(self.masses[j]), len(self.masses[k])
            return sparse.csr_array((self.weights, (self.codes[:, j], self.codes[:, k])), shape)

        cross, among = (
            [[shared(j, k) for k in others] for j in js] for js in ([self.finest], others)
        )
        return sparse.block_array(cross, format="csr"), sparse.block_array(among, format="csr")


def linked(codes: Array, others: Array) -> Array:
    """A label for each level, which it shares with those that rows of `others` link it to."""
    count = codes.max() + 1
    size = count + others.max() + 1
    graph = sparse.coo_array((np.ones(len(codes), bool), (codes, count + others)), (size, size))
    return np.asarray(connected_components(graph, directed=False)[1][:count])


def lies_in_one(codes: Array, labels: Array) -> Array:
    """For each level, whether all its rows have the same label."""
    label = np.zeros(codes.max() + 1, labels.dtype)
    label[codes] = labels
    return np.bincount(codes, label[codes] != labels) == 0
