"""The search for the action whose pessimistic bound is best."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import differential_evolution
from scipy.stats import qmc

from latentiv.core.sample import Array
from latentiv.errors import InputError
from latentiv.estimator.fitted import Fitted
from latentiv.estimator.options import require_choice
from latentiv.inference.estimate import check_level
from latentiv.inputs.covariates import Covariate, CovariateSchema, level_name

GENERATIONS = 60
_MOST_LISTED = 20_000  # combinations of levels that are all tried, at about a search's cost
UNBOUNDED = 1e30  # stands for an infinite bound, which the search cannot compare


class BestAction(NamedTuple):
    """The action, its mean outcome with that mean's interval, and its distance from the data."""

    action: pd.Series | np.ndarray
    estimate: float
    lower: float
    upper: float
    distance: float


@dataclass(frozen=True)
class _Range:
    """What one instrument may be: a number from `low` to `high`, or one of `choices`."""

    low: float
    high: float
    choices: tuple[Any, ...] = ()

    @property
    def is_free(self) -> bool:
        return self.low < self.high and not self.choices

    def at(self, share: Array) -> Array:
        if self.choices:
            last = len(self.choices) - 1
            return np.array(self.choices)[np.minimum((share * (last + 1)).astype(int), last)]
        return np.clip(self.low + share * (self.high - self.low), self.low, self.high)


def find_best_action(
    fitted: Fitted, bounds: Any, maximize: bool, level: float, controls: Any
) -> BestAction:
    """Maximise the interval's lower end, or minimise its upper end, within `bounds`."""
    model, schema, instruments = fitted.model, fitted.schema, fitted.schema.instruments
    c = None if controls is None else schema.read(controls=controls).arrays["controls"]
    if c is not None and len(c) != 1:
        raise InputError(f"best_action takes one row of controls, not {len(c):,}.")
    by_name = _bounds_by_name(bounds, instruments)
    ranges = {column.name: _range(column, by_name) for column in instruments.columns}

    joint_level, dimensions = _simultaneous(level, ranges.values())

    def actions(shares: Array) -> pd.DataFrame:
        columns = zip(ranges.items(), shares.reshape(len(ranges), -1), strict=True)
        return pd.DataFrame({name: allowed.at(share) for (name, allowed), share in columns})

    def regret(shares: Array) -> Array:
        a = instruments.encode(actions(shares))
        each = None if c is None else np.broadcast_to(c, (len(a), c.shape[1]))
        lower, upper = model.predict_do(a, c=each).interval(joint_level, dimensions)
        loss = schema.outcome.mean - lower if maximize else upper - schema.outcome.mean
        return np.minimum(loss / schema.outcome.spread, UNBOUNDED)

    best = actions(_least(regret, ranges.values()))
    a = instruments.encode(best)
    estimate = model.predict_do(a, c=c)
    lower, upper = estimate.interval(joint_level, dimensions)
    action = instruments.as_given(best).iloc[0].rename(None)
    return BestAction(
        action if instruments.named else action.reindex(instruments.given).to_numpy(),
        *(float(v[0]) for v in (estimate.value, lower, upper, schema.support.distance(a))),
    )


def _least(regret: Callable[[Array], Array], ranges: Collection[_Range]) -> Array:
    """Each instrument's share of its range at the least regret."""
    counts = [len(allowed.choices) or 1 for allowed in ranges]
    if not any(allowed.is_free for allowed in ranges) and math.prod(counts) <= _MOST_LISTED:
        every = (np.indices(counts).reshape(len(counts), -1) + 0.5) / np.c_[counts]
        return np.asarray(every[:, regret(every).argmin()])
    # A Latin hypercube twice as large as a category holds each of its levels.
    size = max(64, 10 * len(ranges), 2 * max(counts))
    search = differential_evolution(
        regret,
        [(0.0, 1.0)] * len(ranges),
        init=qmc.LatinHypercube(len(ranges), seed=0).random(size),
        maxiter=GENERATIONS,
        tol=0,
        atol=1e-3,
        seed=0,
        vectorized=True,
        updating="deferred",
    )
    return np.asarray(search.x)


def _simultaneous(level: float, ranges: Collection[_Range]) -> tuple[float, int]:
    """The level and dimensions of intervals that hold at once for every action on offer.

    The best of many actions is also the luckiest. So the levels of categories get Bonferroni's
    correction, and the numbers that may vary get Scheffé's.
    """
    check_level(level)
    counts = sorted(len(allowed.choices) for allowed in ranges if len(allowed.choices) > 1)
    numbers = sum(allowed.is_free for allowed in ranges)
    *smaller, largest = 1, *counts
    return 1 - (1 - level) / largest, 1 + numbers + sum(count - 1 for count in smaller)


def _bounds_by_name(bounds: Any, instruments: CovariateSchema) -> dict[str, Any]:
    if bounds is None:
        return {}
    if isinstance(bounds, Mapping):
        for name in bounds:
            known = dict.fromkeys([*instruments.given, *(c.name for c in instruments.columns)])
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


def _range(column: Covariate, bounds: Mapping[str, Any]) -> _Range:
    """An instrument without a bound keeps to the values it took in training."""
    bound = bounds.get(column.name, column.levels or (column.low, column.high))
    if column.levels is not None:
        levels = tuple(map(level_name, np.atleast_1d(np.array(bound, dtype=object))))
        for name in levels or ("",):
            require_choice(name, column.levels, f"level of {column.name!r}:")
        return _Range(0.0, 0.0, levels)
    try:
        low, high = np.broadcast_to(np.asarray(bound, dtype=float), 2)
    except TypeError, ValueError:
        low = high = np.nan
    if not (np.isfinite([low, high]).all() and low <= high):
        raise InputError(
            f"The bound of {column.name!r} must be a finite (low, high) pair or one fixed value; "
            f"got {bound!r}."
        )
    is_switch = column.binary and low <= column.low and column.high <= high
    return _Range(low, high, (column.low, column.high) if is_switch else ())
