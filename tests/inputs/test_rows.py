"""Awkward rows: gaps, labels in another order, clusters, weights, and batches of any size."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentiv import InputError, InputWarning, LatentIV
from latentiv.inputs import prepare

ROLES = ["X", "y", "instruments", "controls", "clusters", "sample_weight"]


def every_role(study):
    rng, index = np.random.default_rng(2), study.y.index
    return {
        "X": study.X,
        "y": study.y.to_frame(),
        "instruments": study.A,
        "controls": pd.DataFrame({"age": rng.normal(size=400)}, index),
        "clusters": pd.DataFrame({"plot": np.arange(400.0) // 5}, index),
        "sample_weight": pd.DataFrame({"share": rng.uniform(1, 2, 400)}, index),
    }


def with_gaps(frame, rows, gap=np.nan):
    frame = frame.astype("Float64" if gap is pd.NA else float)
    frame.iloc[rows, 0] = gap
    return frame


@pytest.mark.parametrize("gap", [np.nan, np.inf, pd.NA], ids=str)
@pytest.mark.parametrize("role", ROLES)
def test_gaps_are_refused_with_column_count_and_setting(study, role, gap):
    inputs = every_role(study)
    inputs[role] = with_gaps(inputs[role], [3, 5, 8], gap)
    with pytest.raises(InputError, match=f"3 in column '{inputs[role].columns[0]}'.*missing="):
        LatentIV().fit(**inputs)


def test_a_gap_in_a_category_is_not_a_level(study):
    A = study.A.assign(site=["east", "west", None, "east"] * 100)
    with pytest.raises(InputError, match="100 in column 'site'"):
        study.but(A=A).fit(LatentIV())


def test_masked_cells_of_a_masked_array_are_gaps(study):
    X = np.ma.masked_greater(study.X.to_numpy(), 5)
    with pytest.raises(InputError, match="missing values"):
        study.but(X=X).fit(LatentIV())


def test_drop_applies_one_mask_to_every_input(linear, study):
    inputs = every_role(study)
    gappy = {role: with_gaps(inputs[role], [0, row + 1]) for row, role in enumerate(ROLES)}
    with pytest.warns(InputWarning, match="Dropped 7 of 400 rows"):
        model = linear(missing="drop").fit(**gappy)
    by_hand = linear().fit(**{role: frame.iloc[7:] for role, frame in inputs.items()})
    assert_allclose(model.predict_do_interval(study.A), by_hand.predict_do_interval(study.A))
    assert (model.schema_.rows, model.schema_.dropped_rows) == (393, 7)
    with pytest.raises(InputError, match="2 in column 'ph'"):
        model.predict(gappy["X"])


def test_mask_keeps_rows_whose_gaps_are_in_the_features(make, draw):
    study = draw(1_000)
    X = study.X.mask(np.random.default_rng(0).random(study.X.shape) < 0.03)
    X.iloc[1, 1] = np.inf
    before = X.copy()
    with pytest.warns(InputWarning, match="Dropped 1 of 1,000 rows"):
        model = study.but(X=X, y=with_gaps(study.y.to_frame(), [0])).fit(make(missing="mask"))
    assert model.schema_.rows == 999
    assert np.corrcoef(model.predict(X), study.z @ [2, -1])[0, 1] > 0.95
    assert np.std(model.predict_do(study.A) - study.A @ [2, -1, 0.5]) < 0.2
    pd.testing.assert_frame_equal(X, before)


def test_mask_does_not_fill_in_an_unknown_treatment(study):
    model = LatentIV(encoder="identity", second_stage="linear", missing="mask")
    X = with_gaps(study.X[["ph", "salt"]], slice(100))
    with pytest.raises(InputError, match='missing="drop"'):
        study.but(X=X).fit(model)
    with pytest.warns(InputWarning, match="Dropped 100 of 400"):
        masked = study.but(X=X["ph"]).fit(model).coef_
    assert_allclose(masked, study.but(X=X["ph"]).take(slice(100, None)).fit(model).coef_)


def test_mask_refuses_a_feature_without_values(study):
    with pytest.raises(InputError, match="no values at all in 'void'"):
        study.but(X=study.X.assign(void=np.nan)).fit(LatentIV(missing="mask"))


@pytest.mark.parametrize("role", ROLES[1:])
def test_labels_in_another_order_are_aligned(linear, study, role):
    inputs = every_role(study)
    shuffled = inputs | {role: inputs[role].sample(frac=1, random_state=0)}
    found, expected = (linear().fit(**given) for given in (shuffled, inputs))
    assert_allclose(found.predict_interval(study.X), expected.predict_interval(study.X))


def test_labels_that_cannot_be_matched_are_refused(linear, study):
    with pytest.raises(InputError, match="row labels of y differ from those of X"):
        study.but(y=study.y.reset_index(drop=True)).fit(linear())
    with pytest.raises(InputError, match="row labels of instruments differ from those of y"):
        study.but(X=study.X.to_numpy(), y=study.y[::-1]).fit(linear())


def test_new_rows_in_another_order_are_aligned(study, fitted):
    aligned = fitted.predict_do(study.A, study.X)
    assert_allclose(fitted.predict_do(study.A, study.X[::-1]), aligned)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.but(y=s.y.to_numpy()[:-1]), "X has 400 rows but y has 399"),
        (lambda s: s.but(y=np.ones((400, 101))), "the limit is 100"),
        (lambda s: s.but(y=s.y * 0), "constant"),
        (lambda s: s.but(A=np.ones((400, 2, 2))), "one or two dimensions"),
        (lambda s: s.but(A=None), "instruments=A"),
        (lambda s: s.but(A="dose"), "table of values, not 'dose'"),
        (lambda s: s.but(X=[[1, 2], [3]]), "different lengths"),
        (lambda s: s.take(slice(19)), "needs 20 rows"),
        (lambda s: s.take(slice(0)), "needs 20 rows"),
        (lambda s: s.but(A=s.A.assign(name=s.A.index)), "rows are too few"),
    ],
)
def test_bad_shapes_are_refused(study, change, message):
    with pytest.raises(InputError, match=message):
        change(study).fit(LatentIV())


def test_repeated_rows_do_not_shrink_clustered_intervals(make, study):
    def width(model):
        lower, upper = model.predict_do_interval(study.A)
        return np.median(upper - lower)

    rows = np.repeat(np.arange(400), 10)
    ratio = width(study.take(rows).fit(make(), clusters=rows)) / width(study.fit(make()))
    assert 0.8 < ratio < 1.5  # without the clusters it would be 0.32


def test_a_cluster_never_straddles_a_split(study):
    plots = np.random.default_rng(0).choice(list("abcdefghijkl"), 400)
    sample = prepare(study.X, study.y, study.A, clusters=plots).sample
    folds = pd.Series(sample.folds(4, np.random.default_rng(0)))
    assert folds.nunique() == 4 and (folds.groupby(plots).nunique() == 1).all()


def test_too_few_clusters_are_refused(study):
    with pytest.raises(InputError, match="3 clusters"):
        study.fit(LatentIV(), clusters=np.arange(400) % 3)


@pytest.mark.parametrize(("encoder", "features"), [("identity", 2), ("linear", 5)])
def test_a_weight_of_two_is_a_repeated_row(linear, study, encoder, features):
    study = study.but(X=study.X.iloc[:, :features])
    weights = 1 + (study.y > 0).to_numpy()
    model = linear(encoder=encoder)
    weighted = study.fit(model, sample_weight=weights).predict_do(study.A)
    repeated = study.take(np.repeat(np.arange(400), weights)).fit(model).predict_do(study.A)
    assert_allclose(weighted, repeated, atol=1e-8)
    assert np.abs(weighted - study.fit(model).predict_do(study.A)).max() > 0.01


def test_a_weight_of_zero_is_an_absent_row(make, study):
    spoiled = study.but(y=study.y.where(np.arange(400) >= 50, 1e6), X=with_gaps(study.X, [0]))
    weighted = spoiled.fit(make(), sample_weight=np.arange(400) >= 50)
    absent = study.take(slice(50, None)).fit(make())
    assert_allclose(weighted.predict_interval(study.X), absent.predict_interval(study.X), atol=1e-6)


def test_a_negative_weight_is_refused(study):
    with pytest.raises(InputError, match="negative in 1 row"):
        study.fit(LatentIV(), sample_weight=np.r_[-1, np.ones(399)])


@pytest.mark.parametrize("rows", [60, 257, 513])
def test_any_number_of_rows_fits_and_predicts_regardless_of_batching(make, draw, rows):
    model, new = draw(rows).fit(make()), draw(5_000, seed=1)
    for ask, data in ((model.estimate, new.X), (model.estimate_do, new.A)):
        whole = ask(data)
        assert np.isfinite(whole["estimate"]).all()
        for part in (slice(1), slice(2_047, 2_050), slice(4_999, None)):
            assert_allclose(ask(data[part]), whole[part], atol=1e-8)


def test_no_rows_give_no_predictions(study, fitted):
    assert fitted.estimate(study.X[:0]).shape == (0, 3)
    assert fitted.estimate_do(study.A[:0]).shape == (0, 4)


def test_a_two_level_outcome_is_counted_as_zero_and_one(linear, study):
    with pytest.warns(InputWarning, match="'yes' as 1 and 'no' as 0"):
        words = study.but(y=(study.y > 0).map({True: "yes", False: "no"})).fit(linear())
    flags = study.but(y=study.y > 0).fit(linear())
    assert_allclose(words.predict(study.X), flags.predict(study.X))


def test_predictions_of_a_binary_outcome_are_probabilities(linear, study):
    model = study.but(y=study.y > 0).fit(linear(second_stage="auto"))
    far = model.estimate_do(5 * study.A)[["lower", "estimate", "upper"]].to_numpy()
    assert 0 <= far.min() < 0.1 and 0.9 < far.max() <= 1
    assert (np.diff(far) >= 0).all()
