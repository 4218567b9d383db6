"""An observed treatment's effect beside least squares, 2SLS and the reduced form."""

import numpy as np
import pandas as pd

from latentiv.estimator.actions import encoded_at, span_of
from latentiv.estimator.fitted import Fitted
from latentiv.inference.classic import Regression
from latentiv.inference.estimate import Estimate
from latentiv.stages.linear import standard_errors

COLUMNS = ["estimate", "stderr", "p_value", "lower", "upper"]


def comparison(fitted: Fitted, treatments: pd.DataFrame, level: float) -> pd.DataFrame:
    """`treatments` are the fit's own slopes. A hidden treatment has no rows."""
    tables = {"this fit": treatments[COLUMNS]}
    if fitted.findings is None or (classic := fitted.findings.classic) is None:
        return pd.concat(tables, names=["method", "term"])[:0]
    each = pd.DataFrame(np.eye(len(treatments)), treatments.index)
    tables["least squares"] = _table(classic.least_squares, each, level)
    tables["2SLS"] = _table(classic.two_stage, each, level)
    if steps := _steps(fitted):
        changes = pd.DataFrame([change for change, _ in steps.values()], list(steps))
        spans = np.array([span for _, span in steps.values()])
        tables["reduced form"] = _table(classic.reduced_form, changes, level, spans)
    return pd.concat(tables, names=["method", "term"])


def _steps(fitted: Fitted) -> dict[str, tuple[np.ndarray, float]]:
    """Each number's range, and each level of a small category against its first; with its units."""
    schema = fitted.schema.instruments
    steps: dict[str, tuple[np.ndarray, float]] = {}
    for column in (column for column in schema.columns if not column.coded):
        first, *others = encoded_at(schema, column)
        levels = column.levels or ()
        names = [f"{column.name}: {levels[0]} to {level}" for level in levels[1:]] or [column.name]
        steps |= {
            name: (other - first, span_of(column))
            for name, other in zip(names, others, strict=True)
        }
    return steps


def _table(
    regression: Regression,
    combinations: pd.DataFrame,
    level: float,
    spans: np.ndarray | float = 1.0,
) -> pd.DataFrame:
    matrix = combinations.to_numpy()
    stderr = standard_errors(matrix @ regression.covariance @ matrix.T)
    found = Estimate(matrix @ regression.coef / spans, stderr / spans)
    values = found.value, found.stderr, found.p_value(), *found.interval(level)
    return pd.DataFrame(dict(zip(COLUMNS, values, strict=True)), combinations.index)
