import json
import os
import socket
import sys
import time
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import requests

from latentiv import LatentIV, NotIdentifiedError
from latentiv.cli.results import claim_folder

TRACKED = {"enabled": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One store for all the tests, since making it is the slow part."""
    folder = tmp_path_factory.mktemp("tracked runs")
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


def test_a_run_logs_its_parameters_curves_metrics_figures_and_versions(
    folder, simulated, mlflow_runs
):
    model = {"encoder": {"name": "infonce", "epochs": 3}}
    ours = simulated("__default__", folder, tracking=TRACKED, model=model)
    client, (*_, run) = mlflow_runs(folder)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "linear, infonce, linear")
    params = run.data.params
    assert (params["model.encoder"], params["model.encoder.epochs"]) == ("infonce", "3")
    assert params["simulation.rows"] == "400" and "table.path" not in params

    metrics = ours.load("metrics")
    assert run.data.metrics["latent_r2"] == metrics["latent_r2"]
    assert run.data.metrics["naive.do_error"] == metrics["naive"]["do_error"]
    assert ours.load("encoder_losses")
    for name, curve in ours.load("encoder_losses").items():
        history = client.get_metric_history(run.info.run_id, f"loss.{name}")
        assert [point.value for point in sorted(history, key=lambda p: p.step)] == curve

    versions = {k: v for k, v in run.data.tags.items() if k.startswith("catalog.")}
    assert versions == {f"catalog.{name}": ours.version for name in ours.entries}
    figures = client.list_artifacts(run.info.run_id, "evaluation_figures")
    assert [file.path for file in figures] == ["evaluation_figures/evaluation.png"]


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


def test_the_logged_model_answers_as_the_library_does(folder, analysis, monkeypatch):
    import mlflow

    rows, model, run = analysis
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder / 'mlflow.db'}")
    monkeypatch.setattr("sys.path", [*sys.path])  # loading prepends the model's code
    loaded = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    assert loaded.metadata.get_output_schema().input_names() == ["estimate", "lower", "upper"]
    assert not [*(folder / "mlartifacts").rglob("*.pkl")]

    pd.testing.assert_frame_equal(loaded.predict(rows.filter(like="x")), model.estimate(rows))
    actions = rows[["c", "b", "dose [mg]"]]
    for given, controls in (actions, None), (actions.join(rows["site"]), rows):
        expected = model.estimate_do(actions, controls=controls, level=0.8)
        answer = loaded.predict(given, params={"do": True, "level": 0.8})
        pd.testing.assert_frame_equal(answer, expected.drop(columns="distance"))


@pytest.mark.slow
def test_the_served_model_answers_as_the_library_does(folder, analysis, start, script, free_port):
    rows, model, run = analysis
    path = f"{os.path.dirname(script('mlflow'))}{os.pathsep}{os.environ['PATH']}"
    start(
        *(script("mlflow"), "models", "serve", "-m", f"runs:/{run.info.run_id}/model"),
        *("--env-manager", "local", "--host", "127.0.0.1", "--port", free_port),
        env=os.environ | {"PATH": path, "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"},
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
    folder, invoke, mlflow_runs, tmp_path, rng, monkeypatch
):
    import mlflow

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
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder / 'mlflow.db'}")
    monkeypatch.setattr("sys.path", [*sys.path])
    served = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model")
    answer = served.predict(table[["x", "sex"]], params={"given": "controls"})
    pd.testing.assert_frame_equal(answer, expected)
