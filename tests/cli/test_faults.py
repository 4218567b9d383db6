"""Faults with real processes: no earlier result is lost or mixed, and the next run works."""

import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import pytest

from latentiv import LatentIV
from latentiv.storage import load_record

RESULTS = ("model", "report.html", "summary.json", "summary.tex", "contrasts.csv")
LENGTHY = ["--encoder", "infonce", "--effort", "thorough"]


def contents(out):
    paths = [path for name in RESULTS for path in (out / name, *(out / name).glob("*"))]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"ended without {text!r}:\n{seen}"
        seen += line


@pytest.fixture(scope="module")
def first_fit(tmp_path_factory, invoke, fit_arguments):
    out = tmp_path_factory.mktemp("first")
    assert invoke(*fit_arguments(out, "--latent-dim", "1", "--no-mlflow")).exit_code == 0
    return out


@pytest.fixture
def out(tmp_path, first_fit):
    """A folder that holds the results of an earlier fit with one latent."""
    return shutil.copytree(first_fit, tmp_path / "out")


@pytest.fixture
def fit(start, script, fit_arguments, out):
    return lambda *more, **options: start(script("latentiv"), *fit_arguments(out, *more), **options)


@pytest.fixture
def next_run_works(out, invoke, fit_arguments):
    def check():
        assert invoke(*fit_arguments(out, "--no-mlflow")).exit_code == 0
        assert LatentIV.load(out / "model").latent_dim_ == 2
        hidden = {path.name for path in out.rglob(".*")}
        assert hidden <= {".latentiv", ".latentiv.lock", ".lock"}

    return check


@pytest.mark.slow
def test_a_kill_at_any_point_leaves_all_old_or_all_new(out, start, fit_arguments, next_run_works):
    arguments = fit_arguments(out, "--no-mlflow", "--quiet")
    driver = start(
        sys.executable, Path(__file__).with_name("kill_at_each_step.py"), out, 1, *arguments
    )
    output = driver.communicate()[0]
    assert driver.returncode == 0, output
    states = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    for state in states:
        assert state["model"] == state["summary"] and len(set(state["reports"])) == 1
    # The kills fell on both sides of the moment at which the results change.
    assert {state["changed"] for state in states if not state["finished"]} == {False, True}
    for manifest in out.glob("data/*/*/[!.]*/*/latentiv.json"):
        assert load_record(manifest.parent) is not None
    assert LatentIV.load(min(out.glob("data/05_model/model/[!.]*/model"))).latent_dim_ == 1
    next_run_works()


@pytest.mark.parametrize(
    ("sent", "status"),
    [(signal.SIGINT, "KILLED"), (signal.SIGKILL, "RUNNING")],
    ids=["Ctrl-C", "kill"],
)
def test_a_stopped_run_changes_no_results(out, fit, mlflow_runs, next_run_works, sent, status):
    before, process = contents(out), fit(*LENGTHY)
    read_until(process, "Learn representation")
    os.killpg(process.pid, sent)  # the whole group, as a terminal does
    output = process.communicate()[0]
    if sent == signal.SIGINT:
        assert process.returncode == 130 and "Interrupted" in output and "Traceback" not in output
    assert [run.info.status for run in mlflow_runs(out)[1]] == [status]
    assert contents(out) == before
    next_run_works()


@pytest.mark.parametrize(
    "room", [10_000, pytest.param(100, marks=pytest.mark.slow), "all but the report"]
)
def test_a_full_disk_changes_nothing(out, fit, next_run_works, room):
    before = contents(out)
    size = room if isinstance(room, int) else len(before[out / "report.html"]) * 9 // 10
    # Writes past this size fail part-way, as on a full disk, and no rights are needed to set it.
    process = fit(
        "--no-mlflow", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    )
    output = process.communicate()[0]
    assert process.returncode == 1 and "Traceback" not in output, output
    assert "File too large" in output.splitlines()[-1]
    assert contents(out) == before
    next_run_works()


def test_three_runs_at_once_keep_to_their_own_data(
    tmp_path, start, script, fit_arguments, make_trial, mlflow_runs
):
    out, sizes, processes = tmp_path / "out", [200, 300, 400], []
    for rows in sizes:
        make_trial(rows).to_csv(tmp_path / f"{rows}.csv", index=False)
    for rows in sizes:
        arguments = fit_arguments(out, "--quiet", file=tmp_path / f"{rows}.csv")
        processes.append(start(script("latentiv"), *arguments))
    assert [(process.communicate()[0], process.returncode) for process in processes] == [
        ("", 0)
    ] * 3

    runs = mlflow_runs(out)[1]
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    for run in runs:
        rows, version = (
            int(Path(run.data.params["table.path"]).stem),
            run.data.tags["catalog.model"],
        )
        assert run.data.metrics["rows"] == rows
        latents = load_record(out / f"data/02_representation/latents/{version}/latents")
        assert len(latents.z) == rows
    summary = json.loads((out / "summary.json").read_text())
    assert LatentIV.load(out / "model").schema_.rows == summary["rows"]
    assert f"{summary['rows']}.csv" in (out / "report.html").read_text()


def test_an_unreachable_mlflow_server_costs_no_results(out, fit, free_port):
    process = fit(env=os.environ | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{free_port}"})
    output = process.communicate()[0]
    assert process.returncode == 0 and "Traceback" not in output
    assert output.count("Warning") == 1, output
    assert "logging them to MLflow failed" in output and str(free_port) in output
    assert LatentIV.load(out / "model").latent_dim_ == 2


@pytest.mark.parametrize("damage", ["arrays", "manifest", "newer"])
def test_a_damaged_or_newer_model_is_refused(
    out, start, script, trial_file, next_run_works, damage
):
    arrays, manifest = sorted((out / "model").iterdir())
    if damage == "newer":
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    else:
        file = arrays if damage == "arrays" else manifest
        os.truncate(file, file.stat().st_size // 2)
    process = start(
        script("latentiv"), "predict", out / "model", trial_file, "--out", out / "p.csv"
    )
    (message,) = process.communicate()[0].splitlines()
    assert process.returncode == 1 and not (out / "p.csv").exists()
    assert ("Upgrade latentiv" if damage == "newer" else "damaged or incomplete") in message
    next_run_works()


@pytest.mark.parametrize("name", ["report.html", "model/weights.bin"])
def test_someone_elses_files_are_not_replaced(tmp_path, start, script, fit_arguments, name):
    theirs = tmp_path / name
    theirs.parent.mkdir(exist_ok=True)
    theirs.write_text("theirs")
    process = start(script("latentiv"), *fit_arguments(tmp_path))
    (message,) = process.communicate()[0].splitlines()
    assert process.returncode == 1 and "will not replace" in message
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [theirs]
    assert theirs.read_text() == "theirs"
