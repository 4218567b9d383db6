"""The answers that come as tables of their own: which features, how robust, and what to do."""

import logging
from collections.abc import Callable

import pandas as pd
from kedro.pipeline import Node, Pipeline

from latentiv.errors import InputError
from latentiv.estimator.best_action import BestAction
from latentiv.estimator.contrasts import reference_levels
from latentiv.estimator.latent_iv import LatentIV
from latentiv.estimator.options import require_choice
from latentiv.estimator.ranges import read_bounds
from latentiv.estimator.region import Region
from latentiv.inputs import Schema
from latentiv.project.parameters import Best, Report
from latentiv.reporting.training import first_outcome

logger = logging.getLogger(__name__)

_SET = "set "  # before an instrument's name, which may be that of another column
_RESULTS = ["estimate", "lower", "upper", "distance"]


def check_questions(schema: Schema, report: Report, best: Best) -> None:
    """It needs only the columns, so it refuses a wrong name before the fit."""
    instruments = schema.instruments
    references = reference_levels(instruments, report.reference)
    # A feature may turn out to be an observed treatment.
    if report.headline is not None and report.headline not in schema.features.names:
        labels = [column.name for column in instruments.columns if not column.levels]
        for column in instruments.columns:
            others = [level for level in column.levels or () if level != references[column.name]]
            labels += [*others, *(f"{column.name}: {level}" for level in others)]
        if report.headline in references.values() and report.headline not in labels:
            raise InputError(
                f"The headline {report.headline!r} is the reference, with which the other levels "
                "are compared. Choose another headline or another reference."
            )
        require_choice(report.headline, labels, "headline")
    if best.is_wanted:
        Region(read_bounds(best.bounds, instruments), best.constraints)


def answered(name: str, question: Callable[[], pd.DataFrame]) -> pd.DataFrame:
    """The answer with its index as columns, or an empty table if this model cannot give it."""
    try:
        return question().reset_index().rename_axis(columns=None)
    except InputError as error:
        logger.warning("No %s: %s", name, error)
        return pd.DataFrame()


def find_signature(model: LatentIV) -> pd.DataFrame:
    """The surest features first, so that a preview shows them."""
    table = answered("signature", model.signature)
    return table.sort_values("q_value", kind="stable", ignore_index=True) if len(table) else table


def measure_sensitivity(model: LatentIV) -> pd.DataFrame:
    return answered("sensitivity", model.sensitivity)


def choose_action(model: LatentIV, best: Best) -> pd.DataFrame:
    if not best.is_wanted:
        return pd.DataFrame()
    found = first_outcome(model).best_action(
        **{name: value for name, value in best if name != "search"}
    )
    action = pd.Series(found.action)
    if not model.schema_.instruments.named:
        action.index = model.schema_.instruments.given
    results = {name: getattr(found, name) for name in (*_RESULTS, "cost")}
    return pd.DataFrame([action.add_prefix(_SET).to_dict() | results])


def chosen_action(table: pd.DataFrame) -> BestAction | None:
    """What `choose_action` made its table from."""
    if table.empty:
        return None
    (row,) = table.to_dict("records")
    action = {name.removeprefix(_SET): row[name] for name in row if name.startswith(_SET)}
    return BestAction(pd.Series(action), *(row[name] for name in _RESULTS)).costing(row["cost"])


def create_pipeline() -> Pipeline:
    return Pipeline(
        [
            Node(
                check_questions,
                ["schema", "params:report", "params:best"],
                None,
                name="check_questions",
            ),
            Node(find_signature, "model", "signature", name="find_signature"),
            Node(measure_sensitivity, "model", "sensitivity", name="measure_sensitivity"),
            Node(choose_action, ["model", "params:best"], "best_action", name="choose_action"),
        ]
    )
