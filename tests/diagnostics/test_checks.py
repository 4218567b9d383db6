import runpy
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from linearmodels.iv import IVGMM

from latentiv import LatentIV
from latentiv.core.sample import Context, Sample
from latentiv.diagnostics import QUESTIONS
from latentiv.diagnostics.verdicts import Rule
from latentiv.estimator import steps
from latentiv.records import flatten, rebuild

bench = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/diagnostics.py"))


def checked(sample, unseen=True):
    """The checks of a linear fit whose features are the treatment."""
    context = Context()
    learned = steps.learn_representation(sample, "identity", context)
    latents = learned.latents
    first_stage = steps.fit_first_stage(latents, sample, context)
    v = steps.control_variables(first_stage, latents, sample)
    outcome = steps.fit_second_stage(latents, v, sample, first_stage, "linear", context)
    model = steps.assemble(learned.encoder, latents, v, sample, first_stage, outcome, context)
    latents = replace(latents, unseen=latents.unseen & unseen)
    return steps.check_assumptions(sample, latents, model, "linear", context)


def linear_rows(rows=2_000, seed=0, direct=0.0):
    rng = np.random.default_rng(seed)
    a, v = rng.normal(size=(rows, 2)), rng.normal(size=(rows, 1))
    z = a.sum(1, keepdims=True) + v
    y = z[:, 0] + 2 * v[:, 0] + direct * a[:, 0] + rng.normal(size=rows)
    return Sample(z, y, a, np.zeros((rows, 0)), np.ones(rows))


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_clear_violation_fails_its_check(name):
    diagnostics, _ = bench.run_checks(bench.violated(name, 3_000, 0), "stand-in", "quick", 0)
    assert name in diagnostics.named("fail")
    assert diagnostics.verdict == "fail" and name in diagnostics.headline


@pytest.mark.parametrize("seed", range(len(bench.SOUND)))
def test_sound_data_with_an_imperfect_encoder_fail_nothing(seed):
    diagnostics, _ = bench.run_checks(bench.sound(3_000, seed), "stand-in", "quick", seed)
    assert not diagnostics.named("fail")
    assert len(diagnostics.named("pass")) >= 4


@pytest.mark.parametrize(
    ("size", "p_value", "verdict"),
    [(0.2, 1e-3, "fail"), (0.2, 0.02, "warn"), (0.2, 0.3, "pass"), (0.01, 1e-30, "pass")],
)
def test_a_fail_needs_corrected_significance_and_size(size, p_value, verdict):
    assert Rule(0.1, "{size}", "", "").judge(size, p_value).verdict == verdict


def test_exclusion_agrees_with_hansens_test():
    for seed in range(4):
        rows = linear_rows(250, seed, direct=0.3)
        hansen = IVGMM(rows.y, np.ones(250), rows.x, rows.a).fit().j_stat.pval
        assert checked(rows).checks["exclusion"].p_value == pytest.approx(hansen, abs=0.03)


def test_a_treatment_taken_only_at_the_edge_is_fitted_without_a_backtest(rng):
    a = rng.uniform(-2, 2, 2_000)
    taken = (a > 1.7) & (rng.random(2_000) < 0.8)
    model = LatentIV().fit(taken, 2 * taken + rng.normal(size=2_000), instruments=a)
    assert np.diff(model.predict([False, True])) == pytest.approx(2, abs=0.5)
    assert "does not vary among the inner rows" in model.diagnostics_.loc["backtest", "meaning"]


def test_the_backtest_allows_for_the_noise_of_its_own_fit():
    def rejects(seed, collapse):
        rows = linear_rows(300, seed)
        y = rows.y - collapse * np.maximum(np.linalg.norm(rows.a, axis=1) - 1.5, 0)
        return checked(replace(rows, y=y)).checks["backtest"].p_value < 0.05

    assert sum(rejects(seed, collapse=0) for seed in range(60)) <= 3
    assert sum(rejects(seed, collapse=10) for seed in range(10)) >= 8


def test_a_direct_path_through_a_control_is_no_violation():
    rows = linear_rows()
    c = rows.a[:, :1] + np.random.default_rng(1).normal(size=(len(rows), 1))
    rows = replace(rows, y=rows.y + 2 * c[:, 0])
    assert checked(rows).checks["exclusion"].verdict == "fail"
    assert checked(replace(rows, c=c)).verdict == "pass"


def test_rows_of_negligible_weight_do_not_count():
    rows = linear_rows()
    faulty = np.arange(len(rows)) % 2 == 0
    rows = replace(rows, y=rows.y + 4 * faulty * rows.a[:, 0])
    assert checked(rows).checks["exclusion"].verdict == "fail"
    assert checked(replace(rows, weights=np.where(faulty, 1e-6, 1))).verdict == "pass"


def test_repeating_rows_within_clusters_adds_no_evidence():
    rows = linear_rows(120)
    copies = np.repeat(np.arange(120), 10)
    once, repeated = checked(rows), checked(replace(rows.take(copies), clusters=copies))
    assert not repeated.named("fail")
    for name in ("relevance", "exclusion"):
        expected = once.checks[name]
        assert repeated.checks[name].p_value == pytest.approx(expected.p_value, abs=0.03)
    assert repeated.checks["relevance"].statistic == pytest.approx(
        once.checks["relevance"].statistic, rel=1e-3
    )


def test_checks_that_cannot_apply_say_why():
    rows = linear_rows()
    frame = checked(replace(rows, a=np.sign(rows.a[:, :1]))).frame()
    assert list(frame.index) == list(QUESTIONS)
    assert list(frame.columns) == ["statistic", "p_value", "verdict", "meaning"]
    untested = frame[frame["verdict"] == "n/a"]
    assert set(frame.index) - set(untested.index) == {"dependence", "relevance"}
    assert untested[["statistic", "p_value"]].isna().all(axis=None)
    assert "more instruments" in frame.loc["exclusion", "meaning"]


def test_only_rows_that_the_encoder_did_not_see_are_used():
    rows = linear_rows()
    seen = np.arange(len(rows)) < 1_000
    rows = replace(rows, y=rows.y + 4 * seen * (rows.a[:, 0] - rows.a[:, 1]))
    assert checked(rows).checks["exclusion"].verdict == "fail"
    assert checked(rows, unseen=~seen).checks["exclusion"].verdict == "pass"
    assert checked(rows, unseen=False).named("pass") == ["dependence"]


def test_the_result_is_repeatable_and_storable():
    stored = rebuild(*flatten(checked(linear_rows())))
    assert stored.frame().equals(checked(linear_rows()).frame())


@pytest.mark.slow
@pytest.mark.parametrize("rows", [3_000, 30_000])
def test_false_alarms_are_rare_and_violations_are_found(rows):
    def fails(case, seed):
        return bench.run_checks(case, "stand-in", "quick", seed)[0].named("fail")

    assert sum(bool(fails(bench.sound(rows, seed), seed)) for seed in range(20)) <= 2
    for name in QUESTIONS:
        assert sum(name in fails(bench.violated(name, rows, seed), seed) for seed in range(5)) >= 4
