"""Features that are sparse or larger than memory, and the passes over their blocks of rows.

A source only says how its parts are read. Everything computed from it goes through `Matrix.map`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from latentiv.core import limits
from latentiv.core.passes import Task, run_tasks
from latentiv.linalg import Array
from latentiv.records import record

type Block = Any  # an array, or a `csr_array`

BLOCK_CELLS = 2**21  # or stored values
# A narrower table takes about as much memory as its components would.
NARROW = 192
LARGE_CELLS = 40_000_000


class Part(NamedTuple):
    """Rows that can be read alone, by `read(*needs)`. Dask computes what it `needs`."""

    rows: range
    read: Callable[..., Iterator[Block]]
    needs: tuple[Any, ...] = ()


class Matrix:
    """Subclasses have a `shape` and `parts`. Records among them can be stored in a `Sample`."""

    ndim, is_sparse, in_memory = 2, False, False
    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None

    @staticmethod
    def of(x: Any) -> Matrix:
        if isinstance(x, Matrix):
            return x
        if not sparse.issparse(x):
            return DenseMatrix(x, x.shape)
        x = sparse.csr_array(x)
        if not x.has_canonical_format:
            x = x.copy()
            x.sum_duplicates()
        return SparseMatrix(x.data, x.indices, x.indptr, x.shape)

    def parts(self) -> list[Part]:
        raise NotImplementedError

    def named(self, names: tuple[str, ...]) -> Matrix:
        return Selection(self, self.shape, names=names)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array | slice) -> Matrix:
        """Some rows, in their order and still unread."""
        chosen = np.arange(len(self))[rows]
        if len(chosen) == len(self):
            return self
        return Selection(self, (len(chosen), self.shape[1]), chosen, names=self.names)

    def columns(self, positions: Array) -> Matrix:
        if np.array_equal(positions, np.arange(self.shape[1])):
            return self
        names = self.names and tuple(self.names[j] for j in positions)
        return Selection(self, (len(self), len(positions)), None, positions, names)

    def map[T](self, function: Callable[[Block], T], title: str) -> Iterator[T]:
        """The function of each block, in order."""
        tasks = [
            Task(partial(_of_blocks, function, part.read), part.needs) for part in self.parts()
        ]
        for results in run_tasks(tasks, title, self.in_memory):
            yield from results

    def stacked(self, function: Callable[[Block], Array], title: str) -> Array:
        """The rows that the function gives for each block, without a second copy of them."""
        rows, start = None, 0
        for result in self.map(function, title):
            if rows is None:
                rows = np.empty((len(self), *result.shape[1:]), result.dtype)
            rows[start : start + len(result)] = result
            start += len(result)
        return function(np.zeros(self.shape)) if rows is None else rows

    def load(self) -> Block:
        """All of it in memory, and still sparse if it is."""
        if not self.is_sparse:
            return self.dense()
        return sparse.vstack([*self.map(as_floats, "reading features")], "csr")

    def dense(self) -> Array:
        limit = limits.SPARSE_CELLS if self.is_sparse else limits.CELLS
        limit.check(len(self) * self.shape[1], "X")
        return self.stacked(as_dense, "reading features")

    def or_array(self) -> Matrix | Array:
        """An array, unless staying sparse or unread saves much memory."""
        stays = is_large(self.shape) or (self.is_sparse and self.shape[1] > NARROW)
        return self if stays else self.dense()


def is_large(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and shape[1] > NARROW and shape[0] * shape[1] > LARGE_CELLS


def float_type(dtype: np.dtype) -> np.dtype:
    """The smallest float that holds the values exactly, so that 8-bit images stay small."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def as_floats(block: Block) -> Block:
    """With NaN, which is the one sign of a missing value, for any infinity."""
    block = block.astype(float_type(block.dtype), copy=False)
    values = values_of(block)
    is_infinite = np.isinf(values)
    return with_values(block, np.where(is_infinite, np.nan, values)) if is_infinite.any() else block


def as_dense(block: Block) -> Array:
    block = as_floats(block)
    return block.toarray() if sparse.issparse(block) else block  # type: ignore[no-any-return]


def values_of(block: Block) -> Array:
    """Every value but a sparse block's zeros."""
    return block.data if sparse.issparse(block) else block  # type: ignore[no-any-return]


def with_values(block: Block, values: Array) -> Block:
    if not sparse.issparse(block):
        return values
    return sparse.csr_array((values, block.indices, block.indptr), block.shape)


