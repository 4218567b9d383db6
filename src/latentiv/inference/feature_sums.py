"""The one pass over the features that their regressions need. Sparse blocks stay sparse."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from latentiv.core.matrix import Block, Matrix, as_floats, by_column, by_row, values_of, with_values
from latentiv.core.sample import Array
from latentiv.encoders.preprocessing.components import Components
from latentiv.encoders.preprocessing.shares import Shares
from latentiv.inference.model import CausalModel


class FeatureSums(NamedTuple):
    """Weighted sums over rows, with the features last and on the scale that the encoder reads.

    `moments` are those with the design. `scores`, with the instruments, and `squares` have a row
    for each group. `seen` and `nonzero` are the weights of the values that are not missing, or 0.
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
        instruments: Array,
        weights: Array,
        groups: Array,
    ) -> FeatureSums:
        """`groups` has a column for each way of grouping the rows, and no two share a number."""
        if isinstance(model.compression, Components):
            shares, centre = model.compression.shares, model.compression.mean.astype(float)
        else:
            shares, centre = None, model.decoder.decode(model.decoder.latents.mean[None]).ravel()
        count, width, stop = groups.max() + 1, len(centre), 0
        moments, squares = np.zeros((design.shape[1], width)), np.zeros((count, width))
        scores = np.zeros((count, instruments.shape[1], width))
        seen, nonzero = np.full(width, weights.sum()), np.zeros(width)
        for block in x.map(partial(_as_read, shares), "signature"):
            rows = slice(stop, stop := stop + block.shape[0])
            values, own = values_of(block), weights[rows]
            nonzero += own @ with_values(block, values != 0)
            if (is_missing := np.isnan(values)).any():
                seen -= own @ with_values(block, is_missing)
                values = np.where(is_missing, by_column(block, centre), values)
            # A large mean would round off the rest. Sparse features have none.
            values = values.astype(float) if sparse.issparse(block) else values - centre
            block, squared = with_values(block, values), with_values(block, values**2)
            moments += (design[rows] * own[:, None]).T @ block
            for way in groups[rows].T:
                present, codes = np.unique(way, return_inverse=True)  # few, for large images
                scores[present] += _by_group(block, codes, instruments[rows] * own[:, None])
                squares[present] += _by_group(squared, codes, own[:, None])[:, 0]
        return cls(moments, scores, squares, seen, nonzero)


def _as_read(shares: Shares | None, block: Block) -> Block:
    if shares is not None:
        return shares(block)[0]
    return as_floats(block if block.ndim == 2 else block.reshape(len(block), -1))


def _by_group(block: Block, codes: Array, columns: Array) -> Array:
    """`columns.T @ block` within each group, as (groups, columns, features)."""
    count, (rows, width) = codes.max() + 1, block.shape
    if not sparse.issparse(block):
        members = (sparse.csr_array((own, (codes, np.arange(rows)))) for own in columns.T)
        return np.stack([each @ block for each in members], 1)
    # With each group's features set apart, one product with dense columns gives all the sums.
    places = block.indices + by_row(block, (codes * width).astype(np.int32))
    apart = sparse.csr_array((block.data, places, block.indptr), (rows, count * width))
    return np.asarray(apart.T @ columns).reshape(count, width, -1).mT
