import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from linearmodels import IV2SLS
from scipy import stats

from latentiv import InputError, LatentIV
from latentiv.cli import cli
from latentiv.simulation import predict_test_rows, score, simulate
from latentiv.studies.catalogue import declared_studies
from latentiv.studies.declaration import load_study
from latentiv.studies.results import mean_and_interval
from latentiv.studies.worker import run_cell


def keys(study):
    return {cell.key for cell in load_study(study).cells()}


def result_of(cell, folder):
    return run_cell(cell, cell.key, str(folder))


@pytest.mark.parametrize(
    ("name", "rows", "repetitions"),
    [
        ("infoiv-recovery", 10_000, 10),
        ("infoiv-shift", 10_000, 10),
        ("infoiv-curves", 10_000, 10),
        ("rep4ex-unmixing", 1_000, 20),
        ("rep4ex-penalty", 1_000, 20),
        ("rep4ex-extrapolation", 10_000, 10),
        ("rep4ex-multi", 10_000, 10),
    ],
)
def test_a_study_has_its_papers_sizes_and_our_default(name, rows, repetitions):
    study = load_study(name)
    assert {cell.simulation.rows for cell in study.cells()} == {rows}
    assert study.repetitions == repetitions > study.roughly().repetitions
    assert study.methods["default"].encoder == "auto"


def test_the_help_names_every_study():
    words = CliRunner().invoke(cli, ["study", "--help"], terminal_width=200).output
    assert [name for name in declared_studies() if name not in words] == []


def test_cells_are_known_by_their_settings_alone(declare):
    def with_encoder(label, encoder):
        return keys(declare(methods={label: {"encoder": encoder}}))

    plain = with_encoder("one", "infonce")
    assert with_encoder("renamed", {"name": "infonce", "epochs": 50}) == plain
    assert not with_encoder("one", {"name": "infonce", "epochs": 51}) & plain
    assert keys(declare()) < keys(declare(repetitions=3))
    assert not keys(declare()) & keys(declare(panels={"weak": {"strength": 0.5}}))
    assert len(keys("rep4ex-penalty") & keys("rep4ex-unmixing")) == 3 * 20


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"repetition": 2}, "Did you mean 'repetitions'"),
        ({"world": {"row": 5}}, "Did you mean 'rows'"),
        ({"sweep": {"parameter": "strength", "values": [-1]}}, "strength"),
        ({"methods": {"m": {"encoder": "infonc"}}}, "Did you mean 'infonce'"),
        ({"methods": {"m": {"encoder": {"name": "mmr", "epoch": 1}}}}, "Did you mean 'epochs'"),
        ({"methods": {"m": {"encoder": "no_such_module:Class"}}}, "PYTHONPATH"),
        ({"methods": {"m": {"encoder": "vae", "oracle_start": True}}}, "needs the encoder mmr"),
        ({"figures": {"f": {"kind": "latents", "methods": ["liner"]}}}, "Did you mean 'linear'"),
        ({"figures": {"../f": {"kind": "latents"}}}, "file's name"),
        ({"table": ["r2"]}, "latent_r2"),
    ],
)
def test_a_mistake_in_a_study_is_named_before_anything_runs(declare, changes, message):
    with pytest.raises(InputError, match=message):
        load_study(declare(**changes))


def test_an_unknown_study_gets_the_nearest_name():
    result = CliRunner().invoke(cli, ["study", "infoiv-shifts"])
    assert result.exit_code == 1
    assert "Did you mean 'infoiv-shift'" in result.output


def test_a_cell_gives_the_librarys_numbers(declare, tmp_path):
    method = {
        "encoder": {"name": "infonce", "epochs": 10, "learning_rate": 0.01},
        "second_stage": {"name": "additive_mlp", "epochs": 3},
    }
    cell = load_study(declare(methods={"m": method})).cells()[1]
    observed, truth = simulate(cell.simulation, seed=1)
    model = LatentIV(latent_dim=2, random_state=1, **method)
    model.fit(observed.x, observed.y, instruments=observed.a)
    expected = score(predict_test_rows(model, truth), truth)
    assert result_of(cell, tmp_path)["metrics"] == pytest.approx(expected, rel=1e-4)


def test_the_ordinary_studys_baseline_is_2sls_with_the_controls(tmp_path):
    cell = next(c for c in load_study("ordinary").cells() if c.panel == "One-sided take-up")
    observed, truth = simulate(cell.simulation, cell.seed)
    exogenous = np.column_stack([observed.c, np.ones(len(observed.y))])
    slope = IV2SLS(observed.y, exogenous, observed.x, observed.a).fit().params.iloc[-1]
    true = stats.linregress(truth.test.z[:, 0], truth.test.effect).slope
    found = result_of(cell, tmp_path)["metrics"]["contrast_error"]
    assert found == pytest.approx((slope / true - 1) ** 2, rel=1e-3)


def test_an_oracle_sees_the_true_latents_and_the_baseline_the_instruments(declare, tmp_path):
    world = {"preset": "linear", "mixing": "leaky", "rows": 2000, "shifts": []}
    methods = {
        features: {"features": features, "encoder": "identity", "second_stage": stage}
        for features, stage in [("true_latents", "linear"), ("instruments", None)]
    }
    cells = load_study(declare(world=world, methods=methods, repetitions=1)).cells()
    oracle, baseline = (result_of(cell, tmp_path / cell.label)["metrics"] for cell in cells)
    assert oracle["latent_r2"] == pytest.approx(1)
    assert oracle["effect_error"] < 0.01
    assert baseline["latent_r2"] == pytest.approx(4 / 7, abs=0.04)  # Var(MA) = 4/3, Var(V) = 1


@pytest.mark.parametrize("log", [False, True])
def test_bands_are_student_intervals(log):
    values = np.array([1.0, 2.0, 4.0, 9.0])
    band = mean_and_interval(pd.DataFrame({"x": 0, "value": values}), ["x"], log).iloc[0]
    expected = stats.ttest_1samp(np.log(values) if log else values, 0).confidence_interval()
    assert [band["lower"], band["upper"]] == pytest.approx(np.exp(expected) if log else expected)
