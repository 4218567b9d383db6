"""Each action's parts, the sensitivity and the plain regressions, against other tools."""

import io

import numpy as np
import pandas as pd
import pytest
from linearmodels import IV2SLS
from linearmodels.datasets import card
from numpy.testing import assert_allclose

from latentiv import InputError, LatentIV

pytestmark = pytest.mark.filterwarnings("ignore::latentiv.FailedCheckWarning")
CLASSIC = {"encoder": "identity", "second_stage": "linear"}
CONTROLS = ["exper", "expersq", "black", "smsa", "south"]


def trial(seed=0, arms=10, leaks=(0.8, -0.8), rows=4_000, effect=lambda z: z):
    """The last arms leak. Returns the table, and each arm's true parts against the first."""
    rng = np.random.default_rng(seed)
    centres, direct = 1.5 * rng.normal(size=arms), np.append(np.zeros(arms - len(leaks)), leaks)
    arm, v = rng.integers(arms, size=rows), rng.normal(size=rows)
    dose = centres[arm] + v
    y = effect(dose) + direct[arm] + 0.8 * v + 0.5 * rng.normal(size=rows)
    names = np.array([f"arm {number:02}" for number in range(arms)])
    through = effect(centres[:, None] + rng.normal(size=20_000)).mean(1)
    truth = pd.DataFrame({"total": through + direct, "through": through, "direct": direct}, names)
    return pd.DataFrame({"arm": names[arm], "dose": dose, "y": y}), (truth - truth.iloc[0])[1:]


def fit(table, **settings):
    return LatentIV(**settings).fit(table[["dose"]], table["y"], table[["arm"]])


@pytest.fixture(scope="module")
def men():
    return card.load()


@pytest.mark.parametrize("arms", [10, 60])
def test_totals_are_differences_of_means_with_their_errors(arms):
    table, _ = trial(arms=arms)
    found, groups = fit(table).contrasts("arm 03"), table.groupby("arm")["y"]
    means, variances = groups.mean(), groups.sem() ** 2
    assert list(found.index) == list(means.index.drop("arm 03"))
    assert_allclose(found["total"], (means - means["arm 03"]).drop("arm 03"), atol=1e-8)
    margin = 1.97 * np.sqrt(variances + variances["arm 03"]).drop("arm 03")
    assert_allclose(found["total_upper"] - found["total"], margin, rtol=0.04)
    assert_allclose(found["through"] + found["direct"], found["total"])


@pytest.mark.parametrize("arms", [10, 60])
@pytest.mark.parametrize("effect", [lambda z: z, lambda z: 2 * np.tanh(z)], ids=["line", "curve"])
def test_leaky_arms_stand_out_and_bias_no_other(arms, effect):
    table, truth = trial(arms=arms, effect=effect, rows=400 * arms)
    model = fit(table, effort="quick")
    found = model.contrasts()
    assert list(found.index[found["leaky"]]) == list(truth.index[-2:])
    assert_allclose(found["direct"], truth["direct"], atol=0.3)
    assert abs((found["direct"] - truth["direct"]).mean()) < 0.12
    assert truth.index[-1] in model.summary().mediation


def test_indicators_and_a_category_give_one_table():
    table, _ = trial()
    model = LatentIV().fit(table[["dose"]], table["y"], pd.get_dummies(table["arm"]))
    pd.testing.assert_frame_equal(model.contrasts("arm 02"), fit(table).contrasts("arm 02"))


def test_without_spare_instruments_mediation_is_said_to_be_assumed():
    model = fit(trial(arms=2, leaks=(1.0,))[0])
    found = model.contrasts()
    assert found.filter(like="total").notna().all(axis=None)
    assert found.filter(regex="through|direct").isna().all(axis=None)
    assert model.summary().assumes_mediation
    assert "mediation is assumed" in str(found)
    assert "mediation is assumed" in model.summary()


def test_one_spare_instrument_shows_a_leak_but_not_whose():
    found = fit(trial(arms=3, leaks=(2.0,))[0], **CLASSIC).contrasts()
    assert found["direct"].isna().all()
    assert "too few agree" in found.attrs["note"]


def test_numbers_count_per_unit(draw, linear):
    found = draw(4_000).fit(linear()).contrasts()
    assert list(found.index) == ["dose", "heat", "light"]
    assert_allclose(found["through"], [2, -1, 0.5], atol=0.15)
    assert ((found["direct_lower"] < 0) & (found["direct_upper"] > 0)).all()


@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1e20])
def test_an_instruments_units_only_rescale_its_answers(study, unit):
    def answers(instruments):
        model = LatentIV(**CLASSIC).fit(study.z, study.y.to_numpy(), instruments)
        comparison = model.summary().comparison.loc["reduced form"].drop(columns="p_value")
        overturning = model.sensitivity().query("treatment == 'x0'")["overturning_effect"]
        return pd.concat([model.contrasts().drop(columns="leaky"), comparison, overturning], axis=1)

    found = answers(study.A.assign(dose=study.A["dose"] * unit))
    assert_allclose(
        found.mul([unit, 1, 1], axis="index"), answers(study.A), rtol=1e-6, equal_nan=False
    )


