"""The instruments' numbers and levels by name, with what each does to the outcome and latents."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from latentiv.errors import InputError
from latentiv.estimator.findings import MOST_COEFFICIENTS
from latentiv.estimator.fitted import Fitted
from latentiv.inference.actions import Actions
from latentiv.inputs.covariates import Covariate, CovariateSchema


class Named(NamedTuple):
    """For each of the `actions`, its instrument and its level; a number has no level.

    A number's action spans its range, so that its units can neither overflow nor decide a rank.
    `spans` has that many units, and 1 for a level.
    """

    actions: Actions
    instruments: np.ndarray
    levels: np.ndarray
    spans: np.ndarray

    @property
    def labels(self) -> np.ndarray:
        """A level by itself, unless another action has the same name."""
        bare = pd.Series(self.levels).fillna(pd.Series(self.instruments))
        full = pd.Series(self.instruments) + ": " + bare
        is_shared = (bare.duplicated(keep=False) & pd.notna(self.levels)).groupby(self.instruments)
        return np.asarray(bare.mask(is_shared.transform("any"), full), object)


def named_actions(fitted: Fitted) -> Named:
    if (form := fitted.found.reduced_form) is None:
        raise InputError(
            "The columns of instruments and controls, times one more than the latents, exceed "
            f"{MOST_COEFFICIENTS:,}. Give indicators as one categorical column."
        )
    schema = fitted.schema.instruments
    columns = sorted(schema.columns, key=lambda column: column.coded)
    steps = [_steps(schema, column) for column in columns if not column.coded]
    rows = [
        (column.name, level, -1 if level is None else position, span_of(column))
        for position, column in enumerate(columns)
        for level in column.levels or [None]
    ]
    instruments, levels, category, spans = np.array(rows, object).T
    matrix = np.vstack(steps) if steps else np.zeros((0, 0))
    actions = Actions(form.mapped(matrix), category.astype(int))
    return Named(actions, instruments, levels, spans.astype(float))


def span_of(column: Covariate) -> float:
    return 1.0 if column.levels else column.high - column.low


def encoded_at(schema: CovariateSchema, column: Covariate) -> np.ndarray:
    """The encoded columns at each level, or at both ends of a number's range."""
    values = column.levels or (column.low, column.high)
    rows = schema.typical(len(values))
    rows[column.name] = values
    return schema.encode(rows)[:, : len(schema.center)]


def _steps(schema: CovariateSchema, column: Covariate) -> np.ndarray:
    encoded = encoded_at(schema, column)
    return np.diff(encoded, axis=0) if column.levels is None else encoded - encoded.mean(0)
