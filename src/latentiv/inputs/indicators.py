"""Finding the 0/1 columns that spell one category, since no row has two of them on."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from latentiv.core import limits

# Independent switches are taken for a category at most about this often. Three equal arms are
# recognised from 45 rows.
_GROUP_LEVEL = 1e-3
# Beside a group that is certain, a further column needs only the usual evidence.
_MEMBER_LEVEL = 0.05


class _Indicator(NamedTuple):
    name: str
    rows: int  # a bit for each row, so that an overlap is one `&`
    size: int


def exclusive_groups(frame: pd.DataFrame, named: bool) -> list[tuple[str, ...]]:
    """Each set of indicators that are exclusive beyond chance, by name, in the table's order."""
    left = list(_indicators(frame))
    rows, total, order = len(frame), len(left), {name: at for at, name in enumerate(frame)}

    def log_p_value(group: Sequence[_Indicator]) -> float:
        """With Bonferroni's correction for all the sets of its size."""
        return _log_chance(group, rows) + _log_choose(total, len(group))

    groups: list[tuple[str, ...]] = []
    while True:
        taken: set[str] = set()
        for candidate in sorted(_candidates(left), key=log_p_value):
            group = _without_strays(candidate, rows, named)
            names = [column.name for column in group]
            is_sure = len(group) > 1 and log_p_value(group) < math.log(_GROUP_LEVEL)
            if is_sure and taken.isdisjoint(names):
                groups.append(tuple(sorted(names, key=order.__getitem__)))
                taken.update(names)
        if not taken:
            return sorted(groups, key=lambda group: order[group[0]])
        left = [column for column in left if column.name not in taken]


def shared_stem(names: Sequence[str]) -> str:
    """What the names begin with, up to a separator or a number: `arm` of `arm_a` and `arm_b`."""
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    prefix = "".join(letters[0] for letters in alike)
    if all(name.removeprefix(prefix).isdigit() for name in names):
        prefix = f"{prefix.rstrip('0123456789')}_"
    found = re.match(r"(.*[^\W_])[\W_]", prefix)
    return found[1] if found else ""


def unused(name: str, taken: Collection[str]) -> str:
    numbered = (f"{name} {number}" for number in range(2, len(taken) + 3))
    return next(free for free in (name, *numbered) if free not in taken)


def _indicators(frame: pd.DataFrame) -> Iterator[_Indicator]:
    for name, column in frame.items():
        if column.dtype.kind in "biuf":
            values = column.to_numpy(dtype=float)
            is_on = values == 1
            size = int(is_on.sum())
            if 0 < size < len(values) and size == np.count_nonzero(values):
                yield _Indicator(str(name), int.from_bytes(np.packbits(is_on).tobytes()), size)


def _candidates(columns: list[_Indicator]) -> Iterator[list[_Indicator]]:
    """Exclusive sets, each grown in the table's order from a column that no earlier one holds."""
    seen: set[str] = set()
    starts = (at for at, column in enumerate(columns) if column.name not in seen)
    # With more starts than this, the table is too wide however it is grouped.
    for _, start in zip(range(limits.ENCODED_COLUMNS.most), starts, strict=False):
        group, occupied = [], 0
        for column in (*columns[start:], *columns[:start]):
            if not occupied & column.rows:
                group.append(column)
                occupied |= column.rows
        seen.update(column.name for column in group)
        yield group


def _without_strays(group: list[_Indicator], rows: int, named: bool) -> list[_Indicator]:
    """A rare switch may miss a trial's arms by luck. A rare arm is then told by its name."""
    free, level = rows - sum(column.size for column in group), math.log(_MEMBER_LEVEL)
    doubtful = {c.name: c for c in group if _log_chance([c], rows, free + c.size) >= level}
    room = free + sum(column.size for column in doubtful.values())
    if _log_chance(list(doubtful.values()), rows, room) < level:
        return group
    sure = [column.name for column in group if column.name not in doubtful]
    stem = shared_stem(sure) if named and len(sure) > 1 else ""
    return [c for c in group if c.name not in doubtful or (stem and c.name.startswith(stem))]


def _log_chance(columns: Sequence[_Indicator], rows: int, room: int | None = None) -> float:
    """That independent columns of these sizes all fall within `room` rows, and never meet."""
    total, room = 0.0, rows if room is None else room
    for column in columns:
        total += _log_choose(room, column.size) - _log_choose(rows, column.size)
        room -= column.size
    return total


def _log_choose(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)
