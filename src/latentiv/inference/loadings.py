"""Each feature's slopes on the latents, with a jackknife over groups of rows.

A feature's own noise enters the latents, and a confounder may move both. So the slopes are those
of instrumental variables: the latents are instrumented by the first stage's fit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from latentiv.core.matrix import Matrix
from latentiv.core.sample import Array, Sample, crossing
from latentiv.encoders.identity import IdentityEncoder
from latentiv.inference.feature_sums import FeatureSums
from latentiv.inference.model import CausalModel
from latentiv.linalg import gram, inverse_root, regress, residualise
from latentiv.stages.first_stage import FirstStage, expanded, jackknifed
from latentiv.stages.terms import Rows

# These bound the time, and the groups' sums the memory. With 100 groups t is close to normal.
_FEWEST_ROWS, _MOST_ROWS, _DENSE_CELLS = 1_000, 50_000, 40_000_000
_FEWEST_GROUPS, _MOST_GROUPS, _GROUP_CELLS = 20, 100, 5_000_000
_ROWS_PER_COLUMN = 4  # of the first stage, which is fitted again on those rows
_CLEAR = 3.0  # sds of the noise's χ², by which the slopes' squares must exceed it
_ROUNDING = 1e-12  # of a feature's mean square


@dataclass(frozen=True)
class Loadings:
    """The first four fields hold the estimate, and then the same without each group of rows.

    `slopes` is (..., latents, features), and `precision` one over each feature's variance. `of_z`
    and `of_v` are the covariances of the latents given the controls, and of V. Each row of
    `factors` turns squared deviations into a variance, of which the largest counts. A feature's
    slopes have at least the covariance `plain` times its `floor`.
    """

    slopes: Array
    precision: Array
    of_z: Array
    of_v: Array
    factors: Array
    plain: Array
    floor: Array
    freedom: int

    @classmethod
    def of(cls, features: Array | Matrix, sample: Sample, z: Array, model: CausalModel) -> Loadings:
        """The slopes are on the canonical latents of `model.components`."""
        # The same rows and groups whatever the seed, so that seeds differ only by their encoders.
        matrix, rng = Matrix.of(features), np.random.default_rng(0)
        width, dim = int(np.prod(matrix.shape[1:])), z.shape[1]
        limit = _MOST_ROWS if matrix.is_sparse else _DENSE_CELLS // width
        fewest = max(_FEWEST_ROWS, _ROWS_PER_COLUMN * len(model.first_stage.coef))
        chosen = sample.some(max(min(limit, _MOST_ROWS), fewest), rng)
        rows = Rows.of(sample, z).take(chosen)
        weights = rows.sample.weights / rows.sample.weights.sum()
        most = np.clip(_GROUP_CELLS // (width * (dim + 1)), _FEWEST_GROUPS, _MOST_GROUPS)
        groups = _Groups.of(rows.sample, weights, int(most), rng)
        controls, z, moved = _regressors(rows, model)
        design = np.hstack([controls, z])
        scored = np.column_stack([moved, np.ones(len(z))])
        sums = FeatureSums.of(matrix[chosen], model, design, scored, weights, groups.numbers)

        of_controls, of_z = np.split(sums.moments, [-dim])
        of_moved, totals = sums.scores[:, :-1], sums.scores[:, -1]
        solve = np.linalg.pinv(groups.without_each(groups.sums(moved, z)))
        slopes = solve[0] @ groups.total(of_moved)
        scores = of_moved - groups.sums(moved, design) @ np.vstack([of_controls, slopes])
        changes = np.concatenate([np.zeros((1, dim, width)), solve[1:] @ scores])

        mass = groups.without_each(groups.members.sum(1))[:, None, None]
        covariance, of_v = (groups.without_each(groups.sums(u, u)) / mass for u in (z, z - moved))
        square = groups.without_each(sums.squares) / mass[:, 0]
        variance = square - (groups.without_each(totals) / mass[:, 0]) ** 2
        varies = variance > _ROUNDING * square[0] + 1e-300
        explained = (of_controls**2).sum(0) + (slopes * (2 * of_z - covariance[0] @ slopes)).sum(0)
        # Filling in missing values shrinks slopes and variances by the share that was seen.
        gain = varies[0] / np.where(varies[0], sums.seen, 1.0)
        # Where a rare feature happens to be absent, its residuals show no noise.
        floor = np.maximum((square[0] - explained) * (1 - sums.nonzero), _ROUNDING * square[0])
        influence = moved * weights[:, None] @ solve[0].T
        return cls(
            slopes=(slopes - changes) * gain,
            precision=np.divide(sums.seen, variance, np.zeros_like(square), where=varies),
            of_z=covariance,
            of_v=of_v,
            factors=groups.factors,
            plain=influence.T @ influence,
            floor=floor * gain**2,
            freedom=groups.freedom,
        )

    def along(self, directions: Array) -> tuple[Array, Array]:
        """Each feature's change and its variance, along one direction or one for each estimate."""
        changes, first = (directions[:, None] @ self.slopes)[:, 0], directions[0]
        variance = (self.factors @ (changes[1:] - changes[0]) ** 2).max(0)
        return changes[0], np.maximum(variance, first @ self.plain @ first * self.floor)

    def standardised(self) -> tuple[Array, Array]:
        """The slopes in units of their noise, (features, latents), and one over each one's unit."""
        changes, variances = zip(*map(self.along, inverse_root(self.plain).T[:, None]), strict=True)
        sd = np.sqrt(np.mean(variances, 0))
        scale = np.divide(1, sd, np.zeros_like(sd), where=sd > 0)
        return np.transpose(changes * scale), scale

    def geometry(self, counted: Array) -> Array:
        """Σⱼ lⱼ lⱼᵀ / varⱼ over some features: the squared length of their change, for any step.

        The slopes' noise would add to it, along what the instruments move least, and is taken out.
        """
        slopes, precision = self.slopes, self.precision * counted
        lengths = slopes * precision[:, None] @ slopes.mT
        apart = slopes[1:] - slopes[0]
        noise = np.tensordot(self.factors[0], apart * precision[0] @ apart.mT, 1)
        white = inverse_root(lengths[0])
        shares, axes = np.linalg.eigh(white.T @ noise @ white)
        back = lengths[0] @ white @ axes
        # Where little else shows, the noise stays. It keeps steps off a barely moved latent.
        doubt = _CLEAR * shares * np.sqrt(2 / max(int(np.count_nonzero(precision[0])), 1))
        real = (1 - shares).clip(0)
        return np.asarray(lengths - back * (shares * real**2 / (real**2 + doubt**2)) @ back.T)


