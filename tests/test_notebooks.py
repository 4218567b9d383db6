"""The notebooks and the library's manual run as they are written."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]
# Each notebook, and how many figures it draws.
NOTEBOOKS = {
    "1_quick_start": 2,
    "2_unseen_actions": 1,
    "3_card_study": 0,
    "4_versions_and_runs": 1,
    "5_screen": 1,
}


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_every_notebook_is_listed_and_committed_without_output():
    assert sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb")) == list(NOTEBOOKS)
    assert not any(outputs(read(name)) for name in NOTEBOOKS)


@pytest.mark.slow
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_a_notebook_runs_and_draws_its_figures(name, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    notebook = NotebookClient(read(name), timeout=600).execute(cwd=str(tmp_path))
    figures = [output for output in outputs(notebook) if "image/png" in output.get("data", {})]
    assert len(figures) == NOTEBOOKS[name]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_example_of_a_screen_runs():
    page, names = (ROOT / "docs/scale.md").read_text(encoding="utf-8"), {}
    exec(re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL)[0], names)
    assert names["cells"].obsm["latents"].shape == (5_000, 2)


@pytest.mark.slow
def test_the_examples_of_the_manual_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, flags=re.DOTALL)), names)
    assert names["best"].lower < names["best"].estimate < names["best"].upper
    assert names["classic"].coef_ == pytest.approx([0.1315], abs=5e-5)
