"""How far a row of features lies from those seen in training."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.sample import Array, chunks, some_rows
from latentiv.encoders.preprocessing.columns import Columns, fit_columns
from latentiv.encoders.preprocessing.factors import Factors
from latentiv.records import record

# Another device or unit shows in any few hundred columns. These bound the cost and a model's size.
_WATCHED, _FITTED_ROWS, _SCALED_CELLS = 256, 4_000, 4_000_000
_LEAST_REACH = 3.0  # standard deviations apart from the latents, which say nothing yet
_LEAST_NOISE = 1e-4  # of a column's variance, so that coarser rounding is no other device
_ROUNDING = 1.0001  # keeps a training row at zero in any batch


class Novelty(NamedTuple):
    """`distance` is 1 at twice the training rows' reach. `foreign` is a row's share in doubt."""

    distance: Array
    foreign: Array


@record("feature_support")
class FeatureSupport:
    """How far the training rows `reach`: in any one cell, in all, and apart from the latents.

    The last two are Mahalanobis distances of the `watched` columns, once outliers are repaired as
    the encoders repair them. `latent_axes` span the latents among the whitened factors.
    """

    cells: Scaler
    watched: Array
    columns: Columns
    factors: Factors
    latent_axes: Array
    reach: Array

    @classmethod
    def of(cls, x: Array, z: Array) -> FeatureSupport:
        rng, width = np.random.default_rng(0), x[0].size
        watched = np.arange(width)[some_rows(width, _WATCHED, rng)]
        # At most half of the rows, so that the others show how far a new row may lie.
        fitted = some_rows(len(x), min(len(x) // 2, _FITTED_ROWS), rng)
        cells = Scaler.fit(x[:: x.size // _SCALED_CELLS + 1])
        numbers = np.arange(len(x))[fitted]
        blocks = chunks(len(numbers), width)
        few = np.concatenate([x[numbers[rows]].reshape(-1, width)[:, watched] for rows in blocks])
        columns = fit_columns(few).warped
        scaled = np.nan_to_num(columns(few))
        factors = Factors.fit(scaled, rng)
        white, _ = factors.whiten(scaled, _LEAST_NOISE)
        latent_axes = np.linalg.qr(white.T @ Scaler.fit(z)(z[fitted]))[0]
        support = cls(cells, watched, columns, factors, latent_axes, np.zeros(3))
        reach = _ROUNDING * support._sizes(x).max(1)
        return replace(support, reach=np.maximum(reach, [1.0, 1.0, _LEAST_REACH]))

    def novelty(self, x: Array) -> Novelty:
        sizes = self._sizes(x)
        _, in_all, apart = self.reach[:, None] / np.maximum(sizes, self.reach[:, None])
        # Noise that no training row had may be in the latents as well. Far latents may be real, so
        # there the doubt is only the part of them that lies outside.
        foreign = np.maximum(1 - apart**2, (1 - in_all) ** 2)
        return Novelty(((sizes / self.reach[:, None]).max(0) - 1).clip(0), foreign)

    def _sizes(self, x: Array) -> Array:
        width, sizes = len(self.cells.mean), np.empty((3, len(x)))
        for rows in chunks(len(x), 8 * width):
            flat = x[rows].reshape(-1, width)
            scaled = self.columns(flat[:, self.watched])
            repaired = self.factors.repair(scaled, self.columns.continuous)
            white, rest = self.factors.whiten(repaired, _LEAST_NOISE)
            squares = (white**2).sum(1) + rest
            apart = np.maximum(squares - ((white @ self.latent_axes) ** 2).sum(1), 0)
            sizes[:, rows] = np.abs(self.cells(flat)).max(1), np.sqrt(squares), np.sqrt(apart)
        return sizes
