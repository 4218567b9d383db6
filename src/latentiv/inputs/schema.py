"""What a fit learned about the user's columns, and how new rows are read with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from latentiv.core.matrix import Matrix
from latentiv.core.sample import Variable
from latentiv.core.support import ActionSupport
from latentiv.errors import InputError
from latentiv.inputs import frames
from latentiv.inputs import rows as row_tools
from latentiv.inputs.covariates import CovariateSchema
from latentiv.inputs.features import FeatureSchema
from latentiv.records import record


@record("outcome_schema")
class OutcomeSchema:
    name: str
    mean: float
    spread: float


@dataclass(frozen=True)
class NewRows:
    """Encoded inputs of equal length by role, and the labels that results should carry."""

    arrays: dict[str, np.ndarray]
    index: pd.Index | None


@record("schema")
class Schema:
    """`rows` counts those used, `dropped_rows` those left out for missing values.

    `clusters` counts the clusters, and `crossed_clusters` those of a second way. `notes` says in
    sentences what was dropped or recoded.
    """

    features: FeatureSchema
    instruments: CovariateSchema
    controls: CovariateSchema
    outcome: OutcomeSchema
    support: ActionSupport
    masks_missing: bool
    rows: int
    dropped_rows: int
    clusters: int | None
    weighted: bool
    notes: tuple[str, ...]
    crossed_clusters: int | None = None
    clusters_assumed: bool = False
    further_outcomes: tuple[OutcomeSchema, ...] = ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        every = *self.instruments.variables("a"), *self.controls.variables("c")
        return tuple(variable for variable in every if variable.columns)

    @property
    def level_notes(self) -> list[str]:
        """How indicators and the categories of many levels were taken."""
        sentences = {
            "Absorbed as fixed effects: {}.": self.controls,
            "Instruments that enter by their levels' means: {}.": self.instruments,
        }
        grouped = [
            f"No row has two of {frames.quoted(c.indicators)} on, so they are the levels of one "
            f"category, {c.name!r}."
            + ("" if c.levels == c.indicators else f" Rows with none on are {c.levels[0]!r}.")
            for c in (*self.instruments.columns, *self.controls.columns)
            if c.levels and c.indicators
        ]
        return grouped + [
            sentence.format(
                ", ".join(f"{c.name!r} ({len(c.levels or ()):,} levels)" for c in coded)
            )
            for sentence, role in sentences.items()
            if (coded := [column for column in role.columns if column.coded])
        ]

    def read(self, compress: Callable[[Any], np.ndarray] | None = None, **inputs: Any) -> NewRows:
        """Encode new `instruments`, `controls` and features, which go by any other keyword.

        An input of one row is repeated to the others' length. Inputs with the same labels in
        another order are matched by label, and any others by position.
        """
        arrays, labels = {}, {}
        for role, data in inputs.items():
            if role in ("instruments", "controls"):
                arrays[role], labels[role] = self._read_covariates(role, data)
                continue
            x, labels[role] = self._read_features(role, data)
            arrays[role] = compress(x) if compress else x.dense() if isinstance(x, Matrix) else x
        lengths = {role: len(values) for role, values in arrays.items() if len(values) != 1}
        if lengths:
            row_tools.require_equal_lengths(lengths)
        count = next(iter(lengths.values()), 1)
        index = None
        for role, values in arrays.items():
            own = labels[role]
            if len(values) != count:
                arrays[role] = np.broadcast_to(values, (count, *values.shape[1:]))
            elif index is None:
                index = own
            elif own is not None and (order := row_tools.reordering(own, index)) is not None:
                arrays[role] = values[order]
        return NewRows(arrays, index)

    def _read_covariates(self, role: str, data: Any) -> tuple[np.ndarray, pd.Index | None]:
        columns: CovariateSchema = getattr(self, role)
        if not columns.given:
            raise InputError(f"The model was fitted without {role}, so none can be given now.")
        if not columns.columns:  # all were dropped in training
            return np.empty((1, 0)), None
        frame, index = columns.read(data)
        row_tools.refuse_missing(
            {role: row_tools.missing_in_table(frame)},
            "A prediction needs them under any `missing` setting: fill or leave out those rows.",
        )
        return columns.encode(frame), index

    def _read_features(self, role: str, data: Any) -> tuple[Any, pd.Index | None]:
        x, index = self.features.read(data)
        missing = row_tools.missing_in_features(x, self.features)
        if self.masks_missing:
            return (row_tools.infinity_as_nan(x) if missing.counts else x), index
        row_tools.refuse_missing(
            {role: missing},
            'Leave out those rows, or fit with missing="mask" to predict despite them.',
        )
        return x, index
