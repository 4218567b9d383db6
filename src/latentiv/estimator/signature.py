"""Which features make up the causal factor."""

import pandas as pd

from latentiv.estimator.fitted import Fitted


def signature(fitted: Fitted, level: float) -> pd.DataFrame:
    """A row for each feature of a table, or for each channel, row and column of an image."""
    found, features = fitted.found.signature, fitted.schema.features
    if features.names:
        index = pd.Index(features.names, name="feature")
    else:
        sides = [range(size) for size in features.shape]
        index = pd.MultiIndex.from_product(sides, names=["channel", "row", "column"])
    lower, upper = found.interval(level)
    columns = {"estimate": found.value, "lower": lower, "upper": upper, "q_value": found.q_value()}
    return pd.DataFrame(columns, index)
