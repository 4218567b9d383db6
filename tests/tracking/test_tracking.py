import html
import json
import os
import shutil
import socket
import sys
import time
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import requests

from latentiv import InputError, LatentIV, NotIdentifiedError
from latentiv.cli.results import claim_folder
from latentiv.tracking.flat import distinct_keys, flatten
from latentiv.tracking.store import open_store

TRACKED = {"enabled": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One store for all the tests, since making it is the slow part."""
    folder = tmp_path_factory.mktemp("tracked runs%20")
    claim_folder(folder)
    return folder


@pytest.fixture(scope="module")
def analysis(folder, invoke, fit_arguments, make_trial, mlflow_runs):
    """A logged `latentiv fit` with a category, a control, and names that MLflow would refuse."""
    table = make_trial().rename(columns={"a": "dose [mg]"})
    table = table.assign(site=np.resize(["north", "south"], len(table)))
    table.to_csv(folder / "table.csv", index=False)
    roles = ["--instruments", "dose [mg],b,c", "--features", "x*", "--outcome", "y"]
    arguments = fit_arguments(folder, "--controls", "site", file=folder / "table.csv", roles=roles)
    assert invoke(*arguments).exit_code == 0
    run = mlflow_runs(folder)[1][-1]
    return table.head(5), LatentIV.load(folder / "model"), run


@pytest.fixture
def load_logged(folder, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", open_store(folder).client.tracking_uri)
    monkeypatch.setattr("sys.path", [*sys.path])  # loading prepends the model's code
    return lambda run: mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")


def test_a_run_logs_its_parameters_curves_metrics_figures_and_versions(
    folder, simulated, mlflow_runs
):
    model = {"encoder": {"name": "infonce", "epochs": 3}}
    ours = simulated("__default__", folder, tracking=TRACKED, model=model)
    client, (*_, run) = mlflow_runs(folder)
    name = f"linear, 400 rows, infonce encoder, linear ({ours.version[-6:]})"
    assert (run.info.status, run.info.run_name) == ("FINISHED", name)
    params = run.data.params
    assert (params["model.encoder"], params["model.encoder.epochs"]) == ("infonce", "3")
    assert params["simulation.rows"] == "400" and "table.path" not in params

    metrics = ours.load("metrics")
    assert run.data.metrics["latent_r2"] == metrics["latent_r2"]
    assert run.data.metrics["accuracy/effect_error"] == metrics["effect_error"]
    assert run.data.metrics["naive.do_error"] == metrics["naive"]["do_error"]
    assert ours.load("encoder_losses")
    for name, curve in ours.load("encoder_losses").items():
        history = client.get_metric_history(run.info.run_id, f"loss.{name}")
        assert [point.value for point in sorted(history, key=lambda p: p.step)] == curve

    versions = {k: v for k, v in run.data.tags.items() if k.startswith("catalog.")}
    assert versions == {f"catalog.{name}": ours.version for name in ours.entries}
    figures = client.list_artifacts(run.info.run_id, "evaluation_figures")
    assert [file.path for file in figures] == ["evaluation_figures/evaluation.png"]


def test_no_two_runs_share_a_name(folder, simulated, mlflow_runs):
    changes = {"simulation": {"seed": 3}, "model": {"effort": "quick", "random_state": 5}}
    for _ in range(2):
        simulated(["simulate", "representation"], folder, tracking=TRACKED, **changes)
    first, second = (run.info.run_name for run in mlflow_runs(folder)[1][-2:])
    assert first.startswith("linear, 400 rows, seed 3, linear encoder, quick, fit seed 5 (")
    assert first != second


def test_a_description_holds_no_markup(folder):
    run, text = open_store(folder, experiment="names").start_run("marked"), "![a](b) <i>c</i> &lt;"
    run.describe(text)
    note = run.client.get_run(run.run_id).data.tags["mlflow.note.content"]
    assert html.unescape(note) == text and not set("[]<>") & set(note)


def test_intervals_and_checks_reach_mlflow(analysis):
    _, model, run = analysis
    row = model.summary().actions.loc["dose [mg]: per unit"]
    for bound in ("lower", "upper"):
        assert run.data.metrics[f"effects.action.dose _mg__ per unit.{bound}"] == row[bound]
    relevance = model.diagnostics_.loc["relevance"]
    assert run.data.metrics["checks.relevance.statistic"] == relevance["statistic"]
    assert run.data.tags["checks.relevance.verdict"] == relevance["verdict"]


def test_a_run_that_raises_is_failed_with_the_reason(folder, simulated, mlflow_runs):
    with pytest.raises(NotIdentifiedError):
        simulated(["simulate", "representation"], folder, tracking=TRACKED, model={"latent_dim": 5})
    run = mlflow_runs(folder)[1][-1]
    assert run.info.status == "FAILED" and "5 latents" in run.data.tags["error"]


def test_logging_leaves_the_callers_mlflow_settings_alone(folder, analysis):
    import mlflow

    assert not {"MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID"} & set(os.environ)
    assert str(folder) not in mlflow.get_tracking_uri() and mlflow.active_run() is None


def test_an_entry_that_the_store_refuses_costs_no_other(
    folder, simulated, mlflow_runs, monkeypatch, caplog
):
    monkeypatch.setattr("latentiv.tracking.pyfunc.log_model", Mock(side_effect=OSError("too big")))
    simulated("__default__", folder, tracking=TRACKED)
    run = mlflow_runs(folder)[1][-1]
    assert run.info.status == "FINISHED" and {"verdict", "catalog.report"} <= set(run.data.tags)
    assert "model: too big" in caplog.text


def test_the_logged_model_answers_as_the_library_does(folder, analysis, load_logged):
    rows, model, run = analysis
    loaded = load_logged(run)
    assert loaded.metadata.get_output_schema().input_names() == ["estimate", "lower", "upper"]
    assert not [*(folder / "mlartifacts").rglob("*.pkl")]

    pd.testing.assert_frame_equal(loaded.predict(rows.filter(like="x")), model.estimate(rows))
    actions = rows[["c", "b", "dose [mg]"]]
    for given, controls in (actions, None), (actions.join(rows["site"]), rows):
        expected = model.estimate_do(actions, controls=controls, level=0.8)
        answer = loaded.predict(given, params={"do": True, "level": 0.8})
        pd.testing.assert_frame_equal(answer, expected.drop(columns="distance"))


def test_the_logged_model_matches_names_as_the_command_line_does(analysis, load_logged):
    rows, model, run = analysis
    loaded = load_logged(run)
    assert loaded.metadata.metadata["controls"] == ["site"]
    expected = model.estimate_do(rows, controls=rows, level=0.8).drop(columns="distance")
    typed = rows.rename(columns={"site": " Site", "dose [mg]": "Dose\n[mg]"})
    for data in (typed, typed.to_dict("records"), typed.to_dict("list")):
        answer = loaded.predict(data, params={"Do": True, "LEVEL": 0.8})
        pd.testing.assert_frame_equal(answer, expected)
    for data, params, reason in [
        (rows.drop(columns="site"), {"given": "controls"}, "'site'"),
        (rows, {"given": "control"}, "not 'control'"),
        (rows, {"level": 0.8, "Level": 0.9}, "twice"),
        (rows[["dose [mg]", "b", "c"]], {}, "'x1'"),
    ]:
        with pytest.raises(InputError, match=reason):
            loaded.predict(data, params=params)


@pytest.mark.filterwarnings("error::latentiv.errors.FailedCheckWarning")
def test_a_logged_model_with_a_failed_check_says_so(
    folder, invoke, fit_arguments, make_trial, mlflow_runs, load_logged, analysis, caplog
):
    load_logged(analysis[2])
    assert "Do not rely" not in caplog.text
    table = make_trial().eval("y = y + 20 * c")  # an instrument with an effect of its own
    table.to_csv(folder / "direct.csv", index=False)
    assert invoke(*fit_arguments(folder, file=folder / "direct.csv")).exit_code == 0
    caplog.clear()
    loaded = load_logged(mlflow_runs(folder)[1][-1])
    assert loaded.metadata.metadata["verdict"] == "fail"
    loaded.predict(table)
    headline = loaded.metadata.metadata["headline"]
    assert caplog.text.count(headline) == 1


def test_levels_that_mlflow_cannot_spell_keep_metrics_of_their_own(folder):
    levels = ["<30", ">30", "A+", "A*", "a+", "St", "St.", "a/b", "a\nb", "x" * 300, "x" * 301]
    values = flatten({"effects": {level: {"estimate": n} for n, level in enumerate(levels)}})
    run = open_store(folder, experiment="names").start_run("levels")
    run.log_metrics(values)
    metrics = run.client.get_run(run.run_id).data.metrics
    assert sorted(metrics.values()) == list(range(len(levels)))
    assert (metrics["effects.lt 30.estimate"], metrics["effects.gt 30.estimate"]) == (0, 1)
    assert all(key.endswith(".estimate") for key in metrics)
    assert len({key.lower() for key in distinct_keys(["a.x", "A.x"], 250)}) == 2


@pytest.fixture
def log_note(tmp_path):
    """Logs a run with one artifact, and gives where that went."""

    def log(store):
        (tmp_path / "note.txt").write_text("note")
        run = store.start_run("noted")
        run.log_artifact(tmp_path / "note.txt")
        (stored,) = tmp_path.rglob(f"{run.run_id}/artifacts/note.txt")
        return stored

    return log


def test_a_deleted_experiment_stays_deleted_and_new_runs_are_logged(folder):
    for _ in range(2):
        store = open_store(folder, experiment="deleted")
        run = store.start_run("only")
        (found,) = store.client.search_runs([store.experiment_id])
        assert found.info.run_id == run.run_id
        store.client.delete_experiment(store.experiment_id)
    open_store(folder, experiment="deleted")
    assert store.client.get_run(run.run_id).info.lifecycle_stage == "deleted"


def test_a_shared_store_keeps_artifacts_beside_itself(tmp_path, log_note):
    for out in ("first", "second"):
        store = open_store(tmp_path / out, f"sqlite:///{tmp_path}/shared/runs.db")
        assert log_note(store).is_relative_to(tmp_path / "shared/mlartifacts")


@pytest.mark.parametrize("name", ["my%20results", "50% é #1?"])
def test_a_copied_store_keeps_to_its_own_folder(folder, tmp_path, log_note, name):
    open_store(folder)
    (copy := tmp_path / name).mkdir()
    shutil.copy(folder / "mlflow.db", copy)
    assert log_note(open_store(copy)).is_relative_to(copy / "mlartifacts")
    assert {path.name for path in tmp_path.iterdir()} == {name, "note.txt"}


@pytest.mark.slow
def test_the_served_model_answers_as_the_library_does(folder, analysis, start, script, free_port):
    rows, model, run = analysis
    path = f"{os.path.dirname(script('mlflow'))}{os.pathsep}{os.environ['PATH']}"
    uri = open_store(folder).client.tracking_uri
    start(
        *(script("mlflow"), "models", "serve", "-m", f"runs:/{run.info.run_id}/model"),
        *("--env-manager", "local", "--host", "127.0.0.1", "--port", free_port),
        env=os.environ | {"PATH": path, "MLFLOW_TRACKING_URI": uri},
        cwd=folder,
    )
    for _ in range(600):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", free_port)) == 0:
                break
        time.sleep(0.25)
    for do, expected in (False, model.estimate(rows)), (True, model.estimate_do(rows)):
        given = rows.drop(columns=["site", "y"])
        body = {"dataframe_split": given.to_dict("split", index=False), "params": {"do": do}}
        reply = requests.post(f"http://127.0.0.1:{free_port}/invocations", json=body, timeout=120)
        answer = pd.DataFrame(json.loads(reply.text)["predictions"])
        pd.testing.assert_frame_equal(answer, expected[["estimate", "lower", "upper"]])


def test_modifiers_reach_mlflow_the_report_and_predictions(
    folder, invoke, mlflow_runs, tmp_path, rng, load_logged
):
    a, u, noise = rng.normal(size=(3, 1_000))
    table = pd.DataFrame({"a": a, "x": a + u, "sex": rng.choice(["f", "<m>"], 1_000)})
    table["y"] = np.where(table["sex"] == "f", 2, -1) * table["x"] + u + noise
    table.to_csv(tmp_path / "t.csv", index=False)
    roles = "--instruments", "a", "--features", "x", "--outcome", "y", "--controls", "sex"
    done = invoke("fit", tmp_path / "t.csv", *roles, "--modifiers", "Sex", "--out", folder)
    assert "x at sex = f" in done.output
    assert "x at sex = &lt;m&gt;" in (folder / "report.html").read_text()
    run = mlflow_runs(folder)[1][-1]
    assert "treatment × sex" in run.data.tags["terms.second_stage"]
    assert run.data.metrics["effects.modifier.x at sex _ f.estimate"] == pytest.approx(2, abs=0.2)

    expected = LatentIV.load(folder / "model").estimate(table, table, given="controls")
    invoke(
        "predict",
        folder / "model",
        tmp_path / "t.csv",
        "--given",
        "controls",
        "--out",
        tmp_path / "p.csv",
    )
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "p.csv"), expected)
    answer = load_logged(run).predict(table[["x", "sex"]], params={"given": "controls"})
    pd.testing.assert_frame_equal(answer, expected)
