"""Counts, sparse features and large tables become a few dozen dense columns before the encoder.

The choice rests on X's shape and values, so a file gives the fit of the same array in memory.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from latentiv.core.matrix import Block, Matrix, as_dense, is_large
from latentiv.core.sample import Array, Context, Sample
from latentiv.encoders.base import Compression, Encoder, Representation
from latentiv.encoders.decoder import Decoder, fit_decoder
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


class Compressed(NamedTuple):
    """The map to the encoder's `table`, and `some` of the sample, its `rows`, in memory."""

    compression: Compression
    table: Array
    some: Sample
    rows: Array | slice

    def around(self, learned: Representation) -> Representation:
        """The representation of the features, from that of the table."""
        decoder = fit_decoder(learned.latents.z[self.rows], self.some)
        decoder = replace(decoder, least=self.compression.least)
        encoder = CompressedEncoder(self.compression, learned.encoder, decoder)
        return replace(learned, encoder=encoder, latents=replace(learned.latents, table=self.table))


def compressed(sample: Sample, context: Context) -> Compressed | None:
    """None for features that the encoder takes as they are."""
    x, rng = sample.x, context.rng("compression")
    if x.ndim > 2:
        return None
    matrix, rows = Matrix.of(x), fitted_rows(sample, rng)
    few = matrix[rows].load() if isinstance(x, Matrix) else x[rows]
    some = replace(replace(sample, x=sample.a[:, :0]).take(rows), x=few)
    shares = Shares.of(few[:: int(np.prod(few.shape)) // _PREVIEW_CELLS + 1])
    if shares or matrix.is_sparse:
        return Compressed(*fit_components(matrix, some, shares, rng), some, rows)
    if not (isinstance(x, Matrix) or is_large(x.shape)):
        return None
    columns, _ = best_columns(some, context)
    reduction, reduced = reduce_features(some, columns, some.folds(3, rng), rng)
    compression = ReducedTable(reduction)
    table = compression.compress(matrix)
    table[rows] = reduced @ mixing(reduced.shape[1])  # whose faint directions are cross-fitted
    return Compressed(compression, table, some, rows)
