"""Several outcomes of mixed kinds on one encoder."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from latentiv import InputError, LatentIV
from latentiv.encoders.linear import Linear
from latentiv.estimator import steps

NAMES = ["growth", "alive", "colonies"]


@pytest.fixture(scope="module")
def mixed(draw):
    study, rng = draw(1_000), np.random.default_rng(1)
    alive = np.where(rng.random(1_000) < expit(study.z[:, 1]), "yes", "no")
    outcomes = study.y.to_frame().assign(
        alive=alive, colonies=rng.poisson(np.exp(study.z[:, 0] / 2))
    )
    return study.but(y=outcomes)


@pytest.fixture(scope="module")
def joint(mixed):
    with pytest.warns(UserWarning, match="counts 'yes' as 1"):
        return mixed.fit(LatentIV(encoder="linear", effort="quick"))


@pytest.mark.filterwarnings("ignore::latentiv.InputWarning")
@pytest.mark.parametrize("name", NAMES)
def test_each_outcome_gets_the_model_of_a_fit_to_it_alone(mixed, joint, name):
    alone = mixed.but(y=mixed.y[name]).fit(LatentIV(encoder="linear", effort="quick"))
    one = joint.for_outcome(name)
    pd.testing.assert_frame_equal(one.estimate_do(mixed.A), alone.estimate_do(mixed.A))
    pd.testing.assert_frame_equal(one.diagnostics_, alone.diagnostics_)
    pd.testing.assert_frame_equal(joint.contrasts().loc[name], alone.contrasts())
    pd.testing.assert_frame_equal(joint.signature().loc[name], alone.signature())
    pd.testing.assert_series_equal(joint.predict(mixed.X)[name], alone.predict(mixed.X))


def test_answers_have_a_column_or_rows_for_each_outcome(mixed, joint):
    assert joint.outcomes_ == NAMES
    lower, upper = joint.predict_interval(mixed.X.to_numpy())
    assert lower.shape == upper.shape == (1_000, 3)
    assert 0 <= lower[:, 1].min() < upper[:, 1].max() <= 1
    columns = [f"{name}_{end}" for name in NAMES for end in ("estimate", "lower", "upper")]
    assert list(joint.estimate_do(mixed.A)) == [*columns, "distance"]
    summary = joint.summary()
    assert list(summary.actions.index.unique("outcome")) == NAMES
    assert all(f"effects on {name}" in summary for name in NAMES)
    assert "colonies: Change in" in summary.to_markdown()


def test_the_encoder_is_fitted_and_stored_once(mixed, joint, tmp_path, monkeypatch):
    joint.save(tmp_path / "joint")
    loaded = LatentIV.load(tmp_path / "joint")
    pd.testing.assert_frame_equal(loaded.estimate(mixed.X), joint.estimate(mixed.X))
    first, last = (loaded.for_outcome(name).model_.decoder for name in ("growth", "colonies"))
    assert first.coef is last.coef

    fits, fit = [], Linear.fit
    monkeypatch.setattr(Linear, "fit", lambda *given: fits.append(1) or fit(*given))
    both = mixed.but(y=mixed.y[["growth", "colonies"]].to_numpy())
    model = both.fit(LatentIV(encoder="linear", second_stage="linear"))
    assert (fits, model.outcomes_, model.coef_.shape) == ([1], ["y0", "y1"], (2, 2))


def test_the_outcomes_order_does_not_matter_to_the_encoder(mixed):
    from latentiv.inputs import prepare

    orders = ["growth", "colonies"], ["colonies", "growth"]
    one, other = (steps.for_encoder(prepare(mixed.X, mixed.y[o], mixed.A).sample) for o in orders)
    assert one.y == pytest.approx(other.y)


def test_what_needs_one_outcome_says_so(mixed, joint):
    with pytest.raises(InputError, match="for_outcome"):
        joint.best_action()
    with pytest.raises(InputError, match="colonies"):
        joint.for_outcome("colony")
    with pytest.raises(InputError, match="'flat' is constant"):
        mixed.but(y=mixed.y[["growth"]].assign(flat=1)).fit(LatentIV())
