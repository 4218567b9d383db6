"""Saved models, the catalog and `latentiv fit --out` on a real S3 server."""

import json
import os
import subprocess

import pytest
import yaml
from kedro.io import DatasetError, Version
from numpy.testing import assert_array_equal

from latentiv import InputError, LatentIV
from latentiv.core.locations import files_under, locate
from latentiv.datasets import ModelDataset
from latentiv.project.runs import run_pipeline
from latentiv.storage import load_record, save_record


@pytest.fixture(autouse=True)
def _nothing_lands_in_the_working_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(folder := tmp_path_factory.mktemp("working"))
    yield
    assert not [*folder.iterdir()]


@pytest.fixture
def cut_off_after(bucket, monkeypatch):
    """Lets that many uploads through, and fails the rest."""
    client = locate(str(bucket)).fs

    def cut(uploads, arrives=False):
        left, upload = iter(range(uploads)), client.put_file

        def put_file(*paths):
            is_cut = next(left, None) is None
            if arrives or not is_cut:
                upload(*paths)
            if is_cut:
                raise ConnectionError("the line is dead")

        monkeypatch.setattr(client, "put_file", put_file)

    return cut


def test_a_model_is_saved_replaced_and_loaded(bucket, fitted, linear, study):
    url = f"{bucket}my model [1]"
    study.fit(linear(latent_dim=1)).save(url)
    fitted.save(url)
    assert len(files_under(bucket)) == 2
    assert_array_equal(LatentIV.load(url).predict(study.X), fitted.predict(study.X))
    with pytest.raises(InputError, match="not a saved latentiv model"):
        LatentIV.load(bucket / "other")


def test_what_another_writer_saved_meanwhile_is_seen(bucket):
    save_record({"value": 1}, f"{bucket}record")
    assert load_record(f"{bucket}record") == {"value": 1}
    save_record({"value": 2}, bucket / "record")  # through another client
    assert load_record(f"{bucket}record") == {"value": 2}


def test_a_refusing_store_is_not_taken_for_a_missing_model(bucket, fitted):
    fitted.save(bucket / "model")
    wrong = type(bucket)(bucket / "model", secret="wrong-secret")
    with pytest.raises(OSError, match=r"Forbidden|signature .* does not match"):  # by s3fs' version
        LatentIV.load(wrong)


@pytest.mark.parametrize("uploads", [0, 1])
def test_a_broken_upload_keeps_the_earlier_model(bucket, cut_off_after, uploads):
    save_record({"value": 1}, f"{bucket}record")
    cut_off_after(uploads)
    with pytest.raises(OSError, match="the line is dead"):
        save_record({"value": 2}, f"{bucket}record")
    assert load_record(bucket / "record") == {"value": 1}


def test_an_upload_whose_answer_is_lost_leaves_a_whole_model(bucket, cut_off_after):
    save_record({"value": 1}, f"{bucket}record")
    cut_off_after(1, arrives=True)
    with pytest.raises(OSError, match="the line is dead"):
        save_record({"value": 2}, f"{bucket}record")
    assert load_record(bucket / "record") == {"value": 2}


@pytest.mark.parametrize("uploads", [1, 2])
def test_a_version_whose_upload_broke_is_absent(bucket, fitted, cut_off_after, uploads):
    def entry(load=None, save=None):
        return ModelDataset(f"{bucket}model", Version(load, save))

    entry(save="1").save(fitted)
    cut_off_after(uploads)
    with pytest.raises(DatasetError, match="the line is dead"):
        entry(save="2").save(fitted)
    assert len(files_under(bucket / "model/2")) == uploads
    assert entry().list_versions(full_path=False) == ["1"] and entry().load().latent_dim_ == 2
    with pytest.raises(DatasetError, match="No whole version"):
        entry(load="2").load()


