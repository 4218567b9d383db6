"""Several outcomes on one encoder: what guides it, and their answers side by side."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from latentiv.core.layers import Scaler
from latentiv.core.sample import Sample
from latentiv.estimator.fitted import Fitted
from latentiv.linalg import gram

_CLIP = 6  # standard deviations, so that an outlier makes no component


def for_encoder(sample: Sample) -> Sample:
    """With the outcomes' first principal component, which does not depend on their order."""
    if sample.outcomes is None:
        return sample
    scaled = Scaler.fit(sample.outcomes)(sample.outcomes).clip(-_CLIP, _CLIP)
    y = scaled @ np.linalg.eigh(gram(scaled, scaled, sample.weights)).eigenvectors[:, -1]
    return replace(sample, y=y if (y**3).sum() > 0 else -y, kind=None, outcomes=None)


def in_columns(fitted: Fitted, ask: Callable[[Fitted], Any]) -> Any:
    """Values, bounds or a table for each row: of the one outcome, or with columns for each."""
    answers = {name: ask(each) for name, each in fitted.by_outcome.items()}
    return _joined(answers) if fitted.others else answers.popitem()[1]


def in_rows(fitted: Fitted, ask: Callable[[Fitted], pd.DataFrame]) -> pd.DataFrame:
    """The one outcome's table, or all outcomes' under one more level of the index."""
    tables = {name: ask(each) for name, each in fitted.by_outcome.items()}
    return pd.concat(tables, names=["outcome"]) if fitted.others else tables.popitem()[1]


def _joined(answers: dict[str, Any]) -> Any:
    first = next(iter(answers.values()))
    if isinstance(first, tuple):
        return tuple(_joined({name: both[end] for name, both in answers.items()}) for end in (0, 1))
    if isinstance(first, np.ndarray):
        return np.column_stack(list(answers.values()))
    if isinstance(first, pd.Series):
        return pd.concat(answers, axis="columns")
    shared = first.columns.intersection(["distance"])
    own = (table.drop(columns=shared).add_prefix(f"{name}_") for name, table in answers.items())
    return pd.concat([*own, first[shared]], axis="columns")
