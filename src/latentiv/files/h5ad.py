"""AnnData files: `.obs` as the table, and a layer as features that stay on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from latentiv.core.locations import fingerprint
from latentiv.core.matrix import Block, Matrix, Part, compressed_rows, dense_spans, sparse_spans
from latentiv.errors import InputError, nearest
from latentiv.files.columns import ROW_NAMES, column_names, unique_names
from latentiv.files.stored import StoredMatrix
from latentiv.records import record


@record("h5ad_matrix")
class H5adMatrix(StoredMatrix):
    """The `element` is dense, or in compressed rows."""

    path: str
    fingerprint: str | None
    shape: tuple[int, ...]
    element: str
    is_sparse: bool

    def stored_parts(self) -> list[Part]:
        with _opened(self.path) as file:
            stored = file[self.element]
            spans = sparse_spans(stored["indptr"][:]) if self.is_sparse else dense_spans(self.shape)
        return [Part(rows, partial(self._read, rows)) for rows in spans]

    def _read(self, rows: range) -> Iterator[Block]:
        with _opened(self.path) as file:
            stored = file[self.element]
            if self.is_sparse:
                arrays = stored["data"], stored["indices"], stored["indptr"]
                yield compressed_rows(*arrays, rows, self.shape[1])
            else:
                yield stored[rows.start : rows.stop]


def read_obs(path: Path) -> pd.DataFrame:
    """With the cells' names as its first column."""
    with _opened(path) as file:
        obs = _read_element(file["obs"])
    name = obs.index.name if obs.index.name not in obs else None
    obs = obs.reset_index(names=name or ROW_NAMES)
    obs.columns, obs.index = column_names(obs.columns), pd.RangeIndex(1, len(obs) + 1, name="row")
    return obs


def open_h5ad(path: Path, layer: str | None = None) -> Matrix:
    """`.X` or a layer, with the genes' names. One in compressed columns is read into memory."""
    element = "X" if layer is None else f"layers/{layer}"
    with _opened(path) as file:
        if element not in file:
            known = list(file.get("layers", ()))
            wanted = "no .X" if layer is None else f"no layer {layer!r}"
            raise InputError(f"it has {wanted}. Its layers are {known}.{nearest(layer, known)}")
        stored, genes = file[element], unique_names(_read_element(file["var"]).index)
        kind = stored.attrs.get("encoding-type")
        if kind == "csc_matrix":
            return Matrix.of(_read_element(stored)).named(genes)
        is_sparse = kind == "csr_matrix"
        shape = tuple(map(int, stored.attrs["shape"] if is_sparse else stored.shape))
    place = path.resolve()
    return H5adMatrix(str(place), fingerprint(place), shape, element, is_sparse).named(genes)


@contextmanager
def _opened(path: Path | str) -> Iterator[Any]:
    try:
        import h5py
    except ImportError:
        raise _missing_package() from None
    with h5py.File(path, "r") as file:
        if not all(isinstance(file.get(name), h5py.Group) for name in ("obs", "var")):
            raise InputError("it is no AnnData file, or one from before anndata 0.7.")
        yield file


def _read_element(stored: Any) -> Any:
    try:
        from anndata.io import read_elem
    except ImportError:
        raise _missing_package() from None
    return read_elem(stored)


def _missing_package() -> InputError:
    return InputError(".h5ad files need the anndata package: pip install anndata.")
