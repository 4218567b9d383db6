"""AnnData in memory, backed and as a file, through the library, the command line and Kedro."""

import numpy as np
import pandas as pd
import pytest

from latentiv import InputError, LatentIV
from latentiv.project.runs import run_pipeline
from latentiv.simulation import Screen, simulate_screen

anndata = pytest.importorskip("anndata")

LINEAR = {"encoder": "linear", "second_stage": "linear"}
OPTIONS = ["--instruments", "guide", "--outcome", "growth", "--controls", "batch"]
OPTIONS += ["--encoder", "linear", "--second-stage", "linear"]


@pytest.fixture(scope="module")
def data():
    sizes = {"cells": 1_500, "genes": 300, "guides": 50, "nuisances": 3, "batches": 3}
    return simulate_screen(Screen(**sizes, programme=0.3, depth=600)).to_anndata()


def fit(data, **more):
    return LatentIV(**LINEAR).fit(data, "growth", instruments="guide", controls=["batch"], **more)


@pytest.fixture(scope="module")
def expected(data):
    obs = data.obs
    model = LatentIV(**LINEAR).fit(data.X, obs["growth"], obs[["guide"]], obs[["batch"]])
    return pytest.approx(np.asarray(model.predict(data.X, obs[["batch"]])), abs=2e-3)


@pytest.fixture(scope="module")
def layered(data, tmp_path_factory):
    """A file whose `.X` is scaled noise, with the counts in a layer."""
    copy, path = data.copy(), tmp_path_factory.mktemp("screen") / "screen.h5ad"
    copy.layers["counts"] = copy.X
    copy.X = np.random.default_rng(0).normal(size=copy.shape).astype("f")
    copy.write_h5ad(path)
    return path


def test_roles_are_columns_of_obs_and_names_carry_through(data, expected):
    model, copy = fit(data), data.copy()
    assert model.predict(data).to_numpy() == expected
    assert model.predict(data[:, ::-1]).to_numpy() == expected
    copy.obsm["latents"] = model.transform(data)
    assert list(copy.obsm["latents"]) == ["z0", "z1"]
    assert list(model.inverse_transform(copy.obsm["latents"][:2])) == list(data.var_names)


@pytest.mark.parametrize("layout", ["csr", "csc", "dense"])
def test_a_backed_file_gives_the_fit_in_memory(data, expected, tmp_path, layout):
    copy = data.copy()
    copy.X = copy.X.toarray() if layout == "dense" else copy.X.asformat(layout)
    copy.write_h5ad(tmp_path / "screen.h5ad", compression="gzip")
    backed = anndata.read_h5ad(tmp_path / "screen.h5ad", backed="r")
    assert fit(backed).predict(backed).to_numpy() == expected


def test_a_backed_view_is_its_own_cells(data, tmp_path):
    data.write_h5ad(tmp_path / "screen.h5ad")
    backed = anndata.read_h5ad(tmp_path / "screen.h5ad", backed="r+")
    kept, model = (data.obs["batch"] != "batch2").to_numpy(), fit(data)
    pd.testing.assert_series_equal(model.predict(backed[kept]), model.predict(data[kept]))


def test_a_model_reads_the_layer_that_it_was_fitted_on(layered, expected):
    data = anndata.read_h5ad(layered)
    assert fit(data, layer="counts").predict(data).to_numpy() == expected
    with pytest.raises(InputError, match=r"no layer 'count'.*'counts'"):
        fit(data, layer="count")
    with pytest.raises(InputError, match=r"'grwth', which is no column of \.obs.*growth"):
        LatentIV().fit(data, "grwth", "guide")


def test_the_command_line_fits_and_predicts_a_layer(layered, expected, invoke, tmp_path):
    out, answers = tmp_path / "out", tmp_path / "answers.csv"
    result = invoke("fit", layered, *OPTIONS, "--layer", "counts", "--out", out, "--no-mlflow")
    assert result.exit_code == 0, result.output
    assert "taken as counts" in (out / "report.html").read_text(encoding="utf-8")
    result = invoke("predict", out / "model", layered, "--out", answers)
    assert result.exit_code == 0, result.output
    assert pd.read_csv(answers)["estimate"].to_numpy() == expected


def test_the_catalog_names_the_file_and_notices_its_change(data, expected, tmp_path):
    path, project = tmp_path / "screen.h5ad", tmp_path / "project"
    data.write_h5ad(path)
    table = {"path": str(path), "instruments": "guide", "outcome": "growth", "controls": "batch"}
    parameters = {"table": table, "model": LINEAR, "tracking": {"enabled": False}}
    run = run_pipeline("analysis", project, parameters)
    assert run.load("model").predict(data).to_numpy() == expected
    sample = run.load("sample")
    assert (sample.x.load() != data.X).nnz == 0

    data[:100].write_h5ad(path)
    with pytest.raises(InputError, match="has changed or moved"):
        sample.x.load()
