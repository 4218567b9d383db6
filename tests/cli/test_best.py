"""`latentiv best`, and dummy-coded arms in the commands and requests that read a saved model."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentiv import LatentIV
from latentiv.tracking import requests

GOAL = ["--bounds", "dose=0,4", "--bounds", "heat (C)=0,2", "--constraints", "dose + heat (C) <= 3"]


@pytest.fixture(scope="module")
def table():
    """The yield is dose + 2 heat + age, and 1 more in arm b or 0.5 in arm c."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 4, (400, 3)), columns=["dose", "heat (C)", "age"])
    table["arm"] = rng.choice([*"abc"], 400)
    v = 0.01 * rng.normal(size=400)
    x = table["dose"] + 2 * table["heat (C)"] + table["arm"].map({"a": 0, "b": 1, "c": 0.5}) + v
    return table.assign(x=x, crop=x + table["age"] + v + 0.01 * rng.normal(size=400))


def save(table, instruments, folder):
    model = LatentIV(encoder="identity", second_stage="linear")
    model.fit(table[["x"]], table["crop"], instruments, table[["age"]]).save(folder)
    return folder


@pytest.fixture(scope="module")
def model(table, tmp_path_factory):
    return save(
        table, table[["dose", "heat (C)", "arm"]], tmp_path_factory.mktemp("best") / "model"
    )


def test_the_answer_is_printed_and_written_as_json(model, invoke, tmp_path):
    more = ["--cost", "dose=0.2", "--cost", "arm[b]=0.8", "--controls", "age=1", "--level", "0.9"]
    done = invoke("best", model, *GOAL, *more, "--out", tmp_path / "best.json")
    found = json.loads((tmp_path / "best.json").read_text())
    assert found["action"] == {"dose": 1, "heat (C)": 2, "arm": "c"}
    assert (found["estimate"], found["cost"]) == pytest.approx((6.5, 0.2), abs=0.01)
    expected = LatentIV.load(model).best_action(
        {"dose": (0, 4), "heat (C)": (0, 2)}, True, 0.9, {"age": 1}, ["dose + heat (C) <= 3"]
    )
    assert found["upper"] - found["lower"] == pytest.approx(expected.upper - expected.lower, 0.1)
    for words in ("highest crop", "heat (C)  2\n", "90% interval", "Cost: 0.2, which makes it 6."):
        assert words in done.stdout


def test_a_minimum_is_written_as_a_row_that_predict_reads(model, invoke, tmp_path):
    goal = ["--minimize", "--bounds", "arm=b,c", "--bounds", "dose=1", "--bounds", "heat (C)=1,2"]
    assert "lowest" in invoke("best", model, *goal, "--out", tmp_path / "best.csv").stdout
    invoke("predict", model, tmp_path / "best.csv", "--do", "--out", tmp_path / "again.csv")
    row, again = (pd.read_csv(tmp_path / name).iloc[0] for name in ("best.csv", "again.csv"))
    assert row[["dose", "heat (C)", "arm"]].tolist() == [1, 1, "c"]
    assert row["estimate"] == pytest.approx(again["estimate"])


def test_an_instrument_may_be_named_like_a_result(table, invoke, tmp_path):
    folder = save(table, table[["dose"]].set_axis(["distance"], axis=1), tmp_path / "model")
    invoke("best", folder, "--bounds", "distance=1,3", "--out", tmp_path / "best.csv")
    assert pd.read_csv(tmp_path / "best.csv").loc[0, ["distance", "best_distance"]].tolist() == [
        3,
        0,
    ]


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--bounds", "dose"], 2, "write NAME=VALUES"),
        (["--bounds", "dose=0,1", "--bounds", "dose=2"], 2, "'dose' twice"),
        (["--cost", "dose=cheap"], 2, "'cheap' is not a valid float"),
        (["--out", "best.txt"], 2, "must end in"),
        (["--bounds", "doze=0,1"], 1, "Did you mean 'dose'"),
        (["--bounds", "dose=low,high"], 1, "finite (low, high) pair"),
        (["--constraints", "dose >= 9"], 1, "No action meets 'dose >= 9'"),
        (["--controls", "aeg=3"], 1, "lacks 'age'"),
    ],
)
def test_mistakes_get_one_message(model, invoke, options, status, message):
    done = invoke("best", model, *options)
    assert done.exit_code == status and message in done.stderr and not done.stdout


def test_the_models_own_files_are_not_overwritten(model, invoke):
    (manifest,) = model.glob("*.json")
    assert "into the model" in invoke("best", model, "--out", manifest).stderr
    assert LatentIV.load(model).latent_dim_ == 1


def test_dummy_coded_arms_keep_their_columns_in_files_and_requests(table, invoke, tmp_path):
    arms = pd.get_dummies(table[["dose", "heat (C)", "arm"]])
    folder, planned = save(table, arms, tmp_path / "model"), tmp_path / "planned.csv"
    assert "arm_a     0\n  arm_b     1\n  arm_c     0\n" in invoke("best", folder).stdout
    arms.to_csv(planned, index=False)  # as True and False
    invoke("predict", folder, planned, "--do", "--out", tmp_path / "answers.csv")
    defaults = {
        spelling: default
        for name, (_, default) in requests.PARAMETERS.items()
        for spelling in requests.spellings(name)
    }
    served = requests.answer(LatentIV.load(folder), arms.to_dict("list"), defaults | {"do": True})
    for answers in (pd.read_csv(tmp_path / "answers.csv"), served):
        assert_allclose(answers["estimate"], table["x"] + table["age"].mean(), atol=0.05)


@pytest.mark.slow
def test_the_command_imports_nothing_heavy(model, script, tmp_path):
    command = [sys.executable, "-X", "importtime", script("latentiv"), "best", model, *GOAL]
    done = subprocess.run(
        [*command, "--out", tmp_path / "best.csv"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "Best action" in done.stdout
    assert "scipy" in imported and not imported & {"torch", "kedro", "mlflow"}