def _regressors(rows: Rows, model: CausalModel) -> tuple[Array, Array, Array]:
    """Orthonormal controls, the latents beyond them, and the part that the instruments move."""
    sample, weights = rows.sample, rows.sample.weights
    z = (rows.z - model.components.centre) @ model.components.axes
    chosen = model.first_stage.chosen
    c, moved = expanded(sample, chosen).c, z
    if not isinstance(model.encoder, IdentityEncoder):  # whose slopes are exact without instruments
        first = FirstStage.fit(z, sample, chosen)
        moved = z - jackknifed(Rows(sample, z, z - first.mean(sample.a, sample.c)), first)[0].v
    if (levels := sample.c_levels) is not None:
        moved = residualise(levels.within(moved), levels.within(c), weights)
    c = np.column_stack([c, np.ones(len(c))])
    c = c @ inverse_root(gram(c, c, weights))
    z, moved = (values - c @ regress(c, values, weights) for values in (z, moved))
    return c, z, moved


class _Groups(NamedTuple):
    """Whole clusters, dealt at random. `members` is (groups, rows), and holds the rows' weights.

    Each way of clustering has `counts` groups, and two ways add up as in `stages.sandwich`.
    """

    members: sparse.csc_array
    counts: list[int]

    @classmethod
    def of(cls, sample: Sample, weights: Array, most: int, rng: np.random.Generator) -> _Groups:
        ways, levels, rows = sample.clusterings, sample.c_levels, np.arange(len(sample))
        if levels is not None and not ways:  # a level's shift cancels in a group that holds it all
            ways = [levels.codes[:, levels.finest]]
        ways = [way for way in ways if np.ptp(way)] or [rows]  # a few rows may all be of one
        if len(ways) == 2:
            ways.append(crossing(*ways))
        codes = [np.unique(way, return_inverse=True)[1] for way in ways]
        dealt = [(rng.permutation(own.max() + 1) % most)[own] for own in codes]
        members = [sparse.csc_array((weights, (own, rows))) for own in dealt]
        return cls(sparse.vstack(members, "csc"), [each.shape[0] for each in members])

    @property
    def numbers(self) -> Array:
        """Each row's group in each way."""
        return np.asarray(self.members.indices, np.intp).reshape(-1, len(self.counts))

    @property
    def factors(self) -> Array:
        each = block_diag(*(np.full(count, 1 - 1 / count) for count in self.counts))
        return np.asarray(each if len(each) == 1 else [[1, 1, -1], [1, 0, 0], [0, 1, 0]] @ each)

    @property
    def freedom(self) -> int:
        return max(min(self.counts) - 1, 1)

    def sums(self, left: Array, right: Array) -> Array:
        """Of the rows' outer products."""
        return np.stack([self.members @ (right * column[:, None]) for column in left.T], 1)

    def total(self, sums: Array) -> Array:
        return np.asarray(sums[: self.counts[0]].sum(0))

    def without_each(self, sums: Array) -> Array:
        total = self.total(sums)
        return np.concatenate([total[None], total - sums])
