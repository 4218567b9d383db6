import time
import warnings

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client, get_task_stream

from latentiv import LatentIV

pytestmark = pytest.mark.slow


def saved_model(folder, table):
    model = LatentIV(2, "linear", "linear")
    model.fit(table.filter(like="x"), table["y"], table[["a", "b", "c"]]).save(folder)
    return model


def test_memory_does_not_grow_with_the_file(tmp_path, start, script, make_trial):
    rng = np.random.default_rng(0)
    table = make_trial(50_000)
    table = table.join(pd.DataFrame(rng.normal(size=(len(table), 46))).add_prefix("x_"))
    model = saved_model(tmp_path / "model", table.head(2_000))
    block, peaks = pa.Table.from_pandas(table), []
    for blocks in (4, 40):  # 80 MB and 800 MB of features
        with pq.ParquetWriter(
            tmp_path / "rows.parquet", block.schema, use_dictionary=False
        ) as file:
            for _ in range(blocks):
                file.write_table(block)
        arguments = ("predict", "model", "rows.parquet", "--out", "answers.parquet")
        process = start(script("latentiv"), *arguments, cwd=tmp_path)
        peak = 0
        while process.poll() is None:
            peak = max(peak, resident(process))
        assert process.returncode == 0, process.stdout.read()
        peaks.append(peak)
    (tmp_path / "rows.parquet").unlink()
    assert peaks[1] - peaks[0] < 200e6
    answers = pd.read_parquet(tmp_path / "answers.parquet")
    assert len(answers) == 2_000_000
    np.testing.assert_allclose(answers.tail(len(table)), model.estimate(table))


def resident(process):
    time.sleep(0.02)
    try:
        return psutil.Process(process.pid).memory_info().rss
    except psutil.NoSuchProcess:
        return 0


def test_a_cluster_gives_the_same_rows_in_order(
    tmp_path, start, script, invoke, make_trial, free_port
):
    table = make_trial(2_000)
    model = saved_model(tmp_path / "model", table)
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    address, loopback = f"tcp://127.0.0.1:{free_port}", ("--host", "127.0.0.1", "--no-dashboard")
    quiet = ("--dashboard-address", "127.0.0.1:0")
    start(script("dask"), "scheduler", "--port", free_port, *loopback, *quiet, cwd=tmp_path)
    for _ in range(2):
        start(script("dask"), "worker", address, "--nthreads", 1, "--no-nanny", *loopback, *quiet)
    arguments = ("predict", tmp_path / "model", tmp_path / "rows.parquet", "--scheduler", address)
    with Client(address, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        with get_task_stream(client) as stream:
            assert invoke(*arguments, "--out", tmp_path / "out.parquet").exit_code == 0
        assert sum("answer_part" in task["key"] for task in stream.data) == 20
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), model.estimate(table))

    table.assign(x1=table["x1"] + 50, a=400).to_parquet(
        tmp_path / "rows.parquet", row_group_size=100
    )
    for options, message in [
        ([], "2,000 of 2,000 rows"),
        (["--do"], "outside the training actions"),
    ]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            invoke(*arguments, *options, "--out", tmp_path / "out.parquet")
        assert sum(message in str(warning.message) for warning in caught) == 1

    table.drop(columns="x1").to_parquet(tmp_path / "rows.parquet")
    result = invoke(*arguments, "--out", tmp_path / "out.parquet")
    assert result.exit_code == 1 and "'x1'" in result.stderr


def test_a_dead_scheduler_gets_one_message(tmp_path, invoke, make_trial, trial_file, free_port):
    saved_model(tmp_path / "model", make_trial())
    address = f"127.0.0.1:{free_port}"
    out = tmp_path / "out.csv"
    result = invoke("predict", tmp_path / "model", trial_file, "--scheduler", address, "--out", out)
    assert result.exit_code == 1 and f"No Dask scheduler answers at {address}" in result.stderr
    assert not out.exists()
