"""Studies as users run them: through the command, on real Dask processes on loopback."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from latentiv.cli import cli
from latentiv.project.cluster import connect
from latentiv.studies.catalogue import declared_studies
from latentiv.studies.declaration import load_study
from latentiv.studies.runner import run_study
from latentiv.tracking.store import open_store

SCRIPTS = Path(sys.executable).parent
GUIDE = Path(__file__).parents[2] / "docs" / "extending.md"
LINEAR = {"encoder": "linear", "second_stage": "linear"}
TRAINED = {
    "encoder": {"name": "infonce", "epochs": 30},
    "second_stage": {"name": "additive_mlp", "epochs": 30},
}


@pytest.fixture(scope="module")
def scheduler():
    with connect(None, workers=1) as client:
        yield client


def study(path, folder, scheduler, *options):
    address = scheduler.scheduler.address
    arguments = ["study", str(path), "--out", str(folder), "--scheduler", address, *options]
    return CliRunner().invoke(cli, arguments, catch_exceptions=False)


def finished(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("data/studies/results/[!.]*")}


def measures(folder, name="small"):
    return pd.read_csv(folder / "data/studies" / name / "measures.csv")


def runs(folder):
    """The last study's MLflow run, and its children."""
    store = open_store(folder)
    everything = store.client.search_runs([store.experiment_id])
    parent = next(run for run in everything if "cell" not in run.data.tags)
    link = ("mlflow.parentRunId", parent.info.run_id)
    return parent, [run for run in everything if link in run.data.tags.items()]


