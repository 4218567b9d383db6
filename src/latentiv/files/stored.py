"""Features that stay in their file. A catalog keeps its path and fingerprint, and no copy."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from latentiv.core.locations import fingerprint
from latentiv.core.matrix import BLOCK_CELLS, Block, Matrix, Part, dense_spans
from latentiv.errors import InputError
from latentiv.files import parquet
from latentiv.records import record

_GROUP_CELLS = 4 * BLOCK_CELLS  # of a row group, held at once


class StoredMatrix(Matrix):
    path: str
    fingerprint: str | None

    def parts(self) -> list[Part]:
        if fingerprint(Path(self.path)) != self.fingerprint:
            raise InputError(
                f"{self.path} has changed or moved since its features were first read. "
                "Run again from the start."
            )
        return self.stored_parts()

    def stored_parts(self) -> list[Part]:
        raise NotImplementedError


@record("npy_matrix")
class NpyMatrix(StoredMatrix):
    """A table of `numpy.save` in row-major order, whose values begin at `offset`."""

    path: str
    fingerprint: str | None
    shape: tuple[int, ...]
    dtype: str
    offset: int

    def stored_parts(self) -> list[Part]:
        return [Part(rows, partial(self._read, rows)) for rows in dense_spans(self.shape)]

    def _read(self, rows: range) -> Iterator[Block]:
        width = self.shape[1]
        offset = self.offset + rows.start * width * np.dtype(self.dtype).itemsize
        yield np.fromfile(self.path, self.dtype, len(rows) * width, offset=offset).reshape(
            -1, width
        )


@record("parquet_matrix")
class ParquetMatrix(StoredMatrix):
    """Columns of numbers, by the names that `read_table` gives them."""

    path: str
    fingerprint: str | None
    shape: tuple[int, ...]
    names: tuple[str, ...] = ()

    def stored_parts(self) -> list[Part]:
        groups = parquet.parts_of(Path(self.path))
        fields = parquet.fields_of(groups[0], self.names)
        return [
            Part(range(group.rows.start - 1, group.rows.stop - 1), partial(_blocks, group, fields))
            for group in groups
        ]


def _blocks(group: parquet.Part, fields: Sequence[object]) -> Iterator[Block]:
    """Parquet stores columns, so a large row group is turned into rows in a temporary file."""
    rows = len(group.rows)
    strips = parquet.read_strips(group, fields, _GROUP_CELLS // rows + 1)
    spans = dense_spans((rows, len(fields)))
    if rows * len(fields) <= _GROUP_CELLS:
        (values,) = strips
        yield from (values[span.start : span.stop] for span in spans)
        return
    with TemporaryFile() as scratch:
        places = []
        for strip in strips:
            places.append((scratch.tell(), strip.dtype, strip.shape[1]))
            scratch.write(np.ascontiguousarray(strip).data)
        for span in spans:
            pieces = []
            for start, dtype, width in places:
                scratch.seek(start + span.start * width * dtype.itemsize)
                stored = scratch.read(len(span) * width * dtype.itemsize)
                pieces.append(np.frombuffer(stored, dtype).reshape(-1, width))
            yield np.hstack(pieces)