def test_stages_continue_from_a_bucket(bucket, simulated, tmp_path):
    folder = bucket / "a study"
    first = simulated(["simulate", "representation"], folder)
    rest = simulated(["first_stage", "second_stage", "diagnostics", "evaluation"], folder)
    assert rest.entries["encoder"].path == first.entries["encoder"].path
    assert rest.load("metrics") == simulated("__default__", tmp_path).load("metrics")
    with pytest.raises(InputError, match=r"simulation\.seed was 0"):
        simulated("first_stage", folder, simulation={"seed": 1})


def test_a_place_that_cannot_be_opened_stops_the_run_at_once(tmp_path):
    with pytest.raises(InputError, match="s4"):
        run_pipeline("simulate", tmp_path, {"storage": {"url": "s4://bucket"}})


def test_fit_writes_to_a_url(bucket, invoke, fit_arguments, caplog):
    out = bucket / "results"
    for dimension in (1, 2):
        done = invoke(*fit_arguments(out, "--latent-dim", dimension))
        assert f"Report: {out}/report.html" in done.output
        assert LatentIV.load(out / "model").latent_dim_ == dimension
        assert json.loads((out / "summary.json").read_text())["latent_dim"] == dimension
    assert len(files_under(out / "model")) == 2 and "not logged to MLflow" in caplog.text
    assert len([*(out / "data/05_model/model").iterdir()]) == 2

    (bucket / "report.html").write_text("theirs")
    assert "will not replace" in invoke(*fit_arguments(bucket)).output
    missing = invoke(*fit_arguments("s3://misspelt/results"))
    assert missing.exit_code == 1 and "bucket does not exist" in missing.output


def test_a_study_refuses_a_url(invoke):
    assert "local folder" in invoke("study", "ordinary", "--out", "s3://bucket/study").output


@pytest.mark.slow
def test_kedros_credentials_open_the_catalog_and_the_table_and_go_nowhere_else(
    bucket, s3_server, tmp_path, copy_checkout, script, trial_file, mlflow_runs
):
    project, table = copy_checkout(tmp_path / "project"), bucket / "trial.csv"
    table.write_bytes(trial_file.read_bytes())
    own = {"type": "latentiv.datasets.ModelDataset", "filepath": f"{bucket}elsewhere/model"}
    own |= {"versioned": True, "credentials": "lab", "metadata": {"mlflow": "model"}}
    roles = {"instruments": ["a", "b"], "features": "x*", "outcome": "y"}
    configuration = {
        "credentials": {"lab": s3_server},
        "catalog": {"model": own},
        "parameters": {
            "storage": {"url": f"{bucket}study", "credentials": "lab"},
            "table": {"path": str(table), "credentials": "lab"} | roles,
            "model": {"encoder": "linear", "second_stage": "linear", "latent_dim": 2},
        },
    }
    for name, content in configuration.items():
        (project / f"conf/local/{name}.yml").write_text(yaml.safe_dump(content))

    def kedro(*more):
        return subprocess.run(
            [script("kedro"), "run", "--pipelines", "analysis", *more],
            cwd=project,
            env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong-secret"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    done = kedro()
    assert done.returncode == 0, done.stdout.decode()
    (version,) = (bucket / "elsewhere/model").iterdir()
    assert LatentIV.load(version / "model").latent_dim_ == 2
    assert (bucket / "study/data/07_reporting/report.html" / version.name).exists()
    assert not (project / "data").exists()
    client, (run,) = mlflow_runs(project)
    assert "report.html" in [file.path for file in client.list_artifacts(run.info.run_id)]
    assert len(run.outputs.model_outputs) == 1

    table.write_bytes(trial_file.read_bytes().replace(b"1", b"2").replace(b"x2", b"x1", 1))
    stale = kedro("--from-nodes", "fit_first_stage").stdout
    assert b"table.path.file was" in stale
    refused = kedro("--params", "storage.credentials=null").stdout
    assert str(bucket).encode() in refused and b"Traceback" not in refused

    written = [*files_under(bucket).values(), project / "mlflow.db"]
    written += files_under(project / "mlartifacts").values()
    for content in (done.stdout, stale, refused, *(file.read_bytes() for file in written)):
        assert s3_server["secret"].encode() not in content
        assert s3_server["key"].encode() not in content
