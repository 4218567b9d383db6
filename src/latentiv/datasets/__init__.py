"""Catalog entries: versioned, saved atomically with their lineage, and never pickled."""

from latentiv.datasets.atomic import AtomicDataset
from latentiv.datasets.formats import (
    FiguresDataset,
    JSONDataset,
    ModelDataset,
    PageDataset,
    RecordDataset,
    TableDataset,
)

__all__ = [
    "AtomicDataset",
    "FiguresDataset",
    "JSONDataset",
    "ModelDataset",
    "PageDataset",
    "RecordDataset",
    "TableDataset",
]
