"""The answers to a researcher's questions, from `latentiv fit` to its folder and MLflow."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from latentiv import InputError, LatentIV
from latentiv.pipelines.questions import choose_action, chosen_action
from latentiv.project.parameters import Best
from latentiv.project.runs import run_pipeline

FORMULA, IMAGE = "=1+1", "![a](b.png)"
ROLES = ["--instruments", "arm,dose [mg]", "--features", "x", "--outcome", "y"]
OBSERVED = {"encoder": "identity", "second_stage": "linear", "latent_dim": 1}


@pytest.fixture(scope="module")
def arms(tmp_path_factory):
    """An observed treatment with an effect of 2, which heat raises by 2 over the control."""
    rng = np.random.default_rng(0)
    arm, dose = rng.choice(["control", FORMULA, IMAGE, "heat"], 600), rng.uniform(0, 4, 600)
    hidden, noise = rng.normal(size=(2, 600))
    x = 2 * (arm == "heat") + (arm == FORMULA) + 0.5 * dose + hidden
    path = tmp_path_factory.mktemp("arms") / "arms.csv"
    table = pd.DataFrame({"arm": arm, "dose [mg]": dose, "x": x, "y": 2 * x + hidden + noise})
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def fit(arms, invoke, fit_arguments):
    observed = "--encoder", "identity", "--latent-dim", "1"
    return lambda out, *more, roles=ROLES: invoke(
        *fit_arguments(out, *observed, *more, file=arms, roles=roles)
    )


@pytest.fixture(scope="module")
def out(tmp_path_factory, fit):
    folder = tmp_path_factory.mktemp("answers")
    done = fit(folder, "--reference", "control", "--headline", FORMULA, "--best", "highest")
    assert done.exit_code == 0 and "against control" in done.stdout, done.output
    return folder


def test_the_folders_tables_are_the_librarys_with_names_as_text(out):
    model = LatentIV.load(out / "model")
    summary = model.summary()
    for name, expected in {
        "contrasts": model.contrasts("control"),
        "signature": model.signature(),
        "sensitivity": model.sensitivity(),
        "comparison": summary.comparison,
    }.items():
        expected = expected.reset_index().replace(FORMULA, f"'{FORMULA}")
        assert len(expected)
        assert_frame_equal(pd.read_csv(out / f"{name}.csv"), expected, check_dtype=False)
    heat = pd.read_csv(out / "contrasts.csv", index_col="action").loc["heat"]
    assert 3 < heat["total_lower"] < 4 < heat["total_upper"] < 5
    assert pd.read_csv(out / "best_action.csv")["set arm"].tolist() == ["heat"]
    assert (out / "summary.tex").read_text("utf-8") == summary.to_latex()
    assert (out / "summary.md").read_text("utf-8") == summary.to_markdown()


def test_mlflow_has_the_tables_and_leads_with_the_chosen_contrast(out, mlflow_runs):
    client, (run, *_) = mlflow_runs(out)
    contrasts = LatentIV.load(out / "model").contrasts("control")
    answer = json.loads((out / "summary.json").read_text())["answer"]
    assert run.data.tags["answer.term"] == answer["term"] == FORMULA
    names = "estimate", "lower", "upper"
    assert [answer[name] for name in names] == list(contrasts.loc[FORMULA].iloc[:3])
    leading = {name: value for name, value in run.data.metrics.items() if "answer" in name}
    assert leading == {f"answer/{name}": answer[name] for name in names}

    tables = {file.path for file in client.list_artifacts(run.info.run_id, "tables")}
    names = "contrasts", "signature", "sensitivity", "comparison", "best_action", "effects"
    assert {f"tables/{name}.json" for name in names} <= tables
    shown = client.load_table(run.info.experiment_id, "tables/contrasts.json")
    assert list(shown["action"]) == list(contrasts.index)
    np.testing.assert_allclose(shown["total"], contrasts["total"], rtol=1e-3)


def test_without_spare_instruments_the_headline_says_what_is_assumed(out, tmp_path, fit):
    assert "assumed" not in json.loads((out / "summary.json").read_text())["headline"]
    done = fit(tmp_path, "--no-mlflow", roles=["--instruments", "dose [mg]", *ROLES[2:]])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert "Full mediation is assumed" in summary["mediation"] and summary["assumes_mediation"]
    assert (summary["answer"]["of"], summary["answer"]["term"]) == ("treatment", "x")
    assert summary["mediation"] in summary["headline"] and summary["headline"] in done.stdout
    assert (tmp_path / "best_action.csv").read_text().strip() == ""  # nobody asked


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--reference", "contrl"], "Did you mean 'control'"),
        (["--headline", "haet"], "Did you mean 'heat'"),
        (["--reference", "heat", "--headline", "heat"], "is the reference"),
    ],
)
def test_a_wrong_name_is_refused_before_the_fit(tmp_path, fit, options, reason):
    done = fit(tmp_path, "--no-mlflow", *options)
    assert done.exit_code == 1 and reason in done.stderr
    assert "Learn representation" not in done.stderr


def test_a_headline_that_only_the_fit_shows_to_be_wrong_costs_no_model(
    tmp_path, invoke, fit_arguments, caplog
):
    assert invoke(*fit_arguments(tmp_path, "--headline", "x1", "--no-mlflow")).exit_code == 0
    assert "'x1' names no one effect" in caplog.text
    contrasts = LatentIV.load(tmp_path / "model").contrasts()
    assert json.loads((tmp_path / "summary.json").read_text())["answer"]["term"] in contrasts.index


def test_several_outcomes_share_the_tables_and_the_first_leads(
    tmp_path, invoke, fit_arguments, make_trial
):
    make_trial().eval("leaky = 20 * c - y").to_csv(tmp_path / "two.csv", index=False)
    more = "--outcome", "leaky", "--headline", "a", "--best", "lowest", "--no-mlflow"
    done = invoke(*fit_arguments(tmp_path, *more, file=tmp_path / "two.csv"))
    model = LatentIV.load(tmp_path / "model")
    found = pd.read_csv(tmp_path / "contrasts.csv", index_col=["outcome", "action"])
    assert_frame_equal(found, model.contrasts())
    first = json.loads((tmp_path / "summary.json").read_text())
    (second,) = first["other_outcomes"]
    assert first["answer"]["lower"] < 4 < first["answer"]["upper"] < 5
    assert second["answer"]["estimate"] == pytest.approx(found.loc[("leaky", "a"), "total"])
    assert second["verdict"] == "fail" and f"leaky: {second['headline']}" in done.stdout
    best = pd.read_csv(tmp_path / "best_action.csv")["estimate"].item()
    assert best == pytest.approx(model.for_outcome("y").best_action(maximize=False).estimate)


def test_a_stored_fit_is_asked_again_with_another_reference_and_goal(
    tmp_path, arms, out, mlflow_runs
):
    table = {"path": arms, "instruments": ["arm", "dose [mg]"], "features": "x", "outcome": "y"}
    given = {"table": table, "model": OBSERVED, "tracking": {"enabled": False}}
    first = run_pipeline("analysis", tmp_path, given)
    assert first.load("best_action").empty
    goal = {"bounds": {"arm": ["control", FORMULA]}, "cost": {"dose [mg]": 5}}
    asked = {
        "report": {"reference": {"arm": "heat"}},
        "best": goal,
        "tracking": {"uri": f"sqlite:///{out}/mlflow.db"},
    }
    second = run_pipeline("reporting", tmp_path, given | asked)
    assert second.entries["model"].path == first.entries["model"].path
    assert "heat" not in set(second.load("contrasts")["action"])
    second.entries["best_action"].release()
    found, expected = chosen_action(second.load("best_action")), first.load("model")
    expected = expected.best_action(**goal)
    assert found.action.to_dict() == expected.action.to_dict() and found.action["arm"] == FORMULA
    assert (found[1:], found.cost) == (expected[1:], expected.cost)
    assert mlflow_runs(out)[1][-1].data.params["best.cost.dose _mg_"] == "5.0"
    with pytest.raises(InputError, match="'heat'"):
        run_pipeline("reporting", tmp_path, given | {"best": {"bounds": {"arm": ["haet"]}}})


def test_a_catalog_of_the_first_release_answers_once_its_model_is_checked_again(tmp_path, caplog):
    saved = Path(__file__).parents[1] / "storage/format_1"
    folder = shutil.copytree(saved / "catalog", tmp_path / "catalog")
    given = runpy.run_path(str(saved / "questions.py"))["CATALOG_PARAMETERS"]
    assert run_pipeline("reporting", folder, given).load("contrasts").empty
    assert "Fit the model again" in caplog.text
    run = run_pipeline(["diagnostics", "reporting"], folder, given)
    assert all(len(run.load(name)) for name in ("contrasts", "signature", "sensitivity"))


def test_the_best_action_of_unnamed_instruments_is_labelled(study, linear):
    model = linear().fit(study.X.to_numpy(), study.y.to_numpy(), study.A.to_numpy())
    found = chosen_action(choose_action(model, Best(maximize=False)))
    assert list(found.action.index) == ["a0", "a1", "a2"]
    np.testing.assert_allclose(found.action, model.best_action(maximize=False).action)
    assert choose_action(model, Best(maximize=False, search=False)).empty


def test_a_users_table_in_the_folder_of_an_earlier_release_is_not_replaced(tmp_path, fit):
    for name in (".latentiv", "report.html", "contrasts.csv"):
        (tmp_path / name).write_text("")
    done = fit(tmp_path, "--no-mlflow")
    assert done.exit_code == 1 and "holds contrasts.csv, which" in done.stderr
    (tmp_path / "contrasts.csv").unlink()
    assert fit(tmp_path, "--no-mlflow").exit_code == 0
