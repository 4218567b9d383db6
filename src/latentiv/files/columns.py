"""Columns' names, and finding the ones that a user or a model asks for."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NoReturn

import pandas as pd

from latentiv.errors import InputError, MissingColumnError, nearest

ROW_NAMES = "(row names)"
is_nameless = re.compile(r"\((row names|column \d+)\)").fullmatch


def clean_name(name: object) -> str:
    """A name without stray spaces or line breaks, and with one spelling of each accent."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def column_names(header: Iterable[str]) -> list[str]:
    names = [
        clean_name(cell) or (f"(column {position + 1})" if position else ROW_NAMES)
        for position, cell in enumerate(header)
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"more than one column is named {repeated[0]!r}. Rename all but one.")
    return names


def unique_names(labels: Iterable[object]) -> tuple[str, ...]:
    """Labels as text, with a repeat of "a" called "a (2)"."""
    seen: Counter[str] = Counter()
    names = []
    for label in map(str, labels):
        name = label
        while seen[name]:
            seen[label] += 1
            name = f"{label} ({seen[label]})"
        seen[name] += 1
        names.append(name)
    return tuple(names)


def is_among(name: object, wanted: Iterable[str]) -> bool:
    key = name_key(name)
    return any(key == one or fnmatchcase(key, one) for one in map(name_key, wanted))


def select_columns(table: pd.DataFrame, wanted: Sequence[str], role: str) -> list[str]:
    """The columns named or matched by `wanted`, ignoring letter case and stray spaces.

    Patterns use `*`, `?` and `[...]`. A column really called `dose [mg]` is found by that name.
    """
    index = _index(table.columns)
    chosen: list[str] = []
    for name in wanted:
        if name_key(name) not in index and set(name) & set("*?["):
            matched = [c for c in table if is_among(c, [name]) and not is_nameless(c)]
            chosen += matched or _refuse_absent(name, table.columns, role)
        else:
            chosen.append(_find(name, index, role))
    return list(dict.fromkeys(chosen))


def match_names(available: Iterable[str], names: Sequence[str]) -> list[str]:
    """How each of a fitted model's column names is spelled among `available`."""
    index = _index(available)
    return [_find(name, index, "model") for name in names]


def take_columns(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """The columns called `names` in any letter case, in that order and spelled that way."""
    return table[match_names(table.columns, names)].set_axis(list(names), axis="columns")


def name_key(name: object) -> str:
    return clean_name(name).casefold().removeprefix("# ")  # as numpy.savetxt starts its header


def _index(names: Iterable[str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name in names:
        index[name_key(name)].append(name)
    return dict(index)


def _find(name: str, index: dict[str, list[str]], role: str) -> str:
    found = index.get(name_key(name))
    if found is None:
        _refuse_absent(name, [column for group in index.values() for column in group], role)
    exact = [column for column in found if clean_name(column) == clean_name(name)]
    if len(exact or found) > 1 and name not in found:
        raise InputError(
            f"{name!r} could be column {found[0]!r} or {found[1]!r}. Spell it exactly."
        )
    return name if name in found else (exact or found)[0]


def _refuse_absent(name: str, columns: Collection[str], role: str) -> NoReturn:
    listed = ", ".join(map(repr, list(columns)[:12])) + (", ..." if len(columns) > 12 else ".")
    hint = nearest(name, list(columns)) or f" The columns are {listed}"
    if not hint.startswith(" Did") or len(columns) == 1:
        hint += " If the names were misread, set the `header_row` or `separator` option."
    raise MissingColumnError(f"No column matches {name!r}, which is needed for the {role}.{hint}")
