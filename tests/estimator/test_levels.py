"""Categories of many levels, against pyfixest, indicator columns and simulation."""

import numpy as np
import pandas as pd
import pytest

from latentiv import LatentIV
from latentiv.reporting import write_report
from latentiv.simulation import latent_r2

CLASSIC = {"encoder": "identity", "second_stage": "linear"}
EFFECT = 0.5


def labels(codes):
    return pd.Categorical(codes)


def panel(seed=0, rows=3_000, firms=300, years=50):
    """Firms and years move the instrument, the treatment and the outcome."""
    rng = np.random.default_rng(seed)
    firm, year = rng.integers(firms, size=rows), rng.integers(years, size=rows)
    shared = rng.normal(size=firms)[firm] + rng.normal(size=years)[year]
    v, size = rng.normal(size=(2, rows))
    offer = shared + rng.normal(size=rows)
    dose = offer + shared + size + v
    y = EFFECT * dose + 2 * shared - size + v + rng.normal(size=rows)
    columns = {"firm": labels(firm), "year": labels(year), "weight": rng.uniform(0.5, 2, rows)}
    return pd.DataFrame(columns | {"size": size, "offer": offer, "dose": dose, "y": y})


def cases(seed=0, rows=4_000, judges=200, strictness=0.3):
    """Twenty cases a judge, which leans two-stage least squares towards the confounded slope."""
    rng = np.random.default_rng(seed)
    judge, v = rng.integers(judges, size=rows), rng.normal(size=rows)
    leaning = strictness * rng.normal(size=judges)
    dose = leaning[judge] + v
    y = EFFECT * dose + v + 0.5 * rng.normal(size=rows)
    return pd.DataFrame({"judge": labels(judge), "dose": dose, "y": y}), EFFECT * leaning


@pytest.mark.parametrize("absorbed", [["firm"], ["firm", "year"]], ids="+".join)
@pytest.mark.parametrize("weights", [None, "weight"])
def test_absorbed_controls_give_pyfixests_slope_and_clustered_error(absorbed, weights):
    pyfixest = pytest.importorskip("pyfixest")
    table = panel()
    model = LatentIV(**CLASSIC).fit(
        *(table[["dose"]], table["y"], table[["offer"]], table[["size", *absorbed]]),
        clusters=table["firm"],
        sample_weight=table[weights] if weights else None,
    )
    formula = f"y ~ size | {' + '.join(absorbed)} | dose ~ offer"
    peer = pyfixest.feols(formula, table, {"CRV1": "firm"}, weights=weights)
    assert model.coef_[0] == pytest.approx(peer.coef()["dose"], rel=1e-6)
    assert model.stderr_[0] == pytest.approx(peer.se()["dose"], rel=0.02)
    assert "Absorbed as fixed effects: 'firm' (300 levels)" in model.summary().notes[0]


def test_many_levelled_instruments_give_the_slope_of_their_indicators():
    table, _ = cases()
    model = LatentIV(**CLASSIC).fit(table[["dose"]], table["y"], table[["judge"]])
    fitted = table.groupby("judge", observed=True)["dose"].transform("mean")
    slope = np.cov(fitted, table["y"])[0, 1] / np.cov(fitted, table["dose"])[0, 1]
    assert model.coef_[0] == pytest.approx(slope)


def test_the_summary_says_when_levels_serve_as_clusters():
    table = panel()
    model = LatentIV().fit(table[["dose"]], table["y"], table[["offer"]], table[["firm"]])
    assert "errors: clustered (by the absorbed levels)" in model.summary()


def test_a_panel_predicts_at_a_firm_and_survives_saving_and_the_report(tmp_path):
    table = panel()
    x, controls = table[["dose"]], table[["size", "firm", "year"]]
    LatentIV().fit(x, table["y"], table[["offer"]], controls).save(tmp_path / "model")
    model = LatentIV.load(tmp_path / "model")
    left = table["y"] - model.predict(x, controls, given="controls")
    assert left.std() == pytest.approx(np.sqrt(2 * (1 - 350 / 3_000)), rel=0.06)
    assert left.groupby(table["firm"], observed=True).mean().abs().max() < 1e-6
    given = {"instruments": table[["offer"]], "controls": controls}
    write_report(model, tmp_path / "report.html", x, table["y"], **given)
    assert "fixed effects" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_best_of_many_levels_is_found_by_trying_each():
    table, _ = cases(strictness=2)
    model = LatentIV().fit(table[["dose"]], table["y"], table[["judge"]])
    every = pd.DataFrame({"judge": labels(range(200))})
    lower, _ = model.predict_do_interval(every, level=1 - 0.05 / 200)
    assert model.best_action().action["judge"] == str(lower.idxmax())


def test_a_hidden_treatment_is_freed_of_many_batches(rng):
    batch, a = rng.integers(80, size=4_000), rng.normal(size=(4_000, 2))
    v = rng.normal(size=(4_000, 2))
    z = a + v
    x = z @ rng.normal(size=(2, 12)) + 2 * rng.normal(size=(80, 12))[batch]
    x += 0.1 * rng.normal(size=x.shape)
    y = z @ [2, -1] + v[:, 0] + rng.normal(size=80)[batch] + 0.3 * rng.normal(size=4_000)
    controls = pd.DataFrame({"batch": labels(batch)})
    model = LatentIV(effort="quick").fit(x, y, a, controls)
    assert model.latent_dim_ == 2
    assert latent_r2(np.asarray(model.transform(x, controls)), z) > 0.97
    before, after = model.predict_do([[0, 0], [1, 0]])
    assert after - before == pytest.approx(2, abs=0.15)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentiv.FailedCheckWarning")
@pytest.mark.parametrize("design", ["firms", "firms of three rows", "judges"])
def test_the_default_covers_the_effect_under_many_levels(design):
    estimates, covered = [], []
    for seed in range(150):
        if design == "judges":
            table, given = cases(seed)[0], [["judge"]]
        else:
            table = panel(seed, firms=300 if design == "firms" else 1_000)
            given = [["offer"], ["size", "firm", "year"]]
        model = LatentIV().fit(table[["dose"]], table["y"], *(table[names] for names in given))
        lower, upper = model.effect_interval([[0]], [[1]])
        estimates.append(model.effect([[0]], [[1]])[0])
        covered.append(lower[0] <= EFFECT <= upper[0])
    assert 0.9 <= np.mean(covered) <= 0.995
    assert np.median(estimates) == pytest.approx(EFFECT, abs=0.025)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::latentiv.FailedCheckWarning")
def test_each_levels_own_outcome_is_covered():
    covered = []
    for seed in range(10):
        table, truth = cases(seed)
        model = LatentIV().fit(table[["dose"]], table["y"], table[["judge"]])
        lower, upper = model.predict_do_interval(pd.DataFrame({"judge": labels(range(200))}))
        covered.append((lower <= truth) & (truth <= upper))
    assert 0.92 <= np.mean(covered) <= 0.98
