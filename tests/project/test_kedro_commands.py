"""`kedro` itself, in a copy of the checkout."""

import json
import os
import signal
import subprocess

import pytest

from latentiv import LatentIV
from latentiv.pipeline_registry import register_pipelines

SMALL = """
simulation: {preset: linear, rows: 400, test_rows: 200}
model: {encoder: linear, second_stage: linear, latent_dim: 2}
"""
UNTRACKED = "tracking.enabled=false"


@pytest.fixture(scope="module")
def project(tmp_path_factory, copy_checkout):
    folder = copy_checkout(tmp_path_factory.mktemp("project"))
    (folder / "conf/local/parameters.yml").write_text(SMALL)
    return folder


@pytest.fixture(scope="module")
def kedro(project, script):
    def run(*arguments, status=0):
        done = subprocess.run(
            [script("kedro"), *arguments], cwd=project, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    run("run")
    return run


def versions(project, entry):
    return sorted(project.glob(f"data/*/{entry}/[!.]*/{entry}"))


def test_a_run_is_tracked_and_leaves_git_clean(project, kedro, mlflow_runs):
    run = mlflow_runs(project)[1][0]
    assert run.info.status == "FINISHED" and run.data.metrics["latent_r2"] > 0.99
    assert run.data.params["model.effort"] == "standard"  # conf/local overrides values, not blocks
    assert "Against the simulated truth" in versions(project, "report.html")[0].read_text()
    status = subprocess.run(["git", "status", "--short"], cwd=project, capture_output=True)
    assert status.stdout == b""


def workflow(project):
    """The latest run, as Kedro-Viz reads it."""
    reader = pytest.importorskip("kedro_viz.api.rest.responses.run_events")
    events = json.loads((project / ".viz/kedro_pipeline_events.json").read_text())
    return reader.transform_events_to_structured_format(events)


@pytest.mark.filterwarnings("ignore:ORJSONResponse")
def test_kedro_viz_finds_each_nodes_time_and_each_entrys_size(project, kedro):
    status, pipeline = workflow(project), register_pipelines()["__default__"]
    from kedro_viz.integrations.kedro.hooks_utils import hash_node

    assert set(status.nodes) == {hash_node(node) for node in pipeline.nodes}
    assert 0 < sum(node.duration for node in status.nodes.values()) < status.pipeline.duration
    report = status.datasets[hash_node("report")]
    assert report.size == versions(project, "report.html")[0].stat().st_size


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["--only-missing-outputs", "--params", "simulation.seed=1"], "simulation.seed was 0"),
        (["--pipelines", "analysis", "--from-nodes", "fit_first_stage"], "was 'simulate'"),
        (["--pipelines", "analysis", "--params", UNTRACKED], "Name the table"),
        (["--params", "model.latentdim=3"], "Did you mean 'model.latent_dim'"),
    ],
)
def test_a_refusal_is_one_message(kedro, arguments, reason):
    done = kedro("run", *arguments, status=1)
    assert reason in done.stderr and "Traceback" not in done.stdout + done.stderr


@pytest.mark.slow
def test_only_missing_outputs_completes_a_run(project, kedro):
    for report in versions(project, "report.html"):
        report.unlink()
    encoders = versions(project, "encoder")
    kedro("run", "--only-missing-outputs", "--params", UNTRACKED)
    assert versions(project, "encoder") == encoders and len(versions(project, "report.html")) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runner", "start"),
    [("ParallelRunner", "fork"), ("ParallelRunner", "spawn"), ("ThreadRunner", "")],
)
def test_any_runner_logs_each_entry_once(project, kedro, mlflow_runs, monkeypatch, runner, start):
    monkeypatch.setenv("KEDRO_MP_CONTEXT", start)
    before = len(mlflow_runs(project)[1])
    kedro("run", "--runner", runner)
    client, runs = mlflow_runs(project)
    first, (run,) = runs[0], runs[before:]
    assert run.info.status == "FINISHED" and len(run.outputs.model_outputs) == 1
    assert run.data.tags.keys() == first.data.tags.keys()
    assert len(client.get_metric_history(run.info.run_id, "latent_r2")) == 1
    assert len(workflow(project).datasets) == len(register_pipelines()["__default__"].all_outputs())


@pytest.mark.slow
def test_analysis_reads_the_table_named_in_conf(project, kedro, trial_file):
    table = {"path": str(trial_file), "instruments": ["a", "b"], "features": "x*", "outcome": "y"}
    (project / "conf/local/parameters_table.yml").write_text(json.dumps({"table": table}))
    kedro("run", "--pipelines", "analysis", "--params", UNTRACKED)
    model = LatentIV.load(versions(project, "model")[-1])
    assert list(model.feature_names_in_) == ["x1", "x2", "x3", "x4"]


@pytest.mark.slow
def test_the_image_world_is_a_setting(project, kedro):
    world = "simulation.preset=sprites,model.latent_dim=3,model.encoder=auto,model.effort=quick"
    kedro("run", "--params", f"{world},{UNTRACKED}")
    assert LatentIV.load(versions(project, "model")[-1]).schema_.features.shape == (1, 32, 32)
    assert (versions(project, "figures")[-1] / "signature.png").exists()


@pytest.mark.slow
def test_ctrl_c_is_recorded_as_killed(project, kedro, start, script, mlflow_runs):
    endless = "model.encoder.name=infonce,model.encoder.epochs=1000000"
    process = start(script("kedro"), "run", "--params", endless, cwd=project)
    assert any("Learn representation" in line for line in process.stdout)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    assert process.returncode != 0 and mlflow_runs(project)[1][-1].info.status == "KILLED"
    assert workflow(project).pipeline.error.message == "Interrupted"
