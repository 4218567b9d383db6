"""Instruments and controls: categories become indicators, and redundant columns are dropped."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from latentiv.core import limits
from latentiv.core.levels import Levels, lies_in_one
from latentiv.core.sample import Source, Variable
from latentiv.errors import InputError, nearest
from latentiv.files.cells import as_labels, level_name
from latentiv.files.options import Origin
from latentiv.inputs import dates, frames, indicators, roles
from latentiv.inputs.rank import full_rank, standardize
from latentiv.inputs.roles import is_category
from latentiv.records import record

PREFIXES = {"instruments": "a", "controls": "c"}
# For indicators whose names share no stem, and for their rows in which none is on.
_GROUP_NAMES, _NO_INDICATOR = {"instruments": "arm", "controls": "group"}, "none"
_ROUNDING = 1e-5  # of shares that were written with six digits


@record("covariate")
class Covariate:
    """A number, or a category whose first level is the reference.

    It is one of the user's columns, or a category that the user spelt as exclusive `indicators`.
    Those are its levels, after one for the rows in which none is on, if there were such rows.
    """

    name: str
    levels: tuple[str, ...] | None
    low: float  # of a number in training; 0 for a category
    high: float
    typical: float  # a number's mean, or the position of a category's commonest level
    binary: bool  # a number that took two values only
    dated: bool = False  # a number that counts the days since 1970
    spelled: bool = False  # levels that came as text, so that 1.10 is not the level 1.1
    coded: bool = False  # a category of many levels, which has codes in place of columns
    indicators: tuple[str, ...] = ()

    @property
    def sources(self) -> tuple[str, ...]:
        """The user's columns that hold it."""
        return self.indicators or (self.name,)

    @property
    def encoded_names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [] if self.coded else [f"{self.name}={level}" for level in self.levels[1:]]

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.levels, dtype=object)

    def typed(self, column: pd.Series, role: str) -> pd.Series:
        """New rows of this column, taken as the training rows were."""
        if self.levels is not None and not self.indicators:
            origin = Origin.of(column)
            needs_reading = origin.untyped or origin.labels or origin.missing_values
            return as_labels(column) if needs_reading else column
        return roles.as_dates(column, role) if self.dated else roles.as_amounts(column, role)

    def encode(self, frame: pd.DataFrame, role: str) -> np.ndarray:
        """`frame` has a column of this name, or else the indicators."""
        if self.levels is None:
            return _amounts(frame[self.name], role)[:, None]
        if self.name in frame:
            return np.asarray(self.codes(frame, role)[:, None] == np.arange(1, len(self.levels)))
        values = np.column_stack([_amounts(frame[name], role) for name in self.indicators])
        if self.levels != self.indicators:
            return values  # two that are on add their effects, at a distance from the data
        # Without a row of zeros, the data do not say what one indicator adds to another.
        self._refuse_untried(np.abs(values.sum(axis=1) - 1) > _ROUNDING, frame, role)
        return values[:, 1:]

    def codes(self, frame: pd.DataFrame, role: str) -> np.ndarray:
        assert self.levels is not None
        if self.name not in frame:
            codes = _indicator_codes(frame, self.indicators, role)
            codes -= self.levels == self.indicators
            self._refuse_untried(codes < 0, frame, role)
            return codes
        column = frame[self.name]
        codes, found = pd.factorize(column)
        names = [level_name(level) for level in found]
        positions = self._index.get_indexer(pd.Index(names, dtype=object))
        if (positions < 0).any():
            by_value = not self.spelled or column.dtype.kind == "f"
            known = pd.Index([_meaning(level, by_value) for level in self.levels])
            if known.is_unique:
                positions = known.get_indexer([_meaning(name, by_value) for name in names])
        if (positions < 0).any():
            unseen = [name for name, at in zip(names, positions, strict=True) if at < 0]
            raise InputError(
                f"Column {self.name!r} of {role} holds {frames.quoted(unseen)}, which training "
                f"never saw; its levels are {frames.quoted(self.levels)}."
                f"{nearest(unseen[0], self.levels)}"
            )
        return np.asarray(positions[codes])

    def _refuse_untried(self, is_untried: np.ndarray, frame: pd.DataFrame, role: str) -> None:
        if is_untried.any():
            how_many = "exactly" if self.levels == self.indicators else "at most"
            raise InputError(
                f"Row {frame.index[is_untried].tolist()[0]!r} of {role} is a setting that "
                f"training never saw: {how_many} one of {frames.quoted(self.indicators)} must be "
                "1, and the others 0."
            )


