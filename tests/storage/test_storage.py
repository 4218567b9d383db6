"""Saving and loading: whole models only, and nobody else's files harmed."""

import json
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import latentiv
from latentiv import InputError, LatentIV
from latentiv.storage import load_record, save_record

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def folder(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    return tmp_path / "model"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def save_in_a_process(folder, preamble):
    script = f"""
import os, resource, signal, sys
import numpy as np
from latentiv.storage import save_record
{preamble}
save_record({{"value": np.ones(100_000)}}, sys.argv[1])
"""
    return subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)


def test_a_reloaded_model_is_the_same_model(study, fitted, folder):
    model = LatentIV.load(folder)
    assert sorted(path.suffix for path in folder.iterdir()) == [".json", ".safetensors"]
    assert model.get_params() == fitted.get_params()
    assert model.summary() == fitted.summary()
    assert_array_equal(model.estimate_do(study.A, study.X), fitted.estimate_do(study.A, study.X))
    pd.testing.assert_frame_equal(model.diagnostics_, fitted.diagnostics_)


def test_a_model_trained_on_a_gpu_loads_without_one(study, fitted, tmp_path):
    """A model holds NumPy arrays alone, so all that a GPU leaves in it is the setting."""
    options = fitted.options_.model_copy(update={"device": "cuda:1"})
    LatentIV.from_parts(options, fitted.schema_, fitted.model_, fitted.checks_).save(tmp_path)
    model = LatentIV.load(tmp_path)
    assert model.device == "cuda:1"
    assert_array_equal(model.predict(study.X), fitted.predict(study.X))


def test_saving_again_replaces_the_model_and_nothing_else(linear, study, folder):
    theirs = {folder / name: b"mine" for name in ("notes.txt", "model.json", "a.safetensors")}
    for path, data in theirs.items():
        path.write_bytes(data)
    study.fit(linear(latent_dim=1)).save(folder)
    assert LatentIV.load(folder).latent_dim_ == 1
    assert theirs.items() <= contents(folder).items() and len(contents(folder)) == 5


@pytest.mark.parametrize(
    "text", ["my notes", "[]", '{"a": 1}', '{"format_version": 1, "arrays": "../precious"}']
)
def test_a_file_of_the_same_name_that_is_not_ours_is_kept(fitted, folder, text):
    (folder.parent / "precious").write_text("mine")
    (folder / "latentiv.json").write_text(text)
    before = contents(folder.parent)
    with pytest.raises(InputError, match="not replaced"):
        fitted.save(folder)
    assert contents(folder.parent) == before


def test_saving_over_a_file_is_refused(fitted, tmp_path):
    (tmp_path / "model").write_text("mine")
    with pytest.raises(InputError, match="is a file"):
        fitted.save(tmp_path / "model")
    assert (tmp_path / "model").read_text() == "mine"


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:-20] + bytes([data[-20] ^ 1]) + data[-19:],
    ],
    ids=["truncated", "empty", "one bit"],
)
@pytest.mark.parametrize("pattern", ["*.json", "*.safetensors"])
def test_a_damaged_model_is_refused(folder, pattern, damage):
    (path,) = folder.glob(pattern)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="damaged or incomplete"):
        LatentIV.load(folder)


def test_a_folder_without_a_whole_model_is_refused(folder):
    with pytest.raises(InputError, match=r"not a saved latentiv model.*Did you mean"):
        LatentIV.load(folder.parent)
    next(folder.glob("*.safetensors")).unlink()
    with pytest.raises(InputError, match="damaged or incomplete"):
        LatentIV.load(folder)
    save_record({"z": np.zeros(3)}, folder)
    with pytest.raises(InputError, match="not a whole LatentIV model"):
        LatentIV.load(folder)


def test_a_newer_format_is_neither_read_nor_replaced(fitted, folder):
    path = folder / "latentiv.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    for attempt in (LatentIV.load, fitted.save):
        with pytest.raises(InputError, match=r"newer format 99.*Upgrade latentiv"):
            attempt(folder)


@pytest.mark.parametrize("replaces", [False, True])
def test_a_kill_at_each_step_of_a_save_leaves_the_old_record_or_the_new(tmp_path, replaces):
    seen = set()
    for step in range(100):
        folder = tmp_path / str(step)
        if replaces:
            save_record({"value": np.zeros(100_000)}, folder)
        result = save_in_a_process(
            folder,
            f"""
steps = iter(range({step}))
def die(event, arguments):
    if event in ("open", "os.chmod", "os.rename", "os.remove") and next(steps, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(die)
""",
        )
        seen.add(load_record(folder)["value"].mean() if folder.exists() else None)
        save_record({"value": 2}, folder)
        assert load_record(folder) == {"value": 2}
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 0 and step > 3
    assert seen == {0.0 if replaces else None, 1.0}


@pytest.mark.parametrize("room", [10, 100_000])
def test_a_full_disk_keeps_the_earlier_model_and_leaves_no_debris(folder, room):
    before = contents(folder.parent)
    for target in (folder, folder.parent / "new"):
        result = save_in_a_process(
            target, f"resource.setrlimit(resource.RLIMIT_FSIZE, [{room}] * 2)"
        )
        assert "OSError" in result.stderr
    assert contents(folder.parent) == before


def test_saves_and_loads_at_once_never_mix_two_records(tmp_path):
    def save_and_load(number):
        save_record({"number": number, "array": np.full(1_000, number)}, tmp_path / "shared")
        found = load_record(tmp_path / "shared")
        return (found["array"] == found["number"]).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(save_and_load, range(60)))


def test_a_copied_folder_is_a_whole_model(study, fitted, folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "a copy é")
    shutil.rmtree(folder)
    assert_array_equal(LatentIV.load(str(copy)).predict(study.X), fitted.predict(study.X))


def test_every_record_of_the_package_is_found_by_its_name_alone():
    source = "".join(path.read_text() for path in Path(latentiv.__file__).parent.rglob("*.py"))
    script = """
import sys
from latentiv.storage.registry import make_record
for name in sys.argv[1:]:
    try:
        make_record(name, {})
    except TypeError:  # found, and short of its fields
        pass
"""
    names = re.findall(r'^@record\("(\w+)"\)', source, re.MULTILINE)
    assert len(names) > 40
    subprocess.run([sys.executable, "-c", script, *names], check=True)
