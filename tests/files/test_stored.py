"""Features that stay in their file: in blocks, under a memory cap, and on a cluster."""

import subprocess
import sys

import dask.array
import numpy as np
import pandas as pd
import pytest

from latentiv import LatentIV, files
from latentiv.core import matrix
from latentiv.encoders.preprocessing import reduction
from latentiv.files import stored
from latentiv.project.cluster import connect

LINEAR = {"encoder": "linear", "second_stage": "linear"}
OPTIONS = ["--instruments", "a*", "--outcome", "y", "--encoder", "linear"]
OPTIONS += ["--second-stage", "linear", "--no-mlflow", "--quiet"]


def spectra(rows, columns):
    """Two latents in many noisy columns, and the table of instruments and outcome."""
    rng = np.random.default_rng([0, 1])
    a, v = rng.normal(size=(2, rows, 2))
    x = (a + v).astype("f") @ np.random.default_rng(0).standard_normal((2, columns), "f")
    x += rng.standard_normal(x.shape, "f")
    y = (a + v) @ [2, -1] + v[:, 0] + 0.3 * rng.normal(size=rows)
    return x, pd.DataFrame(a).add_prefix("a").assign(y=y)


def wide(x, table):
    return pd.DataFrame(x).add_prefix("x").join(table)


def fit(x, table):
    return LatentIV(**LINEAR).fit(x, table["y"], table[["a0", "a1"]])


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small table takes every path of a large one."""
    monkeypatch.setattr(matrix, "LARGE_CELLS", 100_000)
    monkeypatch.setattr(matrix, "BLOCK_CELLS", 50_000)
    monkeypatch.setattr(stored, "_GROUP_CELLS", 100_000)
    monkeypatch.setattr(reduction, "_FITTED_CELLS", 100_000)


@pytest.mark.parametrize("source", ["npy", "parquet", "row groups", "dask"])
def test_every_source_gives_the_fit_in_memory(source, small_blocks, tmp_path):
    x, table = spectra(2_000, 200)
    if source == "npy":
        np.save(tmp_path / "x.npy", x)
        opened = files.read_features(table, feature_file=tmp_path / "x.npy")
    elif source == "dask":
        opened = dask.array.from_array(x, (700, 64))
    else:
        size = 300 if source == "row groups" else None
        wide(x, table).to_parquet(tmp_path / "x.parquet", row_group_size=size)
        opened = files.open_features(tmp_path / "x.parquet", ["x*"])
    assert not isinstance(opened, np.ndarray | None)
    found = fit(opened, table).predict(opened)
    assert found == pytest.approx(fit(x, table).predict(x), abs=1e-3)
    assert np.polyfit(table["a0"], found, 1)[0] == pytest.approx(2, abs=0.2)


def test_rows_with_missing_values_are_dropped_from_a_file(small_blocks, tmp_path):
    x, table = spectra(2_000, 200)
    x[[3, 1_500], [0, 150]] = np.nan
    wide(x, table).to_parquet(tmp_path / "x.parquet")
    opened = files.open_features(tmp_path / "x.parquet", ["x*"])
    with pytest.warns(UserWarning, match="Dropped 2 of"):
        model = LatentIV(**LINEAR, missing="drop").fit(opened, table["y"], table[["a0", "a1"]])
    whole = ~np.isnan(x).any(1)
    assert model.schema_.dropped_rows == 2
    assert model.coef_ == pytest.approx(fit(x[whole], table[whole]).coef_, abs=1e-3)


@pytest.mark.slow
def test_two_workers_read_the_file_and_give_the_fit_in_memory(tmp_path, invoke):
    x, table = spectra(41_000, 1_000)
    wide(x, table).to_parquet(tmp_path / "x.parquet", row_group_size=4_000)
    with connect(None, workers=2) as client:
        options = ["--features", "x*", "--scheduler", client.scheduler.address]
        result = invoke("fit", tmp_path / "x.parquet", *OPTIONS, *options, "--out", tmp_path / "o")
        tasks = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert result.exit_code == 0, result.output
    assert len(tasks) == 2
    assert min(tasks.values()) > 0
    assert sum(file.stat().st_size for file in (tmp_path / "o").rglob("*")) < x.nbytes / 6
    found = LatentIV.load(tmp_path / "o/model").predict(x[:100])
    assert found == pytest.approx(fit(x, table).predict(x[:100]), abs=1e-3)


# Linux keeps a process's peak in /proc. Unlike `ru_maxrss`, it does not start from its parent's.
_FIT_WITH_PEAK = """
import os, pandas
os.cpu_count = lambda: 2  # each thread holds a block
from latentiv import LatentIV, files
table = pandas.read_parquet("table.parquet")
x = files.read_features(table, feature_file="x.npy")
model = LatentIV(encoder="linear", second_stage="linear")
model.fit(x, table["y"], table[["a0", "a1"]]).save("model")
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_file_of_three_times_the_memory_gives_the_fit_in_memory(tmp_path):
    x, table = spectra(220_000, 4_000)
    np.save(tmp_path / "x.npy", x)
    table.to_parquet(tmp_path / "table.parquet")
    kilobytes = subprocess.check_output([sys.executable, "-c", _FIT_WITH_PEAK], cwd=tmp_path)
    (tmp_path / "x.npy").unlink()
    assert 1024 * int(kilobytes) < x.nbytes / 3
    found = LatentIV.load(tmp_path / "model").predict(x[:100])
    assert found == pytest.approx(fit(x, table).predict(x[:100]), abs=1e-3)
