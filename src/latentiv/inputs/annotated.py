"""AnnData as an input, in memory or backed. The package itself is never imported here."""

import sys
from pathlib import Path
from typing import Any

import numpy as np

from latentiv.errors import InputError, nearest


def is_anndata(data: Any) -> bool:
    return (module := sys.modules.get("anndata")) is not None and isinstance(data, module.AnnData)


def from_obs(data: Any, wanted: Any, role: str) -> Any:
    """The columns of `.obs`, if `wanted` is a name or a few names; otherwise `wanted` itself."""
    names = [wanted] if isinstance(wanted, str) else wanted
    is_short = isinstance(names, list | tuple) and 0 < len(names) != data.n_obs
    if not (is_short and all(isinstance(name, str) for name in names)):
        return wanted
    for name in names:
        if name not in data.obs:
            hint = nearest(name, data.obs.columns)
            raise InputError(f"{role} names {name!r}, which is no column of .obs.{hint}")
    return data.obs[list(names)]


def features_of(data: Any, layer: str | None) -> Any:
    """An array, a sparse matrix, a Dask array, or a `Matrix` that reads the backing file."""
    if layer is not None:
        if layer not in data.layers:
            known = [name for name in data.layers if name is not None]
            raise InputError(
                f"The AnnData has no layer {layer!r}, only {known}.{nearest(layer, known)}"
            )
        return data.layers[layer]  # which backed mode holds in memory
    if not data.isbacked:
        if data.X is None:
            raise InputError("The AnnData has no .X. Name one of its layers in `layer`.")
        return data.X
    from latentiv.files.h5ad import open_h5ad

    stored = open_h5ad(Path(data.filename))
    if not data.is_view:
        return stored
    # A view of a backed object keeps its selection in attributes that anndata does not publish.
    rows, columns = (
        np.arange(n)[own] for n, own in zip(stored.shape, (data._oidx, data._vidx), strict=True)
    )
    if (np.diff(rows) <= 0).any():
        raise InputError(
            "A backed AnnData must keep its cells' order. Sort them, or use .to_memory()."
        )
    return stored[rows].columns(columns)
