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
from latentiv.inputs import dates, frames, roles
from latentiv.inputs.rank import full_rank, standardize
from latentiv.inputs.roles import is_category
from latentiv.records import record

PREFIXES = {"instruments": "a", "controls": "c"}


@record("covariate")
class Covariate:
    """One of the user's columns: a number, or a category whose first level is the reference."""

    name: str
    levels: tuple[str, ...] | None
    low: float  # of a number in training; 0 for a category
    high: float
    typical: float  # a number's mean, or the position of a category's commonest level
    binary: bool  # a number that took two values only
    dated: bool = False  # a number that counts the days since 1970
    spelled: bool = False  # levels that came as text, so that 1.10 is not the level 1.1
    coded: bool = False  # a category of many levels, which has codes in place of columns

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
        if self.levels is not None:
            origin = Origin.of(column)
            needs_reading = origin.untyped or origin.labels or origin.missing_values
            return as_labels(column) if needs_reading else column
        return roles.as_dates(column, role) if self.dated else roles.as_amounts(column, role)

    def encode(self, column: pd.Series, role: str) -> np.ndarray:
        if self.levels is None:
            return _amounts(column, role)[:, None]
        return np.asarray(self.codes(column, role)[:, None] == np.arange(1, len(self.levels)))

    def codes(self, column: pd.Series, role: str) -> np.ndarray:
        assert self.levels is not None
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
        return [column.name for column in self.columns]

    @property
    def encoded_names(self) -> list[str]:
        """One name for each column of the encoded matrix."""
        every = [name for column in self.columns for name in column.encoded_names]
        return [every[position] for position in self.kept]

    def variables(self, source: Source) -> list[Variable]:
        """Each of the user's columns with its columns of the encoded matrix."""
        widths = [len(column.encoded_names) for column in self.columns]
        owner = np.repeat(np.arange(len(widths)), widths)[self.kept]
        return [
            Variable(name, source, tuple(np.flatnonzero(owner == position).tolist()))
            for position, name in enumerate(self.names)
        ]

    def find(self, wanted: Sequence[str], what: str) -> tuple[str, ...]:
        """Columns by name in any letter case, by pattern or, for an array, by position."""
        found: list[str] = []
        for name in wanted:
            matches = [given for given in self.given if given == name] or [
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
            found += matches
        if coded := [
            column.name for column in self.columns if column.coded and column.name in found
        ]:
            raise InputError(
                f"{coded[0]!r} has too many levels to be a {what}. Add a control with at most "
                f"{limits.DENSE_BESIDE_ABSORBED} groups of them, and name that."
            )
        return tuple(found)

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
        typed = {c.name: c.typed(frame[c.name], role).array for c in self.columns}
        return pd.DataFrame(typed, frame.index), frames.row_labels(data)

    def typical(self, rows: int = 1) -> pd.DataFrame:
        """Equal rows with each number at its mean and each category at its commonest level."""
        row = {c.name: c.levels[int(c.typical)] if c.levels else c.typical for c in self.columns}
        return pd.DataFrame(row, index=range(rows))

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """The stages' columns, and then the codes of each category of many levels."""
        values = _encode(self.columns, frame, self.role)[:, self.kept]
        codes = [c.codes(frame[c.name], self.role) for c in self.columns if c.coded]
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
    frame: pd.DataFrame, role: str, named: bool, weights: np.ndarray, controls: Encoded | None
) -> Encoded:
    """Encode training rows, without columns that earlier ones or the `controls` explain."""
    limits.ENCODED_COLUMNS.check(frame.shape[1], role)
    prior, absorbed = controls[:2] if controls else (np.empty((len(frame), 0)), None)
    described = [_describe(column, role, weights) for _, column in frame.items()]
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
            values[:, end - width : end] = column.encode(frame[column.name], role)
    return values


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