def test_a_wrong_reference_is_refused(fitted):
    with pytest.raises(InputError, match="arm 03"):
        fit(trial()[0]).contrasts("arm03")
    with pytest.raises(InputError, match="no instrument is a category"):
        fitted.contrasts("dose")
    with pytest.raises(InputError, match="Fit the model again"):
        LatentIV.from_parts(fitted.options_, fitted.schema_, fitted.model_).contrasts()


@pytest.mark.parametrize("instruments", [["nearc4"], ["nearc4", "nearc2"]], ids="+".join)
def test_taking_off_the_overturning_effect_brings_the_interval_to_zero(men, instruments):
    def refitted(direct):
        y = men["lwage"] - direct * men["nearc4"]
        return LatentIV(**CLASSIC).fit(men["educ"], y, men[instruments], men[CONTROLS])

    model = refitted(0)
    found = model.sensitivity().loc["nearc4"]
    assert found["overturning_effect"] > 0.005
    again = refitted(found["overturning_effect"]).sensitivity().loc["nearc4"]
    assert again["lower"] == pytest.approx(0, abs=0.002 * len(instruments) ** 4)
    if len(instruments) == 1:  # where the curve is the summary's own interval, for every γ
        point = model.sensitivity_curves().iloc[30]
        slope = refitted(point["direct"]).summary().treatments.iloc[0]
        ends = ["estimate", "lower", "upper"]
        assert_allclose(point[ends].astype(float), slope[ends], atol=1e-3)


def test_the_comparison_is_linearmodels(men):
    region = men.filter(like="reg66").idxmax(axis="columns")
    model = LatentIV().fit(men["educ"], men["lwage"], men[["nearc4"]], men[CONTROLS], region)
    y, controls = men["lwage"], men[CONTROLS].assign(one=1.0)
    fits = {
        ("least squares", "educ"): IV2SLS(y, controls.join(men["educ"]), None, None),
        ("2SLS", "educ"): IV2SLS(y, controls, men["educ"], men["nearc4"]),
        ("reduced form", "nearc4"): IV2SLS(y, controls.join(men["nearc4"]), None, None),
    }
    found = model.summary().comparison
    for row, each in fits.items():
        theirs = each.fit(cov_type="clustered", clusters=pd.factorize(region)[0])
        expected = theirs.params[row[1]], theirs.std_errors[row[1]]
        assert_allclose(found.loc[row, ["estimate", "stderr"]], expected, rtol=1e-6)


def test_a_hidden_treatment_has_no_comparison_and_one_factor(fitted):
    assert fitted.summary().comparison.empty
    found = fitted.sensitivity()
    assert set(found["treatment"]) == {"causal factor"}
    assert (found["lower"] > 0).all()


def test_names_stay_text_in_every_export():
    table, _ = trial()
    name = r"=1+1 | \input{x} & 5% <b>_"
    summary = LatentIV().fit(table["dose"].rename(name), table["y"], table[["arm"]]).summary()
    read = pd.read_csv(io.StringIO(summary.to_csv()))
    assert read.loc[0, "term"] == f"'{name}"
    assert read.loc[0, "estimate"] == pytest.approx(summary.treatments["estimate"].iloc[0])
    assert r"| =1+1 \| \\input{x} \& 5% \<b\>\_ |" in summary.to_markdown()
    assert r"\textbackslash{}input\{x\} \& 5\% \textless{}b\textgreater{}\_ &" in summary.to_latex()


@pytest.mark.parametrize("stage", ["naive", "2sls", "plugin_2sls"])
def test_only_the_naive_stage_disowns_its_slopes(study, linear, stage):
    summary = study.fit(linear(second_stage={"name": stage, "epochs": 1})).summary()
    assert ("no allowance for hidden causes" in summary) == (stage == "naive")
    assert ("causal effects" in summary) == (stage != "naive")


@pytest.mark.slow
def test_each_parts_interval_covers():
    covered = []
    for seed in range(60):
        table, truth = trial(seed, rows=2_000)
        found = fit(table, effort="quick").contrasts()
        covered.append([truth[p].between(found[f"{p}_lower"], found[f"{p}_upper"]) for p in truth])
    assert_allclose(np.mean(covered, (0, 2)), 0.95, atol=0.04)


@pytest.mark.slow
def test_the_sensitivity_interval_covers_at_the_true_direct_effect():
    covered = []
    for seed in range(300):
        rng = np.random.default_rng(seed)
        a, v = rng.normal(size=(500, 2)), rng.normal(size=500)
        z = a @ [0.4, 0.3] + v
        y = z + 0.15 * a[:, 0] + v + rng.normal(size=500)
        curve = LatentIV(**CLASSIC).fit(z, y, a).sensitivity_curves().query("instrument == 'a0'")
        lower, upper = (np.interp(0.15, curve["direct"], curve[end]) for end in ("lower", "upper"))
        covered.append(lower <= 1 <= upper)
    assert 0.92 <= np.mean(covered) <= 0.98
