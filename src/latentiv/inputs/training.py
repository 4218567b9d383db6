"""Checking and encoding the inputs of a fit, before any training."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np
import pandas as pd

from latentiv.core import limits
from latentiv.core.matrix import Matrix
from latentiv.core.sample import Sample
from latentiv.core.support import ActionSupport
from latentiv.errors import InputError, NotIdentifiedError
from latentiv.inputs import annotated, frames, rows
from latentiv.inputs.clusters import (
    cluster_codes,
    refuse_lone_cluster,
    with_small_levels_as_clusters,
)
from latentiv.inputs.covariates import (
    PREFIXES,
    Encoded,
    category_codes,
    is_category,
    learn_covariates,
)
from latentiv.inputs.features import FeatureSchema, read_features
from latentiv.inputs.outliers import refuse_outliers
from latentiv.inputs.rank import standardize
from latentiv.inputs.schema import OutcomeSchema, Schema
from latentiv.records import record

Missing = Literal["raise", "drop", "mask"]

# Rows are often clustered by the very batch or judge that is a control or an instrument.
COMPATIBLE_ROLES = ({"clusters", "controls"}, {"clusters", "instruments"})
_HEAD_ROWS, _MOST_ALIKE = 1_000, 16  # bound the search for a copy of the outcome


class InputWarning(UserWarning):
    """Rows or columns were dropped or recoded."""


@record("prepared")
class Prepared:
    sample: Sample
    schema: Schema


def prepare(
    X: Any,
    y: Any,
    instruments: Any,
    controls: Any = None,
    clusters: Any = None,
    sample_weight: Any = None,
    missing: Missing = "raise",
    layer: str | None = None,
    like: Schema | None = None,
) -> Prepared:
    """The sample that the stages fit, and the schema that reads new rows, for any method.

    `like` is an earlier fit's schema. Indicators that it holds apart, as in 0.1.0, stay apart.
    """
    if y is None:
        raise InputError("LatentIV requires y to be passed, but the target y is None.")
    if instruments is None:
        raise InputError("The instruments are needed: call fit(X, y, instruments=A).")
    given = {"X": X, "y": y, "instruments": instruments, "controls": controls}
    given |= {"clusters": clusters, "sample_weight": sample_weight}
    if annotated.is_anndata(X):
        given = {role: annotated.from_obs(X, data, role) for role, data in given.items()}
    given = {role: _labelled(data, role) for role, data in given.items() if data is not None}
    x, features = read_features(given["X"], layer)
    tables = _aligned_tables(given, len(x))
    _refuse_shared_columns(given, tables)

    keep, dropped_rows, x = _usable_rows(x, features, tables, missing)
    notes = []
    if dropped_rows:
        notes.append(f"Dropped {dropped_rows:,} of {len(keep):,} rows for missing values.")
    if not keep.all():
        x, tables = x[keep], {role: table[keep] for role, table in tables.items()}
    if len(x) < limits.FEWEST_ROWS:
        raise InputError(
            " ".join([f"Only {len(x)} sample(s): a fit needs {limits.FEWEST_ROWS} rows.", *notes])
        )

    weights = _weights(tables["sample_weight"]) if "sample_weight" in tables else np.ones(len(x))
    each = (_outcome(column, weights) for _, column in tables["y"].items())
    outcomes, outcome_schemas, outcome_notes = zip(*each, strict=True)
    for outcome in outcomes:
        _refuse_outcome_among_features(x, outcome, features)
    ways = cluster_codes(tables["clusters"]) if "clusters" in tables else []

    encoded: dict[str, Encoded] = {}
    for role in ("controls", "instruments"):  # an instrument must add something to the controls
        table = tables.get(role, pd.DataFrame(index=range(len(x))))
        named = bool(frames.given_names(given.get(role)))
        earlier = encoded.get("controls"), getattr(like, role, None)
        encoded[role] = learn_covariates(table, role, named, weights, *earlier)
        for column in encoded[role].schema.columns:
            if column.levels is None and not column.binary:
                values = column.encode(table, role)[:, 0]
                refuse_outliers(values, column.name, role, table.index)
        notes += encoded[role].notes
    a, c = encoded["instruments"], encoded["controls"]
    if not a.schema.columns:
        raise NotIdentifiedError(" ".join(["No instrument is left to move the features.", *notes]))

    sample = Sample(x, outcomes[0], a.values, c.values, weights, *ways)  # type: ignore[arg-type]
    sample = replace(sample, a_levels=a.levels, c_levels=c.levels)
    if len(outcomes) > 1:
        sample = replace(sample, outcomes=np.column_stack(outcomes))
    if not ways:
        sample = with_small_levels_as_clusters(sample)
    elif a.levels is None:
        refuse_lone_cluster(sample, tables["clusters"])

    schema = Schema(
        features=features,
        instruments=a.schema,
        controls=c.schema,
        outcome=outcome_schemas[0],
        further_outcomes=outcome_schemas[1:],
        support=ActionSupport.of(a.values, weights),
        masks_missing=missing == "mask",
        rows=len(x),
        dropped_rows=dropped_rows,
        clusters=int(ways[0].max()) + 1 if ways else None,
        crossed_clusters=int(ways[1].max()) + 1 if ways[1:] else None,
        clusters_assumed=sample.clusters_assumed,
        weighted="sample_weight" in tables,
        notes=(*notes, *chain(*outcome_notes)),
    )
    for note in schema.notes:
        warnings.warn(note, InputWarning, stacklevel=4)  # the line that called `fit`
    return Prepared(sample, schema)


def _labelled(data: Any, role: str) -> Any:
    table = frames.labelled(data, role)
    return data if table is None else table


def _refuse_shared_columns(given: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]) -> None:
    """The values must agree too, since arithmetic on a Series keeps its name."""

    def cells(role: str, name: str) -> pd.Index:
        table = frames.as_frame(given["X"], "X", "x") if role == "X" else tables[role]
        return pd.Index(table[name] if table.shape[1] > 1 else table.iloc[:, 0], dtype=object)

    roles: dict[str, list[str]] = {}
    for role, data in given.items():
        for name in dict.fromkeys(frames.given_names(data)):
            for other in roles.setdefault(name, []):
                if {other, role} in COMPATIBLE_ROLES:
                    continue
                if cells(other, name).equals(cells(role, name)):
                    raise InputError(
                        f"Column {name!r} is in both {other} and {role}, and a column can have "
                        "one role only. Take it out of one of them, or narrow the pattern that "
                        "matches it."
                    )
            roles[name].append(role)


def _aligned_tables(given: Mapping[str, Any], count: int) -> dict[str, pd.DataFrame]:
    """Every input but X as a table in X's row order. Unlabelled inputs go by position."""
    tables = {role: _as_table(data, role) for role, data in given.items() if role != "X"}
    rows.require_equal_lengths({"X": count} | {role: len(tables[role]) for role in tables})
    indexed = [role for role, data in given.items() if frames.row_labels(data) is not None]
    for role in indexed[1:]:
        labels, reference = (frames.row_labels(given[each]) for each in (role, indexed[0]))
        assert labels is not None and reference is not None
        if labels.equals(reference):
            continue
        # If X has no labels, there is no telling which of two orders it follows.
        order = rows.reordering(labels, reference) if indexed[0] == "X" else None
        if order is None:
            raise InputError(
                f"The row labels of {role} differ from those of {indexed[0]}, so the rows cannot "
                "be matched. Give both the same index, or pass .to_numpy() to match by position."
            )
        tables[role] = tables[role].iloc[order]
    return tables


