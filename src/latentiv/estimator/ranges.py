"""What each instrument may be, from the bounds that a user gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from latentiv.core.sample import Array
from latentiv.errors import InputError
from latentiv.estimator.options import require_choice
from latentiv.inputs.covariates import Covariate, CovariateSchema, level_name
from latentiv.inputs.frames import quoted


@dataclass(frozen=True)
class Range:
    """A number from `low` to `high`, or else one of `choices`, whose positions those span."""

    column: Covariate
    low: float
    high: float
    choices: tuple[Any, ...] = ()

    @classmethod
    def among(cls, column: Covariate, choices: tuple[Any, ...]) -> Range:
        return cls(column, 0, len(choices) - 1, choices)

    @property
    def is_free(self) -> bool:
        return self.low < self.high and not self.choices

    def at(self, share: Array) -> Array:
        """The number, or the choice's position, that lies this share of the way along."""
        if self.choices:
            return np.minimum(np.floor(share * len(self.choices)), self.high)
        return np.clip(self.low + share * (self.high - self.low), self.low, self.high)

    def values(self, positions: Array) -> Array:
        return np.array(self.choices)[positions.astype(int)] if self.choices else positions

    def variables(self) -> dict[str, tuple[int | slice, Any]]:
        """The names that constraints and costs may use: where among the choices, and how much.

        A level is 1 if it is chosen. One that the bounds rule out is 0.
        """
        column = self.column
        if column.levels is None:
            return {column.name: (slice(None), self.choices or 1.0)}
        places = {level: (position, 1.0) for position, level in enumerate(self.choices)}
        own = {name: name for name in column.indicators}
        own |= {f"{column.name}[{level}]": level for level in column.levels}
        return {name: places.get(level, (0, 0.0)) for name, level in own.items()}


def read_bounds(bounds: Any, instruments: CovariateSchema) -> list[Range]:
    """An instrument without a bound keeps to the values it took in training."""
    by_name = _by_name(bounds, instruments)
    return [
        _number(column, by_name) if column.levels is None else _category(column, by_name)
        for column in instruments.columns
    ]


def _by_name(bounds: Any, instruments: CovariateSchema) -> dict[str, Any]:
    if bounds is None:
        return {}
    if isinstance(bounds, Mapping):
        known = dict.fromkeys([*instruments.given, *(c.name for c in instruments.columns)])
        for name in bounds:
            require_choice(str(name), known, "instrument")
        return {str(name): bound for name, bound in bounds.items()}
    each = list(bounds) if np.iterable(bounds) else []
    if len(each) == 2 and all(np.ndim(bound) == 0 for bound in each):
        each = [each] * len(instruments.given)
    if len(each) != len(instruments.given):
        raise InputError(
            f"bounds needs one (low, high) pair for each of the {len(instruments.given)} "
            "instruments, one pair for all of them, or a dict of pairs by name."
        )
    return dict(zip(instruments.given, each, strict=True))


def _number(column: Covariate, bounds: Mapping[str, Any]) -> Range:
    low, high = _pair(column.name, bounds.get(column.name, (column.low, column.high)))
    is_switch = column.binary and low <= column.low and column.high <= high
    return Range.among(column, (column.low, column.high)) if is_switch else Range(column, low, high)


def _category(column: Covariate, bounds: Mapping[str, Any]) -> Range:
    """The listed levels at which each of the category's indicators is within its own bound."""
    bound, known = bounds.get(column.name, column.levels), dict.fromkeys(column.levels or ())
    levels = dict.fromkeys(map(level_name, np.atleast_1d(np.array(bound, dtype=object))))
    for name in levels or ("",):
        require_choice(name, known, f"level of {column.name!r}:")
    for name in filter(bounds.__contains__, column.indicators):
        low, high = _pair(name, bounds[name])
        if not low <= 1 <= high:
            levels.pop(name, None)
        if not low <= 0 <= high:
            levels = {name: None} if name in levels else {}
    if not levels:
        raise InputError(
            f"The bounds leave no level of {column.name!r}: each of {quoted(column.indicators)} "
            "is 0 or 1, and no two are 1 together."
        )
    return Range.among(column, tuple(levels))


def _pair(name: str, bound: Any) -> tuple[float, float]:
    try:
        low, high = np.broadcast_to(np.asarray(bound, dtype=float), 2)
    except TypeError, ValueError:
        low = high = np.nan
    if not (np.isfinite([low, high]).all() and low <= high):
        raise InputError(
            f"The bound of {name!r} must be a finite (low, high) pair or one fixed value; "
            f"got {bound!r}."
        )
    return float(low), float(high)
