"""Rows of totals, means or other statistics, which would be fitted as observations."""

import re
from itertools import product
from math import comb

import numpy as np
import pandas as pd

from latentiv.errors import InputError
from latentiv.files.cells import read_numbers

_LABEL = re.compile(r"\s*(grand )?(totals?|sum|mean|average|median):?\s*", re.IGNORECASE)
_EDGE = 8  # rows at either end: as many as pandas' `describe` writes
_COLUMNS = 12  # enough to rule out a coincidence, and quick
_CELLS = 1_000_000  # in a long table, fewer columns tell as much
_SAMPLE = 1_000  # rows, from which the columns' spread is judged
_CHANCE = 1e-5  # that an observation agrees as closely with a statistic of the others


def refuse_summary_rows(table: pd.DataFrame) -> None:
    (rows, width), edge = table.shape, min(_EDGE, len(table) // 4)
    if not edge:
        return
    columns = [column for _, column in table.iloc[:, np.unique(np.r_[:50, -50:0] % width)].items()]
    # In a short plan of actions, "average" may well be a level that occurs once.
    ends = np.r_[:edge, rows - edge : rows] if edge == _EDGE else [rows - 1]
    found = {
        row
        for column, row in product(columns, ends)
        if _LABEL.fullmatch(str(column.iloc[row])) and (column == column.iloc[row]).sum() == 1
    }
    columns = [column for column in columns if column.dtype.kind in "iufO"]
    numbers = [c for c in columns if np.isfinite(read_numbers(c.iloc[[rows // 2]])[0])]
    if numbers := numbers[:: len(numbers) // np.clip(_CELLS // rows, 3, _COLUMNS) + 1]:
        found |= _statistics_among(np.column_stack([read_numbers(c)[0] for c in numbers]), edge)
    if found:
        first = max((row + 1 for row in found if row < edge), default=0)
        last = min((row - 1 for row in found if row >= edge), default=rows - 1)
        raise InputError(
            f"row {table.index[min(found)]} looks like a row of totals, means or other "
            "statistics, not an observation. Delete such rows, or name the first and last row of "
            f"data in the `data_rows` option, such as {table.index[first]}-{table.index[last]}."
        )


@np.errstate(all="ignore")  # an empty or constant column gives NaN, which agrees with nothing
def _statistics_among(values: np.ndarray, edge: int) -> set[int]:
    """The rows at either end that are, to their last digit, a statistic of the rows between."""
    ends, inner = np.r_[:edge, -edge:0] % len(values), pd.DataFrame(values[edge:-edge][:_SAMPLE])
    cells, centre = values[ends], inner.mean().to_numpy()
    digits = sum(~np.isclose(cells, cells.round(d), rtol=1e-12, atol=0) for d in range(12))
    tolerance = 0.6 * 10.0**-digits + 1e-6 * (inner.std().to_numpy() + abs(cells - centre))
    chance = _chance(cells, tolerance, inner)
    known, centred = np.isfinite(values), np.nan_to_num(values - centre)
    powers = [known, centred, centred**2]
    whole, at_ends = np.array([p.sum(0) for p in powers]), np.array([p[ends] for p in powers])
    midrange, highest = (inner.min() + inner.max()).to_numpy() / 2, inner.max().to_numpy()
    # A total may have been taken before its terms were rounded.
    drift = np.where((inner % 1 > 0).any(), np.sqrt(len(values)), 1)
    found = _extremes_among(values, ends)
    for top, foot in product(range(edge + 1), repeat=2):
        outside = np.r_[:top, 2 * edge - foot : 2 * edge]
        count, total, squares = whole - at_ends[:, outside].sum(1)
        sums, squares = total + count * centre, squares - total**2 / count
        # The centre of a balanced design is a plausible row, and it is the mean of the others.
        means = np.where(np.isclose(sums / count, midrange, rtol=1e-9), np.nan, sums / count)
        variance = squares / (count - 1)
        spreads = variance, *np.sqrt([variance, squares / count, variance / count])
        for statistic, slack in [(sums, drift), *((s, 1) for s in (means, count, *spreads))]:
            agree = abs(cells - statistic) <= slack * tolerance
            for row in outside[agree[outside].sum(1) > 1]:
                hits, tried = int(agree[row].sum()), int(known[ends[row]].sum())
                ways = len(outside) ** 2 * comb(tried, hits)
                is_unlikely = ways * np.fmin(1, slack * chance[row])[agree[row]].prod() < _CHANCE
                # Few rows of whole numbers leave much to chance, but a total also tops its column.
                is_total = statistic is sums and len(outside) == 1 and all(sums > highest)
                if (is_total and hits == tried) or (is_unlikely and 2 * hits >= tried):
                    found.add(int(ends[row]))
    return found


def _extremes_among(values: np.ndarray, ends: np.ndarray) -> set[int]:
    """Rows that hold every column's minimum, or maximum, as hardly any other row does."""
    found = set()
    for extreme in (np.fmin, np.fmax):
        holds = values == extreme.reduce(values)
        rows = np.flatnonzero(holds.all(1))
        # Each comes twice: as a statistic, and in its own row. That of a grid's corner is common.
        if len(rows) == 1 and rows[0] in ends and (holds.sum(0) == 2).sum() > 2:
            found.add(int(rows[0]))
    return found


def _chance(cells: np.ndarray, tolerance: np.ndarray, inner: pd.DataFrame) -> np.ndarray:
    """Roughly, how likely an observation is to come so close to each cell, given those before."""
    centred = (inner - inner.mean()).fillna(0).to_numpy()
    unexplained = abs(np.linalg.qr(np.pad(centred, [(0, _COLUMNS), (0, 0)])).R.diagonal())
    beyond = abs(cells - inner.mean().to_numpy()) - 2 * inner.std().to_numpy()
    spread = np.maximum(unexplained / np.sqrt(len(inner)), beyond)
    repeats = (abs(inner.to_numpy()[:, None] - cells) <= tolerance).mean(0)
    return np.fmin(1, np.maximum(repeats, tolerance / spread))