def _as_table(data: Any, role: str) -> pd.DataFrame:
    table = frames.as_frame(data, role, PREFIXES.get(role, role))
    if role == "y" and table.shape[1] > 1:
        limits.OUTCOMES.check(table.shape[1], role)
    elif role in ("y", "sample_weight"):
        return frames.as_column(data, role).to_frame()
    return table


def _usable_rows(
    x: np.ndarray, features: FeatureSchema, tables: Mapping[str, pd.DataFrame], missing: str
) -> tuple[np.ndarray, int, np.ndarray]:
    """Which rows to keep, how many are lost to missing values, and X with NaN where masked."""
    present = np.ones(len(x), dtype=bool)
    if "sample_weight" in tables:
        weights = frames.as_numbers(tables["sample_weight"].iloc[:, 0], "sample_weight")
        if (weights < 0).any():
            raise InputError(f"sample_weight is negative in {(weights < 0).sum():,} row(s).")
        if len(weights) and not weights.any():
            raise InputError("Every sample_weight is zero.")
        present = weights != 0
    found = {"X": rows.missing_in_features(x, features)}
    found |= {role: rows.missing_in_table(table) for role, table in tables.items()}
    if missing == "mask" and found["X"].counts:
        x = rows.infinity_as_nan(x)
        blank = [name for name, count in found["X"].counts.items() if count == len(x)]
        if blank and x.ndim == 2:
            raise InputError(f"X has no values at all in {frames.quoted(blank)}. Leave it out.")
        # A row without any feature hides what the instruments did, and would inflate the effect.
        found["X"] = rows.MissingValues(found["X"].blank_rows, {})
    lost = present & np.logical_or.reduce([values.rows for values in found.values()])
    if missing == "raise" and lost.any():
        rows.refuse_missing(
            found,
            'Set missing="drop" to leave out those rows, or missing="mask" to keep the rows whose '
            "missing values are in the features.",
        )
    return present & ~lost, int(lost.sum()), x


