"""Awkward columns: redundant, categorical, misplaced, reordered and badly scaled."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentiv import InputError, InputWarning, LatentIV, NotIdentifiedError


def with_site(study):
    """Adds a category that shifts the first latent, and so the features and the outcome."""
    site = np.random.default_rng(1).choice(["east", "north", "west"], len(study.y))
    shift = pd.Series(site).map({"east": 0.0, "north": 1.0, "west": -2.0}).to_numpy()
    X = study.X + np.outer(shift, [1, 0, 1, -1, 0.5])
    return study.but(X=X, y=study.y + 2 * shift), pd.Series(site, study.y.index, name="site")


@pytest.mark.parametrize("rows", [60, 2_000])
def test_unrelated_instruments_are_refused(make, draw, rows):
    study = draw(rows).but(A=draw(rows, seed=1).A)
    with pytest.raises(NotIdentifiedError):
        study.fit(make())


def test_unrelated_instruments_are_refused_with_more_features_than_rows(make, draw):
    study, rng = draw(150), np.random.default_rng(0)
    wide = study.z @ rng.normal(size=(2, 1_000)) + rng.normal(size=(150, 1_000))
    with pytest.raises(NotIdentifiedError):
        make().fit(wide, study.y, instruments=draw(150, seed=1).A)


def test_latents_moved_along_one_direction_fail_the_relevance_check():
    rng = np.random.default_rng(0)
    a = rng.normal(size=(2_000, 3))
    z = (a @ [1, 1, 1])[:, None] + rng.normal(size=(2_000, 2))
    assert min(np.corrcoef(a.sum(1), z.T)[0, 1:]) > 0.8  # each latent alone is strongly moved
    y = z @ [1, 2] + rng.normal(size=2_000)
    model = LatentIV(encoder="identity", second_stage="linear").fit(z, y, instruments=a)
    assert model.diagnostics_.loc["relevance", "verdict"] == "fail"


@pytest.mark.parametrize(
    "extra",
    [
        lambda A: A["dose"],
        lambda A: 7.0,
        lambda A: "only",
        lambda A: 3 * A["dose"] - A["heat"] + 1e9,
        lambda A: (A["dose"] + A["light"]).astype("float32"),
    ],
    ids=["duplicate", "constant", "one level", "collinear", "collinear in float32"],
)
def test_a_redundant_instrument_is_named_and_dropped(linear, study, fitted, extra):
    with pytest.warns(InputWarning, match="'spare'"):
        model = study.but(A=study.A.assign(spare=extra)).fit(linear())
    assert_allclose(model.predict_do_interval(study.A), fitted.predict_do_interval(study.A))
    assert "'spare'" in model.summary()


def test_a_column_selected_twice_is_dropped(linear, study, fitted):
    twice = study.A[["dose", "heat", "light", "dose"]]
    with pytest.warns(InputWarning, match="dose"):
        model = study.but(A=twice).fit(linear())
    assert_allclose(model.predict_do(twice), fitted.predict_do(study.A))


def test_redundant_controls_are_named_and_dropped(make, study):
    age = pd.DataFrame({"age": np.arange(400) % 37}, study.y.index)
    with pytest.warns(InputWarning) as caught:
        model = study.fit(make(), controls=age.assign(months=12 * age["age"], one=1))
    assert "'months'" in str(caught[1].message) and "'one'" in str(caught[0].message)
    assert_allclose(model.predict_do(study.A), study.fit(make(), controls=age).predict_do(study.A))


def test_an_instrument_that_a_control_explains_is_dropped(linear, study):
    with pytest.warns(InputWarning, match="instruments.*'light'"):
        model = study.fit(linear(), controls=2 * study.A["light"].rename("lux"))
    assert model.schema_.instruments.names == ["dose", "heat"]


def test_only_constant_instruments_identify_nothing(linear, study):
    with pytest.raises(NotIdentifiedError, match="'dose'"):
        study.but(A=study.A[["dose"]] * 0).fit(linear(latent_dim=1))


def test_constant_and_collinear_features_work(make, study):
    X = study.X.assign(blank=3.0, total=study.X.sum(axis=1), again=study.X["ph"])
    model = study.but(X=X).fit(make())
    assert np.std(model.predict(X) - study.z @ [2, -1]) < 0.4


def test_more_features_than_rows_work(make, draw):
    study, fresh = draw(150), draw(150, seed=1)
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(2, 400))
    wide, new = (s.z @ mixing + rng.normal(size=(150, 400)) for s in (study, fresh))
    model = make().fit(wide, study.y, instruments=study.A)
    assert np.corrcoef(model.predict(new), fresh.z @ [2, -1])[0, 1] > 0.95


@pytest.mark.parametrize("third", [lambda X: X["ph"] - X["salt"], lambda X: 1.0])
def test_identity_names_and_refuses_redundant_features(study, third):
    X = study.X[["ph", "salt"]].assign(third=third)
    with pytest.raises(InputError, match=r"constant or collinear: '(third|ph|salt)'"):
        study.but(X=X).fit(LatentIV(encoder="identity", second_stage="linear"))


def test_the_outcome_among_the_features_is_refused(linear, study):
    with pytest.raises(InputError, match="'growth' is in both X and y"):
        study.but(X=study.X.assign(growth=study.y)).fit(linear())
    with pytest.raises(InputError, match="'x5' of X equals the outcome"):
        linear().fit(np.c_[study.X, study.y], study.y.to_numpy(), instruments=study.A)


@pytest.mark.parametrize("role", ["controls", "clusters", "sample_weight"])
def test_a_column_in_two_roles_is_refused(linear, study, role):
    with pytest.raises(InputError, match=f"'ph' is in both X and {role}"):
        study.fit(linear(), **{role: study.X["ph"]})


def test_an_outcome_computed_from_a_feature_may_keep_its_name(linear, study, fitted):
    model = study.but(y=0 * study.X["ph"] + study.y.to_numpy()).fit(linear())
    assert_allclose(model.predict(study.X), fitted.predict(study.X))


def test_a_batch_may_be_both_control_and_cluster(linear, study):
    batch = pd.Series(np.arange(400) % 20, study.y.index, name="batch", dtype="category")
    assert study.fit(linear(), controls=batch, clusters=batch).schema_.clusters == 20


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
@pytest.mark.parametrize("role", ["instruments", "controls"])
def test_categories_fit_like_hand_made_indicators(linear, study, role, dtype):
    study, site = with_site(study)
    answers = []
    for columns in (site.astype(dtype), pd.get_dummies(site, drop_first=True, dtype=float)):
        if role == "controls":
            model = study.fit(linear(), controls=columns)
            answers.append(model.predict_do_interval(study.A, controls=columns))
        else:
            A = study.A.join(columns)
            answers.append(study.but(A=A).fit(linear()).predict_do_interval(A))
    assert_allclose(*answers, atol=1e-8)


@pytest.mark.parametrize("dtype", [bool, "boolean", object])
def test_booleans_fit_like_zeros_and_ones(linear, study, dtype):
    flags, numbers = (study.A.assign(light=(study.A["light"] > 0).astype(t)) for t in (dtype, int))
    by_flag, by_number = (study.but(A=A).fit(linear()) for A in (flags, numbers))
    assert_allclose(by_flag.predict_do(flags), by_number.predict_do(numbers))


def test_predicting_with_some_levels_and_with_an_unseen_one(linear, study):
    study, site = with_site(study)
    A = study.A.join(site)
    model = study.but(A=A).fit(linear())
    west = A[A["site"] == "west"]
    assert_allclose(model.predict_do(west), model.predict_do(A)[west.index])
    with pytest.raises(InputError, match=r"'site'.*'wset'.*Did you mean 'west'"):
        model.predict_do(west.assign(site="wset"))


def test_numbered_levels_match_whatever_their_type(linear, study):
    A = study.A.assign(arm=pd.Categorical(np.arange(400) % 3))
    model = study.but(A=A).fit(linear())
    assert_allclose(model.predict_do(A.astype({"arm": float})), model.predict_do(A))


def test_a_numeric_column_with_one_word_is_not_taken_for_categories(linear, study):
    A = study.A.astype({"dose": object})
    A.loc["row7", "dose"] = "n/a"
    with pytest.raises(InputError, match=r"'dose'.*has 'n/a' in row 'row7'"):
        study.but(A=A).fit(linear())


def test_text_and_dates_among_the_features_are_named(linear, study):
    with pytest.raises(InputError, match=r"'note' of X.*'fine'"):
        study.but(X=study.X.assign(note="fine")).fit(linear())
    with pytest.raises(InputError, match="'day' of X holds dates"):
        study.but(X=study.X.assign(day=pd.Timestamp("2020-01-01"))).fit(linear())


def test_columns_are_matched_by_name_at_prediction(study, fitted):
    everything = study.X.join(study.A).assign(note="spare").iloc[:, ::-1]
    assert_allclose(fitted.predict(everything), fitted.predict(study.X.to_numpy()))
    assert_allclose(fitted.predict_do(everything), fitted.predict_do(study.A.to_numpy()))


def test_columns_scaled_by_a_million_or_offset_by_a_billion(make, study):
    def recode(frame):
        return frame * np.resize([1e6, 1e-6, 1], frame.shape[1]) + np.resize(
            [0, 0, 1e9], frame.shape[1]
        )

    plain = study.fit(make())
    other = study.but(X=recode(study.X), A=recode(study.A), y=study.y * 1e6 + 1e9).fit(make())
    for ask, data in (("estimate", study.X), ("estimate_do", study.A)):
        expected = getattr(plain, ask)(data).iloc[:, :3]
        found = (getattr(other, ask)(recode(data)).iloc[:, :3] - 1e9) / 1e6
        # The offset costs digits, and training a network amplifies that as another seed would.
        share = 1e-3 if plain.encoder == "linear" else 0.15
        width = (expected["upper"] - expected["lower"]).median()
        assert ((found - expected).abs().median() < share * width).all()


def test_a_misspelt_column_gets_the_nearest_name(study, fitted):
    with pytest.raises(InputError, match=r"lacks 'sugar'.*Did you mean 'suger'"):
        fitted.predict(study.X.rename(columns={"sugar": "suger"}))


@pytest.mark.parametrize(
    ("mistake", "hint"),
    [
        (lambda study: LatentIV(latent_dims=2), "latent_dim"),
        (lambda study: LatentIV().set_params(efort="quick"), "effort"),
        (lambda study: LatentIV().fit(study.X, study.y, instrument=study.A), "instruments"),
        (lambda study: LatentIV().predict_interval(study.X, levels=0.9), "level"),
        (lambda study: study.fit(LatentIV(encoder="lineer")), "linear"),
        (lambda study: study.fit(LatentIV(second_stage={"name": "liner"})), "linear"),
        (lambda study: study.fit(LatentIV(encoder={"name": "infonce", "epoch": 1})), "epochs"),
        (lambda study: study.fit(LatentIV(effort="thorogh")), "thorough"),
        (lambda study: study.fit(LatentIV(missing="Drop")), "drop"),
        (lambda study: study.fit(LatentIV(device="cdua")), "cuda"),
    ],
)
def test_a_misspelt_keyword_or_setting_gets_the_nearest_name(study, mistake, hint):
    with pytest.raises(InputError, match=f"Did you mean '{hint}'"):
        mistake(study)


@pytest.mark.parametrize("latent_dim", [0, -1, 1.5, True, None, "two", 6])
def test_an_impossible_latent_dimension_is_refused(linear, study, latent_dim):
    with pytest.raises(InputError, match="latent_dim"):
        study.fit(linear(latent_dim=latent_dim))
