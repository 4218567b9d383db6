"""Every release must open what release 0.1.0 stored.

Each test runs in a new process, which has imported nothing that a user's would not have.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentiv import LatentIV

SAVED = Path(__file__).with_name("format_1")
MODELS = sorted(path.stem for path in (SAVED / "models").glob("*.csv"))


def in_a_new_process(script, *arguments):
    preamble = f"import sys; sys.path.append({str(SAVED)!r}); import questions\n"
    command = [sys.executable, "-B", "-c", preamble + script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", MODELS)
def test_a_model_repeats_its_answers_also_once_saved_again(name, tmp_path):
    in_a_new_process(
        """
import pandas as pd
from latentiv import LatentIV
folder, rows, out = sys.argv[1:]
for copy in ("first", "second"):
    model = LatentIV.load(folder)
    assert ("torch" in sys.modules) <= (not hasattr(model, "feature_names_in_"))
    questions.answers(model, pd.read_csv(rows)).to_csv(f"{out}/{copy}.csv", index=False)
    model.save(folder := f"{out}/model")
""",
        *(SAVED / "models" / name, SAVED / "rows.csv", tmp_path),
    )
    expected = pd.read_csv(SAVED / "models" / f"{name}.csv")
    if name == "binary":  # the changelog has both changes; the effect is tested below
        expected = expected.drop(columns=["effect: effect", "do at features: upper"])
    for copy in ("first", "second"):
        found = pd.read_csv(tmp_path / f"{copy}.csv")
        assert_allclose(found[expected.columns], expected, rtol=1e-4, atol=1e-5)


def test_a_binary_outcomes_average_effect_is_the_stored_one():
    model, rows = LatentIV.load(SAVED / "models/binary"), pd.read_csv(SAVED / "rows.csv")
    expected = pd.read_csv(SAVED / "models/binary.csv")["effect: effect"]
    assert_allclose(model.effect(rows[:1], rows), expected, rtol=1e-4, atol=1e-5)


def test_a_model_keeps_its_checks_and_summary():
    model = LatentIV.load(SAVED / "models/default")
    assert model.diagnostics_.loc["relevance", "verdict"] == "pass"
    assert "arm: a to b" in model.summary()


def test_the_command_line_predicts_with_a_model(tmp_path):
    arguments = SAVED / "models/default", SAVED / "rows.csv", "--do", "--out", tmp_path / "do.csv"
    subprocess.run([sys.executable, "-m", "latentiv", "predict", *arguments], check=True)
    expected = pd.read_csv(SAVED / "models/default.csv")["do: estimate"]
    assert_allclose(pd.read_csv(tmp_path / "do.csv")["estimate"], expected, rtol=1e-4)


def test_all_42_kinds_of_record_open():
    manifests = [*SAVED.rglob("latentiv.json")]
    kinds = {kind for m in manifests for kind in re.findall(r'"record": "(\w+)"', m.read_text())}
    assert len(kinds) == 42
    script = (
        "from latentiv.storage import load_record; print(len([*map(load_record, sys.argv[1:])]))"
    )
    assert int(in_a_new_process(script, *(m.parent for m in manifests))) == len(manifests)


@pytest.mark.parametrize(
    ("pipelines", "tolerance"),
    [
        (["evaluation", "reporting"], 1e-3),
        (["second_stage", "diagnostics", "evaluation"], 0.02),
        (["first_stage", "second_stage", "evaluation"], 0.02),
    ],
)
def test_a_partial_run_continues_from_a_catalog(tmp_path, pipelines, tolerance):
    folder = shutil.copytree(SAVED / "catalog", tmp_path / "catalog")
    (stored,) = folder.glob("data/*/metrics.json/*/metrics.json")
    script = """
import json
from latentiv.project.runs import run_pipeline
run = run_pipeline(sys.argv[2:], sys.argv[1], questions.CATALOG_PARAMETERS)
print(json.dumps(run.load("metrics")))
"""
    found = json.loads(in_a_new_process(script, folder, *pipelines))
    for name in ("latent_r2", "effect_error"):
        assert found[name] == pytest.approx(json.loads(stored.read_text())[name], abs=tolerance)
