"""The sizes that latentiv accepts. Each is checked before the memory for it is allocated."""

from __future__ import annotations

from dataclasses import dataclass

from latentiv.errors import InputError


@dataclass(frozen=True)
class Limit:
    """The largest count of one kind of thing, and what to do about a larger one."""

    most: int
    unit: str
    advice: str

    def check(self, count: int, subject: str) -> None:
        if count > self.most:
            raise InputError(
                f"{subject} has {count:,} {self.unit}; the limit is {self.most:,}. {self.advice}"
            )


ROWS = Limit(50_000_000, "rows", "Fit on a random subset, or predict in parts.")
FEATURES = Limit(1_000_000, "columns", "Leave out or combine some features.")
CELLS = Limit(4_000_000_000, "cells", "Use fewer rows or columns, or predict in parts.")
SPARSE_CELLS = Limit(
    500_000_000,
    "cells, counting the zeros, which are filled in",
    "Leave out rare columns, reduce them with TruncatedSVD, or predict in parts.",
)
IMAGE_SIDE = Limit(1_024, "pixels along one side", "Shrink the images.")
IMAGE_CHANNELS = Limit(64, "channels", "Keep the channels that matter.")
# The stages solve dense systems in these columns, at a cost that grows with the cube.
LEVELS = Limit(
    1_000, "levels", "Merge rare levels; if it identifies groups of rows, pass it as `clusters`."
)
ENCODED_COLUMNS = Limit(
    1_500, "columns, counting one per category level", "Merge rare levels or leave columns out."
)
ENCODED_CELLS = Limit(
    200_000_000,
    "cells, counting one column per category level",
    "Merge rare levels, or use fewer rows.",
)

# Beyond this, sums of squares overflow.
LARGEST_VALUE = 1e100
FEWEST_ROWS = 20
# Rows beyond one per instrument and control column, from which the noise is estimated.
SPARE_ROWS = 10
FEWEST_CLUSTERS = 5
