"""Users' files in and out: tables as people export them, feature files, images and results."""

from latentiv.files.cells import as_labels, as_numbers
from latentiv.files.columns import select_columns, take_columns
from latentiv.files.features import open_features, read_features
from latentiv.files.images import read_images
from latentiv.files.options import ReadOptions
from latentiv.files.reading import read_cells, read_table
from latentiv.files.writing import write_table

__all__ = [
    "ReadOptions",
    "as_labels",
    "as_numbers",
    "open_features",
    "read_cells",
    "read_features",
    "read_images",
    "read_table",
    "select_columns",
    "take_columns",
    "write_table",
]
