"""Counts, sparse features and large tables become a few dozen dense columns before the encoder.

The choice rests on X's shape and values, so a file gives the fit of the same array in memory.
"""

from dataclasses import replace

import numpy as np

from latentiv.core.matrix import Block, Matrix, as_dense, is_large
from latentiv.core.sample import Array, Context, Sample
from latentiv.encoders.base import Compression, Encoder
from latentiv.encoders.decoder import Decoder
from latentiv.encoders.default.auto import best_columns
from latentiv.encoders.preprocessing.components import fit_components, mixing
from latentiv.encoders.preprocessing.reduction import Reduction, fitted_rows, reduce_features
from latentiv.encoders.preprocessing.shares import Shares
from latentiv.records import record

_PREVIEW_CELLS = 4_000_000  # enough to tell counts from other numbers


@record("reduced_table")
class ReducedTable(Compression):
    reduction: Reduction

    def of_block(self, block: Block) -> Array:
        reduced = self.reduction.clean(as_dense(block)) @ self.reduction.projection
        return np.asarray(reduced @ mixing(reduced.shape[1]), np.float32)


@record("compressed_encoder")
class CompressedEncoder(Encoder):
    """The `decoder` is fitted with it, so that no later stage reads the features again."""

    compression: Compression
    of_table: Encoder
    decoder: Decoder

    @property
    def uses_controls(self) -> bool:
        return self.of_table.uses_controls

    def members(self, x: Array, c: Array) -> Array:
        return self.of_table.members(self.compression.compress(x), c)


def compressed(sample: Sample, context: Context) -> tuple[Compression | None, Array]:
    """The map to the encoder's table, if the features need one, and that table."""
    x, rng = sample.x, context.rng("compression")
    if x.ndim > 2:
        return None, x
    matrix, rows = Matrix.of(x), fitted_rows(sample, rng)
    few = matrix[rows].load() if isinstance(x, Matrix) else x[rows]
    preview = few[:: int(np.prod(few.shape)) // _PREVIEW_CELLS + 1]
    some = replace(replace(sample, x=sample.a[:, :0]).take(rows), x=few)
    if (shares := Shares.of(preview)) or matrix.is_sparse:
        return fit_components(matrix, some, shares, rng)
    if not (isinstance(x, Matrix) or is_large(x.shape)):
        return None, x
    columns, _ = best_columns(some, context)
    reduction, reduced = reduce_features(some, columns, some.folds(3, rng), rng)
    del few, preview, some
    compression = ReducedTable(reduction)
    table = compression.compress(matrix)
    table[rows] = reduced @ mixing(reduced.shape[1])  # whose faint directions are cross-fitted
    return compression, table