def importable(name, source, folder, monkeypatch, scheduler):
    (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
    scheduler.run(exec, f"import sys; sys.path.append({str(folder)!r})", {})


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def process(*command, cwd):
    cwd.mkdir(exist_ok=True)
    started = subprocess.Popen(
        [SCRIPTS / command[0], *map(str, command[1:])], cwd=cwd, start_new_session=True
    )
    try:
        yield started
    finally:
        if started.poll() is None:
            os.killpg(started.pid, signal.SIGKILL)
        started.wait()


def test_a_study_reports_a_failed_cell_logs_the_rest_and_resumes(declare, tmp_path, scheduler):
    broken = {"encoder": {"name": "autoencoder", "learning_rate": 1e9}}
    figures = {"shift": {"kind": "lines", "measures": ["effect_error_by_shift"]}}
    path = declare(methods={"broken": broken, "linear": LINEAR}, figures=figures)
    result = study(path, tmp_path, scheduler)
    assert result.exit_code == 1
    assert "broken, seed 1: DivergenceError" in result.output
    assert "Traceback" in (tmp_path / "data/studies/small/failures.txt").read_text()
    assert Image.open(tmp_path / "data/studies/small/shift.png").width > 500

    parent, children = runs(tmp_path)
    assert parent.info.status == "FAILED"
    assert sorted(run.info.status for run in children) == ["FAILED"] * 2 + ["FINISHED"] * 2
    child = next(run for run in children if run.info.run_name == "linear, seed 1")
    row = measures(tmp_path).query("seed == 1 and measure == 'do_error'")
    assert child.data.metrics["do_error"] == pytest.approx(row["value"].item())
    assert child.data.params["method.encoder"] == "linear"
    assert list(Path(child.data.tags["data"]).glob(f"*/encoder/{child.data.tags['version']}"))

    before = finished(tmp_path)
    mended = {"encoder": {"name": "autoencoder", "epochs": 2}, "second_stage": None}
    result = study(declare(methods={"broken": mended, "linear": LINEAR}), tmp_path, scheduler)
    assert "Ran 2 cells and reused 2" in result.output
    assert before.items() < finished(tmp_path).items()
    assert not (tmp_path / "data/studies/small/failures.txt").exists()
    parent, children = runs(tmp_path)
    assert [run.info.status for run in [parent, *children]] == ["FINISHED"] * 5

    result = study(path, tmp_path, scheduler, "--redo", "linear", "--repetitions", "1")
    assert "Ran 1 cells and reused 1" in result.output
    result = study(declare(repetitions=3), tmp_path, scheduler, "--skip", "linear")
    assert "Ran 0 cells and reused 2" in result.output


def test_the_guides_own_methods_run_and_old_code_never_passes_for_new(
    tmp_path, scheduler, monkeypatch
):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", GUIDE.read_text(), re.DOTALL))
    importable("my_methods", blocks["python"], tmp_path, monkeypatch, scheduler)
    path = tmp_path / "mine.yml"
    path.write_text(blocks["yaml"])
    assert study(path, tmp_path, scheduler, "--repetitions", "1").exit_code == 0
    errors = measures(tmp_path, "mine").query("measure == 'effect_error'").set_index("method")
    assert errors.loc["Mine", "value"] < errors.loc["Linear", "value"]

    (tmp_path / "my_methods.py").write_text(blocks["python"] + "# edited\n")
    del sys.modules["my_methods"]  # as in a new command, while the worker keeps the old code
    output = study(path, tmp_path, scheduler, "--repetitions", "1").output
    assert "Ran 0 cells and reused 1" in output
    assert "restart the worker" in output


def test_a_refusal_is_a_result_that_is_named_and_not_tried_again(declare, tmp_path, scheduler):
    path = declare(repetitions=1, panels={"unmoved": {"strength": 0}})
    for expected in ("Ran 1 cells", "reused 1"):
        result = study(path, tmp_path, scheduler)
        assert result.exit_code == 0
        assert expected in result.output
        assert "Not identified, and so left out: linear, unmoved, seed 0" in result.output


def test_results_outlive_a_store_that_fails(declare, tmp_path, scheduler, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "no-such-scheme://store")
    result = study(declare(repetitions=1), tmp_path, scheduler)
    assert result.exit_code == 0
    assert "logging to MLflow failed" in result.output
    assert len(finished(tmp_path)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", declared_studies())
def test_each_study_draws_every_figure_with_every_method(name, tmp_path, scheduler):
    rough = load_study(name).roughly()
    last = {"sweep": rough.sweep and rough.sweep.model_copy(update={"values": [5.0]})}
    small = last | {"repetitions": 1, "world": rough.world | {"rows": 1000}}
    panels = dict(list(rough.panels.items())[-1:])
    outcome = run_study(
        rough.model_copy(update=small | {"panels": panels}), tmp_path, scheduler.scheduler.address
    )
    assert outcome.failures == {}
    assert {path.stem for path in outcome.files if path.suffix == ".png"} == set(rough.figures)
    assert set(outcome.summary["method"]) == set(rough.methods)


@pytest.mark.slow
def test_two_workers_in_their_own_folders_survive_a_kill_and_agree_with_one(
    declare, tmp_path, scheduler
):
    path, found = declare(repetitions=10, methods={"trained": TRAINED}), tmp_path / "dask.json"
    loopback = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")
    common = (*loopback, "--scheduler-file", found)
    worker = ("dask", "worker", *common, "--nthreads", 1, "--no-nanny")
    folders = [tmp_path / name for name in ("first", "second", "driver")]
    with (
        process("dask", "scheduler", *common, "--port", 0, cwd=tmp_path),
        process(*worker, cwd=folders[0]) as doomed,
        process(*worker, cwd=folders[1]),
    ):
        wait_until(lambda: found.exists() and found.read_text().endswith("}"))
        address = json.loads(found.read_text())["address"]
        with process("latentiv", "study", path, "--scheduler", address, cwd=folders[2]) as driver:
            wait_until(lambda: len(list(folders[0].glob("data/studies/cells/*"))) >= 2)
            doomed.kill()
            assert len(finished(folders[2])) < 10
            assert driver.wait(300) == 0
    assert list(folders[1].glob("data/studies/cells/*"))
    assert not (folders[2] / "data/studies/cells").exists()

    assert study(path, tmp_path, scheduler).exit_code == 0
    pd.testing.assert_frame_equal(measures(folders[2]), measures(tmp_path), check_exact=True)


@pytest.mark.slow
def test_an_interrupted_study_keeps_its_finished_cells(declare, tmp_path, scheduler):
    path = declare(repetitions=8, methods={"trained": TRAINED})
    with process("latentiv", "study", path, "--workers", 1, cwd=tmp_path) as driver:
        wait_until(lambda: len(finished(tmp_path)) >= 2)
        os.killpg(driver.pid, signal.SIGINT)  # as a terminal does: to the workers too
        assert driver.wait(120) == 130
    before = finished(tmp_path)
    parent, children = runs(tmp_path)
    assert parent.info.status == "KILLED"
    assert "RUNNING" not in {run.info.status for run in children}
    output = study(path, tmp_path, scheduler).output
    assert f"Ran {8 - len(before)} cells and reused {len(before)}" in output
    assert before.items() < finished(tmp_path).items()


@pytest.mark.slow
def test_a_cell_that_kills_its_workers_costs_no_others(declare, tmp_path, monkeypatch):
    (tmp_path / "fatal.py").write_text("import os\nclass Exit:\n    fit = lambda *_: os._exit(1)\n")
    monkeypatch.syspath_prepend(tmp_path)  # spawned workers inherit it
    methods = {"fatal": {"encoder": "fatal:Exit"}, "linear": LINEAR}
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        outcome = run_study(
            load_study(declare(repetitions=1, methods=methods)), tmp_path, workers=1
        )
    assert [failure.message[:12] for failure in outcome.failures.values()] == ["KilledWorker"]
    assert set(outcome.summary["method"]) == {"linear"}
