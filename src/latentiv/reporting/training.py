"""The training rows, which a model does not keep, and what they show by themselves."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from latentiv.core.sample import Array, Sample
from latentiv.errors import InputError
from latentiv.inputs import Schema, prepare

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

_ROLES = ("instruments", "controls")
_OTHER_DATA = "These are not the model's training data. Pass the same as to `fit`."
_MOST_DISTINCT = 20  # values that each form a group; more are cut into tenths
_FEWEST_ROWS = 5  # a smaller group's mean is mostly noise, and comes close to disclosing a row


def first_outcome(fitted: LatentIV) -> LatentIV:
    """Figures and pages are of one outcome. `for_outcome` gives the model of any other."""
    first, *others = fitted._parts.by_outcome
    return fitted.for_outcome(first) if others else fitted


def training_sample(fitted: LatentIV, X: Any, y: Any, **fit_inputs: Any) -> Sample:
    """The rows as the stages saw them, from the arguments that were given to `fit`."""
    if "instruments" not in fit_inputs:
        raise InputError("Pass the same data as to `fit`, including instruments=.")
    outcome = fitted.schema_.outcome
    if isinstance(y, pd.DataFrame) and outcome.name in y:
        y = y[outcome.name]
    prepared = prepare(X, y, **fit_inputs, missing=fitted.options_.missing, like=fitted.schema_)
    new, old = prepared.schema, fitted.schema_
    if _columns(new) != _columns(old) or not np.isclose(new.outcome.mean, outcome.mean):
        raise InputError(_OTHER_DATA)
    if _encoding(new) == _encoding(old):
        return prepared.sample
    if fitted._parts.findings is not None:
        raise InputError(_OTHER_DATA)
    # Release 0.1.0 gave a column to every level, even of a large category.
    given = {role: fit_inputs[role] for role in _ROLES if getattr(old, role).columns}
    arrays = old.read(X=X, **given).arrays
    c = arrays.get("controls", prepared.sample.c[:, :0])
    return replace(prepared.sample, a=arrays["instruments"], c=c, a_levels=None, c_levels=None)


def _columns(schema: Schema) -> tuple[object, ...]:
    given = (getattr(schema, role).given for role in _ROLES)
    return schema.features.shape, schema.features.names, *given


def _encoding(schema: Schema) -> list[list[str]]:
    return [getattr(schema, role).encoded_names for role in _ROLES]


def group_means(x: Array, y: Array, weights: Array) -> pd.Series:
    """The mean of `y` at each value of `x`, or if it has many, by the mean of `x` in each tenth."""
    known = ~np.isnan(x)
    x, y, weights = x[known], y[known], weights[known]
    distinct, groups = np.unique(x, return_inverse=True)
    if is_binned := len(distinct) > _MOST_DISTINCT:
        groups = np.searchsorted(np.quantile(x, np.linspace(0.1, 0.9, 9)), x)
    large = np.flatnonzero(np.bincount(groups) >= _FEWEST_ROWS)

    def mean(values: Array) -> Array:
        return np.bincount(groups, weights * values)[large] / np.bincount(groups, weights)[large]

    return pd.Series(mean(y), mean(x) if is_binned else distinct[large])
