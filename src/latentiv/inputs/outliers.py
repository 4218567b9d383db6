"""Values in an instrument or a control that cannot be measurements, such as the code 9999.

One is enough to decide a least-squares line. What it stands for only the user knows.
"""

import re
from itertools import pairwise

import numpy as np
import pandas as pd

from latentiv.errors import InputError

_CODE = re.compile(r"-?(9+[6-9]?|88+|77+)(\.9+)?")  # the usual ones for "missing" or "refused"
# How many times farther from the median than any other value a code, or any value, must lie.
_CODE_RATIO, _RATIO = 2.5, 8.0
_COMMON = 0.1  # of the rows
_MOST_STRAY = 0.005  # of the rows, or three; more that are no code may be a design's highest dose
_TOP, _TAIL = 4, 30  # distinct values that may be at fault, and rows that show the tail below them
_LEVEL = 1e-4  # the chance of so wide a gap under the column's own tail


def refuse_outliers(values: np.ndarray, name: str, role: str, labels: pd.Index) -> None:
    """Refuse the farthest values if a gap parts them from the rest that its tail cannot explain.

    Under a Pareto tail of index α, estimated as by Hill (1975), a gap of ratio r has the
    probability r^(−α). So a column of incomes keeps its millionaires.
    """
    distance = np.abs(values - np.median(values))
    distinct = np.unique(distance)[::-1]
    for far, near in pairwise(distinct[: _TOP + 1]):
        if near == 0 or far < _CODE_RATIO * near:
            continue
        rows = np.flatnonzero(distance >= far)
        is_code = all(_CODE.fullmatch(f"{value:.12g}") for value in np.unique(values[rows]))
        # A common 9 may be the top of a series such as 1, 3, 9.
        is_code &= far >= _RATIO * near or len(rows) < _COMMON * len(values)
        is_stray = far >= _RATIO * near and len(rows) <= max(3, _MOST_STRAY * len(values))
        rest = np.sort(distance[(distance > 0) & (distance < far)])
        tail = rest[-max(min(_TAIL, len(rest) // 4), 2) :]
        heaviness = np.log(tail / tail[0]).mean()
        if is_code or (is_stray and np.log(far / near) > -np.log(_LEVEL) * heaviness):
            others = values[distance < far]
            raise InputError(
                f"Column {name!r} of {role} holds {values[rows[0]]:.12g} in row "
                f"{labels[rows[:1]].tolist()[0]!r} (such cells: {len(rows):,}), while its other "
                f"values run from {others.min():.4g} to {others.max():.4g}. If that is a code or a "
                'slip, correct it, or mark it as missing and set missing="drop". If it is real, '
                "pass the column's logarithm or ranks, or make it a category."
            )
