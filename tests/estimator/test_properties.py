"""Seeded property-based tests: what must not matter, and what may never happen."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from latentiv import InputError, LatentIV, NotIdentifiedError

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=15, phases=[Phase.generate]
)
scales = st.builds(
    lambda sign, power: sign * 10.0**power, st.sampled_from([-1, 1]), st.integers(-9, 9)
)
offsets = st.floats(-1e4, 1e4)  # in units of the column's spread


def answers(model, X, A):
    return np.c_[model.estimate(X), model.estimate_do(A).drop(columns="distance")]


def agree_within_intervals(found, expected):
    """A column's sign or place changes a network's random start, as another seed would."""
    for estimate in (0, 3):
        margin = np.median(expected[:, estimate + 2] - expected[:, estimate])
        assert np.sqrt(np.mean((found - expected)[:, estimate] ** 2)) < margin / 2


@pytest.fixture(
    scope="module", params=["linear", "observed", pytest.param("hidden", marks=pytest.mark.slow)]
)
def estimator(request, linear, draw):
    """Makes a model; the study that it reads, its fit, and a test that two answers agree."""
    make, columns, agree = {
        "linear": (linear, 5, partial(assert_allclose, atol=1e-4)),
        "observed": (LatentIV, 2, partial(assert_allclose, atol=1e-4)),
        "hidden": (partial(LatentIV, effort="quick"), 5, agree_within_intervals),
    }[request.param]
    study = draw()
    study = study.but(X=study.X.iloc[:, :columns])
    return make, study, study.fit(make()), agree


@seeded
@given(st.lists(scales, min_size=9, max_size=9), st.lists(offsets, min_size=9, max_size=9))
def test_units_do_not_matter(estimator, scale, offset):
    (make, study, fitted, agree), unit = estimator, abs(scale[8])
    own = slice(study.X.shape[1])
    X, A = (study.X + offset[own]) * scale[own], (study.A + offset[5:8]) * scale[5:8]
    model = make().fit(X, (study.y + offset[8]) * unit, instruments=A)
    found = answers(model, X, A) / unit - offset[8]
    agree(found, answers(fitted, study.X, study.A))
    assert_allclose(
        model.action_distance(2 * A - A.mean()),
        fitted.action_distance(2 * study.A - study.A.mean()),
        atol=1e-6,
    )


@seeded
@given(
    st.permutations(range(5)),
    st.permutations(range(3)),
    st.lists(st.text(max_size=6), min_size=9, max_size=9, unique=True),
)
def test_column_order_and_names_do_not_matter(estimator, features, instruments, names):
    make, study, fitted, agree = estimator
    features = [position for position in features if position < study.X.shape[1]]
    X = study.X.iloc[:, features].set_axis(names[: len(features)], axis="columns")
    A = study.A.iloc[:, instruments].set_axis(names[5:8], axis="columns")
    model = make().fit(X, study.y.rename(names[8]), instruments=A)
    agree(answers(model, X, A), answers(fitted, study.X, study.A))
    ours, theirs = (m.summary().actions[["estimate", "lower", "upper"]] for m in (model, fitted))
    assert_allclose(ours, theirs.iloc[instruments], atol=1e-2)


def spoil_one(values, cell):
    spoiled = values.astype(object if cell is None or isinstance(cell, str) else float)
    spoiled[len(values) // 2] = cell
    return spoiled


# Each turns a column that carries the signal into one that a real table might hold.
COLUMN_KINDS = {
    "plain": lambda v: v,
    "float32": lambda v: v.astype(np.float32),
    "counts": lambda v: np.round(np.abs(v)).astype(np.uint8),
    "flag": lambda v: v > 0,
    "rare flag": lambda v: v == v.max(),
    "skewed": lambda v: np.exp(3 * v),
    "tiny": lambda v: v * 1e-200,
    "vast": lambda v: v * 1e90,
    "constant": lambda v: np.ones(len(v)),
    "words": lambda v: np.where(v > 0, "high", "low"),
    "nullable": lambda v: pd.array(np.round(v), dtype="Int64"),
    "wild cell": lambda v: spoil_one(v, 1e12),
    "gap": lambda v: spoil_one(v, np.nan),
    "infinity": lambda v: spoil_one(v, -np.inf),
    "none": lambda v: spoil_one(v, None),
    "typo": lambda v: spoil_one(v, "1.2.3"),
    "dates": lambda v: pd.to_datetime(np.round(v), unit="D"),
}
kinds = st.just("plain") | st.sampled_from(list(COLUMN_KINDS))
tables = st.fixed_dictionaries(
    {
        "X": st.lists(kinds, min_size=1, max_size=4),
        "y": st.lists(kinds, min_size=1, max_size=1),
        "instruments": st.lists(kinds, min_size=1, max_size=3),
        "controls": st.lists(kinds, max_size=2),
    }
)


@pytest.mark.filterwarnings("ignore::latentiv.InputWarning")
@pytest.mark.parametrize(
    ("method", "examples"), [("linear", 100), pytest.param("auto", 40, marks=pytest.mark.slow)]
)
def test_any_table_gives_finite_results_or_a_clear_error(method, examples):
    outcomes = []

    @settings(seeded, max_examples=examples)
    @given(tables, st.sampled_from([300, 60, 21]), st.sampled_from(["mask", "drop", "raise"]))
    def fit_or_refuse(table, rows, missing):
        rng = np.random.default_rng(0)
        signal = rng.normal(size=rows)
        inputs = {
            role: pd.DataFrame(
                {
                    f"{role} {j}": COLUMN_KINDS[kind](signal + 0.5 * rng.normal(size=rows))
                    for j, kind in enumerate(columns)
                }
            )
            for role, columns in table.items()
            if columns
        }
        model = LatentIV(encoder=method, second_stage=method, effort="quick", missing=missing)
        try:
            model.fit(**inputs)
        except InputError, NotIdentifiedError:
            outcomes.append("refused")
            return
        head = {role: frame[:5] for role, frame in inputs.items()}
        for found in (
            model.estimate(head["X"], head.get("controls")),
            model.estimate_do(head["instruments"]),
            model.summary().actions,
        ):
            assert np.isfinite(found["estimate"]).all()
            assert (found["lower"] <= found["upper"]).all()
        outcomes.append("fitted")

    fit_or_refuse()
    assert 0.2 < outcomes.count("fitted") / len(outcomes) < 1
