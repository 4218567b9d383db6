"""The sizes that latentiv accepts. Each is checked before the memory for it is allocated."""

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
    'Use encoder="auto" or "linear", which keep it sparse.',
)
OUTCOMES = Limit(100, "columns", "Fit the outcomes in groups.")
IMAGE_SIDE = Limit(1_024, "pixels along one side", "Shrink the images.")
IMAGE_CHANNELS = Limit(64, "channels", "Keep the channels that matter.")
LEVELS = {
    "instruments": Limit(20_000, "levels", "Merge rare levels."),
    "controls": Limit(1_000_000, "levels", "Merge rare levels, or fit on a subset of them."),
}
# Up to here a category has a column for each level, so that it can enter products.
DENSE_LEVELS, DENSE_BESIDE_ABSORBED = 40, 10
# The stages solve dense systems in these columns, at a cost that grows with the cube.
ENCODED_COLUMNS = Limit(
    1_500, "columns, counting one per level of a small category", "Leave columns out."
)
ENCODED_CELLS = Limit(
    200_000_000,
    "cells, counting one column per level of a small category",
    "Leave columns out, or use fewer rows.",
)

# Beyond this, sums of squares overflow.
LARGEST_VALUE = 1e100
# Below this they vanish, for the columns that the stages read in their own units.
SMALLEST_RANGE = 1e-100
FEWEST_ROWS = 20
# Rows beyond one per instrument and control column, from which the noise is estimated.
SPARE_ROWS = 10
FEWEST_CLUSTERS = 5


def check_range(span: float, subject: str) -> None:
    if 0 < span < SMALLEST_RANGE:
        raise InputError(
            f"{subject} varies by only {span:.3g}; the least is {SMALLEST_RANGE:.0e}. "
            "Change its unit, or take its logarithm."
        )
