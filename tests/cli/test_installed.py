"""The command line, installed in a new environment outside the checkout."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git URL"])
def test_fit_and_predict(tmp_path, copy_checkout, fit_arguments, trial_file, source):
    checkout, work = copy_checkout(tmp_path / "checkout"), tmp_path / "work"
    work.mkdir()
    package = f"git+{checkout.as_uri()}"
    if source == "wheel":  # by way of the source distribution, which must be complete too
        run(sys.executable, "-m", "build", "--no-isolation", "-o", "dist", checkout, cwd=work)
        (package,) = work.glob("dist/*.whl")

    # The dependencies are this environment's, by path; its editable latentiv does not come along.
    run(sys.executable, "-m", "venv", "--without-pip", "env", cwd=work)
    (site,) = work.glob("env/lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python, latentiv = work / "env/bin/python", work / "env/bin/latentiv"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, package, cwd=work)
    checkout.rename(tmp_path / "gone")

    where = run(python, "-c", "import latentiv; print(latentiv.__file__)", cwd=work).stdout
    assert Path(where.strip()).is_relative_to(site) and (site / "latentiv/py.typed").exists()
    assert run(latentiv, *fit_arguments("out", "--quiet"), cwd=work).stderr == ""
    assert json.loads((work / "out/summary.json").read_text())["rows"] == 400
    assert (work / "out/mlflow.db").exists()
    run(latentiv, "predict", "out/model", trial_file, "--do", "--out", "do.csv", cwd=work)
    assert pd.read_csv(work / "do.csv").shape == (400, 3)
    assert {path.name for path in work.iterdir()} <= {"dist", "env", "out", "do.csv"}

    # A built-in study is found and its cells run in worker processes.
    others = [f"--skip={method}" for method in ("InfoNCE", "Auxiliary", "default")]
    run(latentiv, "study", "infoiv-recovery", "--quick", "--workers=1", *others, cwd=work)
    assert (work / "data/studies/infoiv-recovery-quick/figure-2a.png").exists()
