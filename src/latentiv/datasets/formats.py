"""One dataset for each kind of value that a stage leaves, with its preview for Kedro-Viz."""

import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from kedro_datasets._typing import ImagePreview, JSONPreview, TablePreview
from kedro_datasets.pandas.parquet_dataset import ParquetDataset
from kedro_datasets.text import TextDataset
from pydantic_core import to_json

from latentiv.datasets.atomic import AtomicDataset
from latentiv.records import flatten
from latentiv.storage import load_record, save_record

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

_PREVIEW_ROWS = 20
_SMALLEST_SHOWN = 1e-6  # as a number, of which pandas writes ten decimals


class RecordDataset(AtomicDataset[Any]):
    """A record or an array, as JSON and safetensors."""

    def read(self, path: Path) -> Any:
        return load_record(path)

    def write(self, data: Any, path: Path) -> None:
        save_record(data, path)

    def preview(self) -> JSONPreview:
        tree, arrays = flatten(load_record(self.path))
        outline = _outline(tree, arrays)
        return JSONPreview(
            json.dumps(outline if isinstance(outline, dict) else {"values": outline})
        )


class ModelDataset(RecordDataset):
    """A whole fitted estimator, in the folder that `LatentIV.load` and `latentiv predict` take."""

    def read(self, path: Path) -> LatentIV:
        from latentiv.estimator.latent_iv import LatentIV

        return LatentIV.load(path)

    def write(self, data: LatentIV, path: Path) -> None:
        data.save(path)


class JSONDataset(AtomicDataset[dict[str, Any]]):
    """Plain values as strict JSON, with null for a number that is not finite."""

    def read(self, path: Path) -> dict[str, Any]:
        return dict(json.loads(path.read_bytes()))

    def write(self, data: dict[str, Any], path: Path) -> None:
        path.write_bytes(to_json(data, indent=2, inf_nan_mode="null") + b"\n")

    def preview(self) -> JSONPreview:
        return JSONPreview(self.path.read_bytes().decode())


class TableDataset(AtomicDataset[pd.DataFrame]):
    """A table as Parquet."""

    def read(self, path: Path) -> pd.DataFrame:
        return ParquetDataset(filepath=str(path)).load()

    def write(self, data: pd.DataFrame, path: Path) -> None:
        ParquetDataset(filepath=str(path)).save(data)

    def preview(self) -> TablePreview:
        head = for_display(self.load(), _PREVIEW_ROWS)
        return TablePreview(json.loads(head.to_json(orient="split")))


class FiguresDataset(AtomicDataset[dict[str, bytes]]):
    """PNG images by name, in a folder."""

    def read(self, path: Path) -> dict[str, bytes]:
        return {file.stem: file.read_bytes() for file in sorted(path.glob("*.png"))}

    def write(self, data: dict[str, bytes], path: Path) -> None:
        path.mkdir()
        for name, image in data.items():
            (path / f"{name}.png").write_bytes(image)

    def preview(self) -> ImagePreview:
        return ImagePreview(base64.b64encode(next(iter(self.load().values()))).decode())


class PageDataset(AtomicDataset[str]):
    """An HTML page."""

    def read(self, path: Path) -> str:
        return self._text(path).load()

    def write(self, data: str, path: Path) -> None:
        self._text(path).save(data)

    def _text(self, path: Path) -> TextDataset:
        utf8 = {"encoding": "utf-8"}
        options = {"open_args_load": utf8, "open_args_save": utf8}
        return TextDataset(filepath=str(path), fs_args=options)


def for_display(table: pd.DataFrame, rows: int) -> pd.DataFrame:
    """The first rows to four significant digits, and as text what JSON would give as null."""

    def shown(cell: Any) -> Any:
        if not isinstance(cell, float):
            return str(cell) if isinstance(cell, bool) else cell
        is_plain = cell == 0 or _SMALLEST_SHOWN <= abs(cell) < np.inf
        return float(f"{cell:.4g}") if is_plain else f"{cell:.4g}".replace("nan", "n/a")

    return table.head(rows).map(shown)


def _outline(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """A stored tree as a person would read it: each array by its shape and first values."""
    if isinstance(node, list):
        return [_outline(part, arrays) for part in node[:_PREVIEW_ROWS]]
    if not isinstance(node, dict):
        return node if isinstance(node, str | int | None) else f"{node:.6g}"
    if "array" in node:
        array = arrays[node["array"]]
        return f"{array.shape}: {', '.join(f'{value:.4g}' for value in array.flat[:4])} ..."
    if "tuple" in node:
        return _outline(node["tuple"], arrays)
    return {
        k: _outline(part, arrays)
        for k, part in node["fields" if "record" in node else "dict"].items()
    }