def by_row(block: Block, values: Array) -> Array:
    """A number for each row, laid out like `values_of(block)`."""
    return values.repeat(np.diff(block.indptr)) if sparse.issparse(block) else values[:, None]


def by_column(block: Block, values: Array) -> Array:
    return values[block.indices] if sparse.issparse(block) else values


def dense_spans(shape: tuple[int, ...]) -> list[range]:
    size = BLOCK_CELLS // max(int(np.prod(shape[1:])), 1) + 1
    return [range(start, min(start + size, shape[0])) for start in range(0, shape[0], size)]


def sparse_spans(indptr: Array) -> list[range]:
    """Rows that hold about `BLOCK_CELLS` stored values."""
    inner = np.searchsorted(indptr, np.arange(BLOCK_CELLS, indptr[-1], BLOCK_CELLS))
    return [range(*ends) for ends in pairwise(np.unique([0, *inner, len(indptr) - 1]))]


def in_blocks(values: Block) -> Iterator[Block]:
    if sparse.issparse(values):
        return (block for part in Matrix.of(values).parts() for block in part.read())
    return (values[rows.start : rows.stop] for rows in dense_spans(values.shape))


def _of_blocks[T](function: Callable[[Block], T], read: Callable[..., Any], *needs: Any) -> list[T]:
    return [function(block) for block in read(*needs)]


@record("dense_matrix")
class DenseMatrix(Matrix):
    values: Array
    shape: tuple[int, ...]
    in_memory = True

    def parts(self) -> list[Part]:
        spans = dense_spans(self.shape)
        return [Part(rows, partial(iter, [self.values[rows.start : rows.stop]])) for rows in spans]


@record("sparse_matrix")
class SparseMatrix(Matrix):
    """Compressed rows, in the user's own memory."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, ...]
    is_sparse = in_memory = True

    def parts(self) -> list[Part]:
        return [Part(rows, partial(self._read, rows)) for rows in sparse_spans(self.indptr)]

    def _read(self, rows: range) -> Iterator[Block]:
        yield compressed_rows(self.data, self.indices, self.indptr, rows, self.shape[1])


def compressed_rows(data: Any, indices: Any, indptr: Any, rows: range, width: int) -> Block:
    """Some rows of the three arrays of a CSR matrix, which may lie in a file."""
    ends = indptr[rows.start : rows.stop + 1]
    stored = slice(ends[0], ends[-1])
    ends = (ends - ends[0]).astype(np.int32)
    return sparse.csr_array((data[stored], indices[stored], ends), (len(rows), width))


@dataclass(frozen=True)
class DaskMatrix(Matrix):
    array: Any

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(self.array.shape)

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return bool(sparse.issparse(self.array._meta))

    def parts(self) -> list[Part]:
        whole_rows = (
            self.array if self.array.numblocks[1] == 1 else self.array.rechunk(("auto", -1))
        )
        spans = (range(*ends) for ends in pairwise(np.cumsum([0, *whole_rows.chunks[0]])))
        chunks = whole_rows.to_delayed().ravel()
        return [Part(rows, in_blocks, (c,)) for rows, c in zip(spans, chunks, strict=True) if rows]


@record("matrix_selection")
class Selection(Matrix):
    """Some `rows` of a matrix, in increasing order, or some of its columns."""

    source: Matrix
    shape: tuple[int, ...]
    rows: Array | None = None
    positions: Array | None = None
    names: tuple[str, ...] | None = None

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self.source.is_sparse

    @property
    def in_memory(self) -> bool:  # type: ignore[override]
        return self.source.in_memory

    def parts(self) -> list[Part]:
        parts = []
        for part in self.source.parts():
            span, own = part.rows, None
            if self.rows is not None:
                span = range(*np.searchsorted(self.rows, [span.start, span.stop]))
                own = self.rows[span.start : span.stop] - part.rows.start
            if span:
                parts.append(
                    Part(span, partial(_select, part.read, own, self.positions), part.needs)
                )
        return parts


def _select(
    read: Callable[..., Any], rows: Array | None, positions: Array | None, *needs: Any
) -> Iterator[Block]:
    start = 0
    for block in read(*needs):
        stop = start + block.shape[0]
        if rows is not None:
            block = block[rows[slice(*np.searchsorted(rows, [start, stop]))] - start]
        if block.shape[0]:
            yield block if positions is None else block[:, positions]
        start = stop