def _weights(table: pd.DataFrame) -> np.ndarray:
    weights = frames.as_numbers(table.iloc[:, 0], "sample_weight")
    frames.check_magnitude(weights, "sample_weight")
    return weights


def _outcome(column: pd.Series, weights: np.ndarray) -> tuple[np.ndarray, OutcomeSchema, list[str]]:
    name, notes = str(column.name), []
    if is_category(column) and column.nunique() == 2 and not _spells_numbers(column):
        codes, levels = category_codes(column)
        values = codes.astype(float)
        notes.append(f"The outcome {name!r} counts {levels[-1]!r} as 1 and {levels[0]!r} as 0.")
    else:
        values = frames.as_numbers(column, "y")
        frames.check_magnitude(values, f"The outcome {name!r}")
        limits.check_range(np.ptp(values), f"The outcome {name!r}")
    mean, spread, varies = standardize(values[:, None].copy(), weights)
    if not varies[0]:
        raise InputError(f"The outcome {name!r} is constant, so there is no effect to estimate.")
    return values, OutcomeSchema(name, float(mean[0]), float(spread[0])), notes


def _spells_numbers(column: pd.Series) -> bool:
    return bool(pd.to_numeric(pd.Series(list(column.unique())), errors="coerce").notna().all())


def _refuse_outcome_among_features(x: np.ndarray, y: np.ndarray, features: FeatureSchema) -> None:
    """Arrays have no names to compare, and a copy may go by another one."""
    if not features.names:
        return
    # The largest outcomes, since sparse columns would all equal a few zeros.
    head, matrix = np.sort(np.argsort(np.abs(y[:_HEAD_ROWS]))[-limits.FEWEST_ROWS :]), Matrix.of(x)
    alike = np.flatnonzero((matrix[head].dense() == y[head, None]).all(axis=0))[:_MOST_ALIKE]
    for position, column in zip(
        alike, matrix.columns(alike).dense().T if len(alike) else (), strict=True
    ):
        if np.array_equal(column, y):
            raise InputError(
                f"Column {features.names[position]!r} of X equals the outcome. Take it out of X."
            )
