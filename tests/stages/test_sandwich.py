"""The covariance routine, against closed forms and other libraries."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power
from scipy.stats import t, ttest_ind

from latentiv import InputError, LatentIV
from latentiv.core.sample import Sample
from latentiv.stages.sandwich import least_squares

STAGES = pytest.mark.parametrize("stage", ["linear", "auto"])


def regression(design, y, *clusters, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return least_squares(design, y, Sample(y, y, design[:, :0], design[:, :0], weights, *clusters))


def observed(stage):
    return LatentIV(encoder="identity", second_stage=stage)


def test_many_controls_get_hc2(rng):
    design, weights = np.c_[rng.normal(size=(90, 30)), np.ones(90)], rng.uniform(1, 3, 90)
    y = rng.normal(size=90) * (1 + np.abs(design[:, 0]))
    root = np.sqrt(weights)
    expected = sm.OLS(y * root, design * root[:, None]).fit(cov_type="HC2").cov_params()
    assert_allclose(regression(design, y, weights=weights)[1].matrix, expected, atol=1e-12)


def test_few_clusters_get_cr2_between_pyfixests_cr1_and_cr3(rng):
    site = rng.choice(7, 300, p=np.arange(1, 8) / 28)
    design = np.c_[rng.normal(size=(7, 2))[site] + rng.normal(size=(300, 2)), np.ones(300)]
    y = rng.normal(size=7)[site] + rng.normal(size=300)
    coef, covariance = regression(design, y, site)

    bread, sums = np.linalg.inv(design.T @ design), []
    for own, left in ((design[site == s], (y - design @ coef)[site == s]) for s in range(7)):
        restore = fractional_matrix_power(np.eye(len(own)) - own @ bread @ own.T, -0.5)
        sums.append(bread @ own.T @ restore.real @ left)
    assert_allclose(covariance.matrix, np.transpose(sums) @ np.array(sums), rtol=1e-3)

    table = pd.DataFrame({"y": y, "x": design[:, 0], "w": design[:, 1], "site": site})
    pyfixest = pytest.importorskip("pyfixest")
    plain = pyfixest.ssc(k_adj=False, G_adj=False)
    low, high = (
        pyfixest.feols("y ~ x + w", table, vcov={kind: "site"}, ssc=plain).se()["x"]
        for kind in ("CRV1", "CRV3")
    )
    assert low < np.sqrt(covariance.matrix[0, 0]) < high


def test_unequal_clusters_get_bell_and_mccaffreys_degrees_of_freedom(rng):
    site = np.repeat(np.arange(7), [90, 40, 30, 20, 20, 20, 20])
    design = np.c_[rng.normal(size=7)[site] + 0.3 * rng.normal(size=240), np.ones(240)]
    found = regression(design, rng.normal(size=240), site)[1].variance(np.eye(1, 2))

    influence = np.linalg.pinv(design)
    left = np.eye(240) - design @ influence
    columns = [
        left[:, own]
        @ fractional_matrix_power(left[np.ix_(own, own)], -0.5).real
        @ influence[0, own]
        for own in site == np.c_[:7]
    ]
    sizes = np.linalg.eigvalsh(np.inner(columns, columns))
    assert (found.value / found.doubt) ** 2 == pytest.approx(
        sizes.sum() ** 2 / (sizes @ sizes), 0.15
    )


def test_a_trial_of_few_villages_is_welchs_test_of_their_means(rng):
    village = np.repeat(np.arange(9), 30)
    treated = (village < 3) * 1.0
    z = 5 * treated + rng.normal(size=270)
    y = rng.normal(size=9)[village] + rng.normal(size=270)
    ours = LatentIV().fit(z, y, treated, clusters=village).summary().actions.iloc[0]
    means = np.bincount(village, y) / 30
    assert ours.t == pytest.approx(ttest_ind(means[:3], means[3:], equal_var=False).statistic, 1e-3)
    # The degrees of freedom are Welch's under equal variances.
    freedom = (1 / 3 + 1 / 6) ** 2 / (1 / (3**2 * 2) + 1 / (6**2 * 5))
    assert (ours.upper - ours.estimate) / ours.stderr == pytest.approx(t.ppf(0.975, freedom), 1e-2)


def test_an_arm_of_one_row_is_as_unsure_as_one_row(rng):
    arm = pd.Series(["rare", *rng.choice(["a", "b"], 600)])
    z = (arm == "b") + rng.normal(size=601)
    y = 3 * rng.normal(size=601)
    model = LatentIV().fit(z, y + 4 * (arm == "rare") - y[0] * (arm == "rare"), arm)
    lower, upper = model.predict_do_interval(["rare"])
    assert (upper - lower)[0] / 2 == pytest.approx(1.96 * 3, rel=0.1)
    assert model.best_action().action[0] != "rare"


def test_an_arm_without_events_has_room_for_some(rng):
    arm = np.arange(400) % 2
    y = (rng.random(400) < 0.1) * arm
    _, upper = LatentIV().fit(arm + rng.normal(size=400), y, arm).predict_do_interval([0])
    assert 2.5 / 200 < upper[0] < 15 / 200  # an exact interval reaches 3.7 / 200


@pytest.fixture
def panel(rng):
    firm, year = np.divmod(np.arange(60 * 40), 40)

    def shocks():
        return rng.normal(size=60)[firm] + rng.normal(size=40)[year] + rng.normal(size=2_400)

    table = pd.DataFrame({"a": shocks(), "v": shocks(), "firm": firm, "year": year})
    return table.assign(z=2 * table.a + table.v, y=table.v + shocks())


def test_two_way_clusters_agree_with_linearmodels_and_pyfixest(panel):
    ways = panel[["firm", "year"]]
    classic, default = (
        observed(stage).fit(panel.z, panel.y, panel.a, clusters=ways)
        for stage in ("linear", "auto")
    )
    theirs = IV2SLS(panel.y, np.ones(2_400), panel.z, panel.a)
    theirs = theirs.fit(cov_type="clustered", clusters=ways.to_numpy())
    assert classic.stderr_[0] == pytest.approx(theirs.std_errors["z"], rel=1e-6)
    pyfixest = pytest.importorskip("pyfixest")
    fixest = pyfixest.feols("y ~ 1 | z ~ a", panel, vcov={"CRV1": "firm+year"})
    assert default.summary().treatments.stderr.iloc[0] == pytest.approx(fixest.se()["z"], rel=0.1)
    assert "40 by 60 clusters" in default.summary()


def test_of_nested_ways_the_outer_counts(panel):
    nested = np.c_[panel.firm, panel.firm // 6]
    both, outer = (
        observed("linear").fit(panel.z, panel.y, panel.a, clusters=labels)
        for labels in (nested, nested[:, 1])
    )
    assert both.stderr_ == pytest.approx(outer.stderr_)
    with pytest.raises(InputError, match="one column or two"):
        observed("linear").fit(panel.z, panel.y, panel.a, clusters=np.c_[nested, panel.year])


def test_the_linear_summary_has_the_interval_of_the_effect(panel):
    model = observed("linear").fit(panel.z, panel.y, panel.a, clusters=panel.firm // 8)
    row = model.summary().treatments.iloc[0]
    assert_allclose([row.lower, row.upper], np.ravel(model.effect_interval([0], [1])))
    assert row.stderr == model.stderr_[0]


@pytest.mark.parametrize("fixed_effects", [False, True])
def test_one_treated_cluster_is_refused_by_name(panel, fixed_effects):
    treated = (panel.firm == 7) & ((panel.year > 20) | (not fixed_effects))
    controls = panel[["firm", "year"]].astype("category") if fixed_effects else None
    with pytest.raises(InputError, match="only 'firm 7' differs"):
        LatentIV().fit(panel.z, panel.y, treated, controls, panel.firm.map("firm {}".format))


@pytest.mark.parametrize("treated", [[3, 3, 0], [5, 4, 1]])
@pytest.mark.slow
def test_few_villages_cover_even_where_an_arm_is_one_village(rng, treated):
    arms = np.repeat(range(3), treated)
    village, covered = np.repeat(np.arange(len(arms)), 20), []
    for _ in range(150):
        arm, (v, noise) = arms[village], rng.normal(size=(2, len(village)))
        y = 2 * arm + 2 * v + rng.normal(size=len(arms))[village] + noise
        labels = pd.Series(arm).astype("category")
        model = LatentIV(effort="quick").fit(2 * arm + v, y, labels, clusters=village)
        lower, upper = model.predict_do_interval(arms[-1:], level=0.8)
        covered.append(lower[0] <= 2 * arms[-1] <= upper[0])
    assert 0.72 < np.mean(covered) < 0.88


@STAGES
def test_a_judge_may_be_both_instrument_and_cluster(rng, stage):
    judge, v = rng.integers(25, size=2_000), rng.normal(size=2_000)
    z = rng.normal(size=25)[judge] + v
    inputs = z, z + v + rng.normal(size=2_000), pd.Series(judge).astype("category")
    clustered, plain = (observed(stage).fit(*inputs, clusters=c) for c in (judge, None))
    assert clustered.checks_.verdict == "pass"
    for table in ("treatments", "actions"):
        widths = [getattr(m.summary(), table).eval("upper - lower") for m in (clustered, plain)]
        assert 0.6 < np.median(widths[0] / widths[1]) < 1.6
