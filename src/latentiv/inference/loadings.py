"""Each feature's slopes on the latents, with a jackknife over groups of rows, in one pass.

A feature's own noise enters the latents, and a confounder may move both. So the slopes are those
of instrumental variables: the latents are instrumented by the first stage's fit.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from latentiv.core.matrix import Block, Matrix, as_floats, by_column, values_of, with_values
from latentiv.core.sample import Array, Sample, cluster_sums, crossing
from latentiv.encoders.preprocessing.components import Components
from latentiv.encoders.preprocessing.shares import Shares
from latentiv.inference.model import CausalModel
from latentiv.linalg import gram, inverse_root, regress, residualise
from latentiv.stages.first_stage import FirstStage, expanded, jackknifed
from latentiv.stages.terms import Rows, products

# These bound the time, and the groups' sums the memory. With 100 groups t is close to normal.
_FEWEST_ROWS, _MOST_ROWS, _DENSE_CELLS = 1_000, 50_000, 40_000_000
_FEWEST_GROUPS, _MOST_GROUPS, _GROUP_CELLS = 20, 100, 5_000_000
_ROUNDING = 1e-12  # of a feature's mean square


@dataclass(frozen=True)
class Loadings:
    """The first axis holds the estimate, and then the same without each group of rows.

    `slopes` is (..., latents, features), and `precision` one over each feature's variance. `of_z`
    and `of_v` are the covariances of the latents given the controls, and of V. Each row of
    `factors` turns squared deviations into a variance. Under equal noise a feature's slopes
    would have the covariance `plain` times its `floor`.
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
        # The same rows and groups whatever the seed, so that seeds differ only by their encoders.
        matrix, rng = Matrix.of(features), np.random.default_rng(0)
        width = int(np.prod(matrix.shape[1:]))
        limit = _MOST_ROWS if matrix.is_sparse else _DENSE_CELLS // width
        chosen = sample.some(int(np.clip(limit, _FEWEST_ROWS, _MOST_ROWS)), rng)
        rows = Rows.of(sample, z).take(chosen)
        weights = rows.sample.weights / rows.sample.weights.sum()
        controls, z, moved = _regressors(rows, model.first_stage)
        most = np.clip(_GROUP_CELLS // (width * (z.shape[1] + 1)), _FEWEST_GROUPS, _MOST_GROUPS)
        groups, factors, freedom = _groups(rows.sample, int(most), rng)

        def by_group(left: Array, right: Array) -> Array:
            sums = (cluster_sums(products(left, right) * weights[:, None], way) for way in groups)
            return np.vstack([*sums]).reshape(-1, left.shape[1], right.shape[1])

        design = np.hstack([controls, z, moved])
        sums = _Sums.of(matrix[chosen], model, design, moved, weights, groups)
        of_controls, of_z, of_moved = np.split(sums.moments, [-2 * z.shape[1], -z.shape[1]])
        relevance = _without_each(gram(moved, z, weights), by_group(moved, z))
        solve = np.linalg.pinv(relevance)
        slopes = solve[0] @ of_moved
        scores = sums.scores
        scores -= by_group(moved, design[:, : -z.shape[1]]) @ np.vstack([of_controls, slopes])

        ones, v = np.ones((len(z), 1)), z - moved
        mass = _without_each(np.ones((1, 1)), by_group(ones, ones))
        covariance, of_v = (_without_each(gram(u, u, weights), by_group(u, u)) for u in (z, v))
        square = sums.squares[: groups[0].max() + 1].sum(0)
        mean = (weights @ controls) @ of_controls
        variance = _without_each(square, sums.squares) / mass[:, 0] - mean**2
        varies = square - mean**2 > _ROUNDING * square
        left = (
            square - (of_controls**2).sum(0) - (slopes * (2 * of_z - covariance[0] @ slopes)).sum(0)
        )
        # Filling in missing values shrinks slopes and variances by the share that was seen.
        gain = varies / np.where(varies, sums.seen, 1.0)
        influence = moved * weights[:, None] @ solve[0].T
        return cls(
            slopes=_without_each(slopes, solve[1:] @ scores) * gain,
            precision=np.divide(
                sums.seen, variance, np.zeros_like(variance), where=varies & (variance > 0)
            ),
            of_z=covariance / mass,
            of_v=of_v / mass,
            factors=factors,
            plain=influence.T @ influence,
            # Where a rare feature happens to be absent, its residuals show no noise.
            floor=left.clip(0) * gain**2 * (1 - sums.nonzero).clip(0),
            freedom=freedom,
        )

    def along(self, directions: Array) -> tuple[Array, Array]:
        """Each feature's change along a direction, given like `of_z`'s rows, and its variance."""
        changes = (directions[:, None] @ self.slopes)[:, 0]
        variance = (self.factors @ (changes[1:] - changes[0]) ** 2).max(0)
        least = directions[0] @ self.plain @ directions[0] * self.floor
        return changes[0], np.maximum(variance, least)

    def geometry(self) -> Array:
        """Σⱼ lⱼ lⱼᵀ / varⱼ: the squared length of the features' change for a step in the latents.

        The slopes' noise would add to it, along what the instruments move least, and is taken out.
        """
        first, precision = self.slopes[0], self.precision[0]
        lengths = [
            own * each @ own.T for own, each in zip(self.slopes, self.precision, strict=True)
        ]
        apart = [(own - first) * precision @ (own - first).T for own in self.slopes[1:]]
        noise = np.tensordot(self.factors[0], apart, 1)
        # Of a direction in which nothing but noise shows, that noise's own doubt is left.
        white = inverse_root(lengths[0])
        shares, axes = np.linalg.eigh(white.T @ noise @ white)
        back = lengths[0] @ white @ axes
        most = 1 - np.sqrt(2 / max(np.count_nonzero(precision), 2))
        return np.asarray(lengths - back * shares.clip(0, most) @ back.T)


def _without_each(total: Array, parts: Array) -> Array:
    stacked = np.concatenate([np.zeros_like(parts[:1]), parts])
    return np.subtract(total, stacked, out=stacked)


def _regressors(rows: Rows, fitted: FirstStage) -> tuple[Array, Array, Array]:
    """Orthonormal controls, the latents beyond them, and the part that the instruments move."""
    sample, weights = rows.sample, rows.sample.weights
    first = FirstStage.fit(rows.z, sample, fitted.chosen)
    v = rows.z - first.mean(sample.a, sample.c)
    moved = rows.z - jackknifed(Rows(sample, rows.z, v), first)[0].v
    c = expanded(sample, first.chosen).c
    if (levels := sample.c_levels) is not None:
        moved = residualise(levels.within(moved), levels.within(c), weights)
    c = np.column_stack([c, np.ones(len(c))])
    c = c @ inverse_root(gram(c, c, weights))
    z, moved = (values - c @ regress(c, values, weights) for values in (rows.z, moved))
    return c, z, moved


def _groups(sample: Sample, most: int, rng: np.random.Generator) -> tuple[list[Array], Array, int]:
    """Each row's group in each way of clustering, the jackknife's factors, and its freedom.

    Two ways add up as in `stages.sandwich`. Whole absorbed levels in a group add nothing to it.
    """
    ways, levels = sample.clusterings, sample.c_levels
    if not ways:
        ways = [np.arange(len(sample)) if levels is None else levels.codes[:, levels.finest]]
    if len(ways) == 2:
        ways.append(crossing(*ways))
    codes = [np.unique(way, return_inverse=True)[1] for way in ways]
    groups = [(rng.permutation(own.max() + 1) % most)[own] for own in codes]
    counts = [int(own.max()) + 1 for own in groups]
    factors = block_diag(*(np.full(count, 1 - 1 / count) for count in counts))
    if len(ways) == 3:
        factors = [[1, 1, -1], [1, 0, 0], [0, 1, 0]] @ factors
    return groups, factors, max(min(counts) - 1, 1)


class _Sums(NamedTuple):
    """Weighted sums of the features: with the design, and by group with `moved` and themselves.

    `seen` and `nonzero` are the shares of each feature's values that are not missing, and not zero.
    """

    moments: Array
    scores: Array
    squares: Array
    seen: Array
    nonzero: Array

    @classmethod
    def of(
        cls,
        x: Matrix,
        model: CausalModel,
        design: Array,
        moved: Array,
        weights: Array,
        groups: list[Array],
    ) -> _Sums:
        if isinstance(model.compression, Components):
            shares, centre = model.compression.shares, model.compression.mean
        else:
            shares, centre = None, model.decoder.decode(model.decoder.latents.mean[None]).ravel()
        offsets = np.cumsum([0, *(own.max() + 1 for own in groups)])
        places, width = np.column_stack(groups) + offsets[:-1], len(centre)
        moments, squares = np.zeros((design.shape[1], width)), np.zeros((offsets[-1], width))
        scores = np.zeros((offsets[-1], moved.shape[1], width))
        seen, nonzero, start = np.ones(width), np.zeros(width), 0
        for block in x.map(partial(_as_read, shares), "signature"):
            rows = slice(start, start := start + block.shape[0])
            values, own = values_of(block), weights[rows]
            nonzero += own @ with_values(block, values != 0)
            if (is_missing := np.isnan(values)).any():
                seen -= own @ with_values(block, is_missing)
                values = np.where(is_missing, by_column(block, centre), values)
            # Centring, which would fill a sparse block, keeps a large mean from rounding off the rest.
            values = (
                values.astype(float) if sparse.issparse(block) else values - centre.astype(float)
            )
            block = with_values(block, values)
            moments += (design[rows] * own[:, None]).T @ block
            present, members = _members(places[rows], own)
            squares[present] += _dense(members @ with_values(block, values**2))
            for j, column in enumerate(moved[rows].T):
                scores[present, j] += _dense(
                    with_values(members, members.data * by_column(members, column)) @ block
                )
        return cls(moments, scores, squares, seen, nonzero)


def _members(places: Array, weights: Array) -> tuple[Array, sparse.csr_array]:
    """The groups that these rows are in, and each row's weight in each of them."""
    present, codes = np.unique(places.ravel(), return_inverse=True)
    rows = np.arange(len(places)).repeat(places.shape[1])
    return present, sparse.csr_array((weights[rows], (codes, rows)))


def _dense(block: Block) -> Array:
    return np.asarray(block.toarray() if sparse.issparse(block) else block)


def _as_read(shares: Shares | None, block: Block) -> Block:
    if shares is not None:
        return shares(block)[0]
    return as_floats(block if block.ndim == 2 else block.reshape(len(block), -1))
