"""The action whose pessimistic bound, net of its cost, is best."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, FiniteFloat, field_validator

from latentiv.core.sample import Array
from latentiv.errors import InputError
from latentiv.estimator import search
from latentiv.estimator.constraints import unknown_name
from latentiv.estimator.fitted import Fitted
from latentiv.estimator.ranges import read_bounds
from latentiv.estimator.region import Region
from latentiv.inference.estimate import check_level
from latentiv.inputs.covariates import level_name

UNBOUNDED = 1e30  # stands for an infinite bound, which the search cannot compare


class Goal(BaseModel):
    """The arguments of `best_action` as plain values: `model.best_action(**dict(goal))`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    bounds: dict[str, Any] | list[Any] | None = None
    constraints: tuple[str, ...] = ()
    cost: dict[str, FiniteFloat | dict[Any, FiniteFloat]] | None = None
    maximize: bool = True
    controls: dict[str, Any] | None = None

    @field_validator("constraints", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return _listed(value)

    @field_validator("controls")
    @classmethod
    def _none_if_empty(cls, value: Any) -> Any:
        return value or None


class _Fields(NamedTuple):
    action: pd.Series | np.ndarray
    estimate: float
    lower: float
    upper: float
    distance: float


class BestAction(_Fields):
    """The action, its mean outcome with that mean's interval, and its distance from the data.

    It unpacks as those five. `cost` is the action's, which the outcome does not include.
    """

    cost = 0.0

    def costing(self, cost: float) -> Self:
        priced = self._replace()
        priced.cost = cost
        return priced

    def __repr__(self) -> str:
        fields = super().__repr__()
        return f"{fields[:-1]}, cost={self.cost!r})" if self.cost else fields


def find_best_action(
    fitted: Fitted,
    bounds: Any,
    maximize: bool,
    level: float,
    controls: Any,
    constraints: Iterable[str] | str | None = (),
    cost: Mapping[str, Any] | None = None,
) -> BestAction:
    """Maximise the interval's lower end less the cost, or minimise its upper end plus the cost."""
    model, schema, instruments = fitted.model, fitted.schema, fitted.schema.instruments
    c = None if controls is None else schema.read(controls=controls).arrays["controls"]
    if c is not None and len(c) != 1:
        raise InputError(f"best_action takes one row of controls, not {len(c):,}.")
    region = Region(read_bounds(bounds, instruments), _listed(constraints))
    prices = region.weights_of(_prices(cost, region))
    joint_level, dimensions = _simultaneous(level, region)
    # Costs count from one action's, lest a large common part take the digits of the rest.
    base_cost = region.total(prices, region.low)

    def regret(points: Array) -> Array:
        a = instruments.encode(region.actions(points))
        each = None if c is None else np.broadcast_to(c, (len(a), c.shape[1]))
        lower, upper = model.predict_do(a, c=each).interval(joint_level, dimensions)
        loss = schema.outcome.mean - lower if maximize else upper - schema.outcome.mean
        loss = loss + (region.total(prices, points) - base_cost)
        return np.minimum(loss / schema.outcome.spread, UNBOUNDED)

    point = search.least(regret, region)
    best = region.actions(point[None])
    a = instruments.encode(best)
    estimate = model.predict_do(a, c=c)
    lower, upper = estimate.interval(joint_level, dimensions)
    action = instruments.as_given(best).iloc[0].rename(None)
    return BestAction(
        action if instruments.named else action.reindex(instruments.given).to_numpy(),
        *(float(v[0]) for v in (estimate.value, lower, upper, schema.support.distance(a))),
    ).costing(float(region.total(prices, point)))


def _listed(constraints: Any) -> tuple[Any, ...]:
    is_several = np.iterable(constraints) and not isinstance(constraints, str | Mapping)
    return tuple(constraints) if is_several else () if constraints is None else (constraints,)


def _prices(cost: Any, region: Region) -> dict[str, float]:
    """The cost of each number's unit and of each level, by its name in a constraint."""
    if not isinstance(cost, Mapping | pd.Series | None):
        raise InputError(f'cost is a dict by instrument, such as {{"dose": 0.2}}; got {cost!r}.')
    prices: dict[str, Any] = {}
    for name, price in () if cost is None else cost.items():
        if isinstance(price, Mapping | pd.Series):
            prices |= {f"{name}[{level_name(level)}]": own for level, own in price.items()}
        else:
            prices[str(name)] = price
    for name, price in prices.items():
        if name not in region.variables:
            raise InputError(f"Cannot use the cost: {unknown_name(name, region.variables)}")
        if not (isinstance(price, Real) and math.isfinite(price)):
            raise InputError(f"The cost of {name!r} must be a finite number; got {price!r}.")
    return {name: float(price) for name, price in prices.items()}


def _simultaneous(level: float, region: Region) -> tuple[float, int]:
    """The level and dimensions of intervals that hold at once for every action on offer.

    The best of many actions is also the luckiest. So the levels of categories get Bonferroni's
    correction, and the numbers that may vary get Scheffé's, less one for each equality among them.
    """
    check_level(level)
    equalities = region.normals[region.is_equality]
    numbers = len(region.free) - int(np.linalg.matrix_rank(equalities))
    *smaller, largest = sorted(region.counts)
    return 1 - (1 - level) / largest, 1 + numbers + sum(count - 1 for count in smaller)
