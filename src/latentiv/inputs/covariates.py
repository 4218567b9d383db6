"""Instruments and controls: categories become indicators, and redundant columns are dropped."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from latentiv.core import limits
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

    @property
    def encoded_names(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}={level}" for level in self.levels[1:]]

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
        codes, found = pd.factorize(column)
        names = [level_name(level) for level in found]
        positions = pd.Index(self.levels).get_indexer(names)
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
        return np.asarray(positions[codes][:, None] == np.arange(1, len(self.levels)))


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
        values = _encode(self.columns, frame, self.role)[:, self.kept]
        return self.conditioned((values - self.center) / self.scale)

    def conditioned(self, scaled: np.ndarray) -> np.ndarray:
        return scaled if self.mixing is None else scaled @ self.mixing


def learn_covariates(
    frame: pd.DataFrame, role: str, named: bool, weights: np.ndarray, prior: np.ndarray
) -> tuple[np.ndarray, CovariateSchema, list[str]]:
    """Encode training rows, without columns that earlier ones or those of `prior` explain.

    Returns the matrix, its schema, and a note for each kind of column that was dropped.
    """
    limits.ENCODED_COLUMNS.check(frame.shape[1], role)
    columns = [_describe(column, role, weights) for _, column in frame.items()]
    values = _encode(columns, frame, role)
    needed = prior.shape[1] + values.shape[1] + limits.SPARE_ROWS
    if len(frame) < needed:
        raise InputError(
            f"{len(frame):,} rows are too few: {needed:,} are needed, {limits.SPARE_ROWS} more "
            "than the columns of instruments and controls, counting one per category level."
        )
    center, scale, varies = standardize(values, weights)
    keep, mixing = full_rank(values, weights, prior)

    names = np.array([name for column in columns for name in column.encoded_names], dtype=object)
    owner = np.repeat(np.arange(len(columns)), [len(column.encoded_names) for column in columns])
    used = np.unique(owner[keep])
    constant = [column.name for column in columns if not column.encoded_names]
    dropped = {
        "constant": [*constant, *names[~varies]],
        "duplicated by or collinear with other instruments or controls": names[varies & ~keep],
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
    return schema.conditioned(values if keep.all() else values[:, keep]), schema, notes


def _encode(columns: Sequence[Covariate], frame: pd.DataFrame, role: str) -> np.ndarray:
    widths = [len(column.encoded_names) for column in columns]
    limits.ENCODED_COLUMNS.check(sum(widths), role)
    limits.ENCODED_CELLS.check(sum(widths) * len(frame), role)
    values = np.empty((len(frame), sum(widths)))
    for column, end, width in zip(columns, np.cumsum(widths), widths, strict=True):
        values[:, end - width : end] = column.encode(frame[column.name], role)
    return values


def _describe(column: pd.Series, role: str, weights: np.ndarray) -> Covariate:
    name = str(column.name)
    if not is_category(column):
        values = _amounts(column, role)
        low, high = float(values.min()), float(values.max())
        binary = bool(((values == low) | (values == high)).all())
        mean = float(np.average(values, weights=weights))
        return Covariate(name, None, low, high, mean, binary, dated=dates.holds_dates(column))
    codes, levels = category_codes(column)
    limits.LEVELS.check(len(levels), f"Column {name!r} of {role}")
    commonest = float(np.bincount(codes, weights).argmax())
    spelled = column.astype("category").cat.categories.inferred_type == "string"
    return Covariate(name, levels, 0.0, 0.0, commonest, False, spelled=spelled)


def _amounts(column: pd.Series, role: str) -> np.ndarray:
    values = dates.as_days(column) if dates.holds_dates(column) else frames.as_numbers(column, role)
    frames.check_magnitude(values, f"Column {column.name!r} of {role}")
    return values


def category_codes(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Codes, and the levels that occur: in a categorical's own order, otherwise sorted."""
    ordered = isinstance(column.dtype, pd.CategoricalDtype)
    codes, found = pd.factorize(column, sort=ordered)
    merged, levels = pd.factorize(pd.Index([level_name(x) for x in found]), sort=not ordered)
    return merged[codes], tuple(levels)


def _meaning(name: str, by_value: bool) -> str:
    """What a level has in common with its spellings in other formats: 1.0 and 01, TRUE and True."""
    name = unicodedata.normalize("NFC", name).strip().removesuffix(" 00:00:00")
    if re.fullmatch(r"-?\d{1,15}(\.0+)?" + r"|-?\d+[.,]\d+" * by_value, name):
        return level_name(float(name.replace(",", ".")))
    return name.lower() if name.lower() in ("true", "false") else name