@record("covariate_schema")
class CovariateSchema:
    """How the columns of one role become the centred, scaled, full-rank matrix of the stages."""

    role: str
    given: tuple[str, ...]  # every column passed to `fit`, in order
    named: bool  # whether those names are the user's
    columns: tuple[Covariate, ...]  # the ones that were not dropped
    kept: np.ndarray  # positions among their encoded columns
    center: np.ndarray
    scale: np.ndarray
    mixing: np.ndarray | None = None  # conditions columns that nearly repeat earlier ones

    @property
    def names(self) -> list[str]:
        """The user's columns that the model uses."""
        used = {name for column in self.columns for name in column.sources}
        return [name for name in self.given if name in used]

    @property
    def encoded_names(self) -> list[str]:
        """One name for each column of the encoded matrix."""
        every = [name for column in self.columns for name in column.encoded_names]
        return [every[position] for position in self.kept]

    def variables(self, source: Source) -> list[Variable]:
        """Each number or category with its columns of the encoded matrix."""
        widths = [len(column.encoded_names) for column in self.columns]
        owner = np.repeat(np.arange(len(widths)), widths)[self.kept]
        return [
            Variable(column.name, source, tuple(np.flatnonzero(owner == position).tolist()))
            for position, column in enumerate(self.columns)
        ]

    def find(self, wanted: Sequence[str], what: str) -> tuple[str, ...]:
        """Columns by name in any letter case, by pattern or, for an array, by position.

        An indicator stands for its whole category.
        """
        found: list[str] = []
        groups = {name: column.name for column in self.columns for name in column.indicators}
        for name in wanted:
            matches = [own for own in (*self.given, *groups.values()) if own == name] or [
                given
                for position, given in enumerate(self.given)
                if fnmatchcase(given.strip().casefold(), name.strip().casefold())
                or (not self.named and name == str(position))
            ]
            if not matches:
                raise InputError(
                    f"The {what} {name!r} is not among the {self.role} "
                    f"({frames.quoted(self.given) or 'none'}).{nearest(name, self.given)}"
                )
            found += [groups.get(match, match) for match in matches]
        if coded := [
            column.name for column in self.columns if column.coded and column.name in found
        ]:
            raise InputError(
                f"{coded[0]!r} has too many levels to be a {what}. Add a control with at most "
                f"{limits.DENSE_BESIDE_ABSORBED} groups of them, and name that."
            )
        return tuple(dict.fromkeys(found))

    def read(self, data: Any) -> tuple[pd.DataFrame, pd.Index | None]:
        """The used columns of new rows, matched by name or else by position, and the row labels."""
        role, width = self.role, len(self.given)
        data = frames.as_rows(data, self.names)
        table = frames.labelled(data, role)
        frame = frames.as_table(data if table is None else table, role, PREFIXES[role])
        by_name = isinstance(table, pd.DataFrame) and (self.named or self.names[0] in frame)
        if not by_name:
            if width > 1 and np.ndim(data) == 1 and len(frame) == width:
                frame, data = frame.T.infer_objects(), None  # a single row, given flat
            if frame.shape[1] != width:
                raise InputError(
                    f"{role} has {frame.shape[1]} columns, but the model was fitted on {width}: "
                    f"{frames.quoted(self.given)}."
                )
            frame = frame.set_axis(self.given, axis="columns")
        frame = frames.select(frame, self.names, role)
        typed = {n: c.typed(frame[n], role).array for c in self.columns for n in c.sources}
        return pd.DataFrame(typed, frame.index), frames.row_labels(data)

    def typical(self, rows: int = 1) -> pd.DataFrame:
        """Equal rows with each number at its mean and each category at its commonest level."""
        row = {c.name: c.levels[int(c.typical)] if c.levels else c.typical for c in self.columns}
        return pd.DataFrame(row, index=range(rows))

    def as_given(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Rows like `typical`'s in the user's columns, with indicators in place of their level."""
        spelt = {
            name: (frame[c.name] == name).astype(float) if c.indicators else frame[name]
            for c in self.columns
            for name in c.sources
        }
        return pd.DataFrame(spelt)[self.names]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The stages' columns, and then the codes of each category of many levels.

        The rows may be like `typical`'s, or in the user's columns.
        """
        values = _encode(self.columns, frame, self.role)[:, self.kept]
        codes = [c.codes(frame, self.role) for c in self.columns if c.coded]
        return np.column_stack([self.conditioned((values - self.center) / self.scale), *codes])

    def conditioned(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if self.mixing is None else scaled @ self.mixing


class Encoded(NamedTuple):
    """One role's training rows. There is a note for each kind of column that was dropped."""

    values: np.ndarray
    levels: Levels | None
    schema: CovariateSchema
    notes: list[str]


def learn_covariates(
    frame: pd.DataFrame,
    role: str,
    named: bool,
    weights: np.ndarray,
    controls: Encoded | None,
    like: CovariateSchema | None = None,
) -> Encoded:
    """Encode training rows, without columns that earlier ones or the `controls` explain."""
    apart = {column.name for column in like.columns if not column.indicators} if like else set()
    groups = [g for g in indicators.exclusive_groups(frame, named) if apart.isdisjoint(g)]
    limits.ENCODED_COLUMNS.check(frame.shape[1] - sum(len(group) - 1 for group in groups), role)
    prior, absorbed = controls[:2] if controls else (np.empty((len(frame), 0)), None)
    described = _describe_all(frame, groups, role, named, weights)
    columns = _with_codes([column for column, _ in described], role)
    codes = {c: own for c, (_, own) in zip(columns, described, strict=True) if c.coded}
    values = _encode(columns, frame, role)
    sizes = [
        len(c.levels or ()) - 1
        for c in (*codes, *(controls.schema.columns if controls else ()))
        if c.coded
    ]
    needed = prior.shape[1] + values.shape[1] + max(sizes, default=0) + limits.SPARE_ROWS
    if len(frame) < needed:
        raise InputError(
            f"{len(frame):,} rows are too few: {needed:,} are needed, {limits.SPARE_ROWS} more "
            "than the columns of instruments and controls, counting one per category level."
        )
    center, scale, varies = standardize(values, weights)
    if absorbed is None:
        keep, mixing = full_rank(values, weights, prior)
    else:
        within = absorbed.within(np.hstack([prior, values])) * np.append(
            [1] * prior.shape[1], varies
        )
        keep, mixing = full_rank(within[:, prior.shape[1] :], weights, within[:, : prior.shape[1]])
    enclosed = [c for c in codes if absorbed and _is_enclosed(codes[c], absorbed)]
    codes = {column: own for column, own in codes.items() if column not in enclosed}

    names = np.array([name for column in columns for name in column.encoded_names], dtype=object)
    owner = np.repeat(np.arange(len(columns)), [len(column.encoded_names) for column in columns])
    used = sorted({*owner[keep], *map(columns.index, codes)})
    constant = [column.name for column in columns if not (column.encoded_names or column.coded)]
    repeated = [*names[varies & ~keep], *(column.name for column in enclosed)]
    dropped = {
        "constant": [*constant, *names[~varies]],
        "duplicated by or collinear with other instruments or controls": repeated,
    }
    notes = [
        f"Dropped from {role} as {reason}: {frames.quoted(which)}."
        for reason, which in dropped.items()
        if len(which)
    ]
    schema = CovariateSchema(
        role=role,
        given=tuple(frame.columns),
        named=named,
        columns=tuple(columns[position] for position in used),
        kept=np.flatnonzero(keep[np.isin(owner, used)]),
        center=center[keep],
        scale=scale[keep],
        mixing=mixing,
    )
    levels = Levels(np.column_stack([*codes.values()]), weights) if codes else None
    return Encoded(
        schema.conditioned(values if keep.all() else values[:, keep]), levels, schema, notes
    )


def _with_codes(columns: list[Covariate], role: str) -> list[Covariate]:
    """Beside an absorbed control, which doubles the others' columns, fewer levels are dense."""
    counts, most = [len(column.levels or ()) for column in columns], limits.DENSE_LEVELS
    if role == "controls" and max(counts, default=0) > most:
        most = limits.DENSE_BESIDE_ABSORBED
    return [replace(c, coded=count > most) for c, count in zip(columns, counts, strict=True)]


def _is_enclosed(codes: np.ndarray, absorbed: Levels) -> bool:
    return any(lies_in_one(other, codes).all() for other in absorbed.codes.T)


def _encode(columns: Sequence[Covariate], frame: pd.DataFrame, role: str) -> np.ndarray:
    widths = [len(column.encoded_names) for column in columns]
    limits.ENCODED_COLUMNS.check(sum(widths), role)
    limits.ENCODED_CELLS.check(sum(widths) * len(frame), role)
    values = np.empty((len(frame), sum(widths)))
    for column, end, width in zip(columns, np.cumsum(widths), widths, strict=True):
        if not column.coded:
            values[:, end - width : end] = column.encode(frame, role)
    return values


def _describe_all(
    frame: pd.DataFrame, groups: list[tuple[str, ...]], role: str, named: bool, weights: np.ndarray
) -> list[tuple[Covariate, Any]]:
    """A group of indicators is described as its category, in the place of its first column."""
    described, taken = [], set(frame.columns)
    group_of = {name: group for group in groups for name in group}
    for name, column in frame.items():
        if (group := group_of.get(str(name))) is None:
            described.append(_describe(column, role, weights))
        elif name == group[0]:
            stem = indicators.shared_stem(group) if named else ""
            taken.add(title := indicators.unused(stem or _GROUP_NAMES[role], taken))
            levels = [indicators.unused(_NO_INDICATOR, group), *group]
            labels = pd.Categorical.from_codes(_indicator_codes(frame, group, role), levels)
            category, codes = _describe(pd.Series(labels, name=title), role, weights)
            described.append((replace(category, indicators=group), codes))
    return described


def _indicator_codes(frame: pd.DataFrame, names: Sequence[str], role: str) -> np.ndarray:
    """Which indicator is on, from 1. It is 0 for none, and -1 where the row is not one level."""
    codes = np.zeros(len(frame), dtype=np.intp)
    for code, name in enumerate(names, start=1):
        values = _amounts(frame[name], role)
        rows = np.flatnonzero(values)
        codes[rows] = np.where((values[rows] == 1) & (codes[rows] == 0), code, -1)
    return codes


def _describe(column: pd.Series, role: str, weights: np.ndarray) -> tuple[Covariate, Any]:
    """With a category's codes."""
    name = str(column.name)
    if not is_category(column):
        values = _amounts(column, role)
        low, high = float(values.min()), float(values.max())
        binary = bool(((values == low) | (values == high)).all())
        mean = float(np.average(values, weights=weights))
        return Covariate(name, None, low, high, mean, binary, dated=dates.holds_dates(column)), None
    codes, levels = category_codes(column)
    limits.LEVELS[role].check(len(levels), f"Column {name!r} of {role}")
    commonest = float(np.bincount(codes, weights).argmax())
    spelled = column.astype("category").cat.categories.inferred_type == "string"
    return Covariate(name, levels, 0.0, 0.0, commonest, False, spelled=spelled), codes


def _amounts(column: pd.Series, role: str) -> np.ndarray:
    values = dates.as_days(column) if dates.holds_dates(column) else frames.as_numbers(column, role)
    frames.check_magnitude(values, f"Column {column.name!r} of {role}")
    return values


def category_codes(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Codes, and the levels that occur: in a categorical's own order, otherwise sorted."""
    ordered = isinstance(column.dtype, pd.CategoricalDtype)
    codes, found = pd.factorize(column, sort=ordered)
    merged, levels = pd.factorize(
        pd.Index([level_name(x) for x in found.tolist()]), sort=not ordered
    )
    return merged[codes], tuple(levels)


def _meaning(name: str, by_value: bool) -> str:
    """What a level has in common with its spellings in other formats: 1.0 and 01, TRUE and True."""
    name = unicodedata.normalize("NFC", name).strip().removesuffix(" 00:00:00")
    if re.fullmatch(r"-?\d{1,15}(\.0+)?" + r"|-?\d+[.,]\d+" * by_value, name):
        return level_name(float(name.replace(",", ".")))
    return name.lower() if name.lower() in ("true", "false") else name
