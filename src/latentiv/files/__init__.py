"""Users' files in and out: tables as people export them, feature files, images and results."""

from latentiv.files.columns import as_numbers, as_numbers_or_labels, select_columns, take_columns
from latentiv.files.features import read_features
from latentiv.files.images import read_images
from latentiv.files.options import ReadOptions
from latentiv.files.reading import Part, read_batches, read_table, table_parts
from latentiv.files.writing import write_table

__all__ = [
    "Part",
    "ReadOptions",
    "as_numbers",
    "as_numbers_or_labels",
    "read_batches",
    "read_features",
    "read_images",
    "read_table",
    "select_columns",
    "table_parts",
    "take_columns",
    "write_table",
]
