"""scikit-learn's conventions, pandas labels, notebooks, imports and repeatability."""

import pickle
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from latentiv import InputError, LatentIV, NotIdentifiedError
from latentiv.core import limits


class WithInstruments(LatentIV):
    """scikit-learn's checks pass only X and y, so this makes up instruments that move X."""

    def fit(self, X, y, sample_weight=None):
        try:
            values = np.nan_to_num(np.asarray(X.toarray() if sparse.issparse(X) else X, float))
            total = np.clip(values.reshape(len(values), -1), -1e6, 1e6).sum(axis=1)
            instruments = total + 0.01 * np.sin(1e3 * total)
        except TypeError, ValueError, np.exceptions.ComplexWarning:
            instruments = np.zeros(len(X))
        return super().fit(X, y, instruments=instruments, sample_weight=sample_weight)


TOO_FEW_ROWS = "its 10 to 15 rows cannot show that instruments move X; see test_rows.py"
NOT_APPLICABLE = {
    "check_fit1d": "a flat X is one observed treatment",
    "check_dtype_object": "a cell that is no number is an InputError, not a TypeError",
    "check_estimators_nan_inf": TOO_FEW_ROWS,
    "check_sample_weight_equivalence_on_dense_data": TOO_FEW_ROWS,
    "check_sample_weight_equivalence_on_sparse_data": TOO_FEW_ROWS,
}
if Version(sklearn.__version__) < Version("1.9"):
    NOT_APPLICABLE["check_n_features_in_after_fitting"] = TOO_FEW_ROWS


@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
@estimator_checks.parametrize_with_checks(
    [WithInstruments(latent_dim=1, encoder="linear", second_stage="linear")],
    expected_failed_checks=lambda estimator: NOT_APPLICABLE,
)
def test_scikit_learns_checks(estimator, check, monkeypatch):
    monkeypatch.setattr(limits, "FEWEST_ROWS", 5)  # several checks fit a dozen rows
    monkeypatch.setattr(limits, "SPARE_ROWS", 3)
    check(estimator)


def test_results_carry_the_index_and_arrays_stay_arrays(study, fitted):
    X, A = study.X[::-3], study.A[::-3]
    results = [
        *(fitted.predict(X), *fitted.predict_interval(X), fitted.estimate(X)),
        *(fitted.effect(X, X + 1), *fitted.effect_interval(X.iloc[0], X)),
        *(fitted.predict_do(A), *fitted.predict_do_interval(A), fitted.action_distance(A)),
        *(fitted.transform(X), fitted.inverse_transform(fitted.transform(X))),
    ]
    for result in results:
        pd.testing.assert_index_equal(result.index, X.index)
    assert fitted.predict(X).name == "growth"
    assert type(fitted.predict(X.to_numpy())) is type(fitted.transform(X.to_numpy())) is np.ndarray


@pytest.mark.parametrize(
    "action",
    [
        {"light": 0, "heat": 2, "dose": 1},
        {"dose": [1], "heat": [2], "light": [0]},
        pd.Series({"light": 0, "heat": 2, "dose": 1}),
        [1, 2, 0],
    ],
)
def test_one_action_in_any_natural_form(fitted, action):
    assert_allclose(fitted.predict_do(action), fitted.predict_do(np.array([[1.0, 2.0, 0.0]])))


def test_set_output_and_a_pipeline(linear, study, fitted):
    pipeline = make_pipeline(StandardScaler(), linear()).set_output(transform="pandas")
    pipeline.fit(study.X, study.y, latentiv__instruments=study.A)
    assert list(pipeline.transform(study.X).columns) == ["z0", "z1"]
    assert_allclose(pipeline.predict(study.X), fitted.predict(study.X), atol=1e-6)

    alone = linear().set_output(transform="pandas")
    z = alone.fit_transform(study.X.to_numpy(), study.y, instruments=study.A)
    assert list(z.columns) == ["z0", "z1"]


def test_metadata_routing_passes_the_instruments(linear, study, fitted):
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(linear().set_fit_request(instruments=True))
        pipeline.fit(study.X, study.y, instruments=study.A)
        assert_allclose(pipeline.predict(study.X), fitted.predict(study.X))


def test_clone_forgets_the_fit_and_pickle_keeps_it(study, fitted):
    assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(study.X), fitted.predict(study.X))
    assert clone(fitted).get_params() == fitted.get_params()
    with pytest.raises(NotFittedError):
        clone(fitted).predict_do(study.A)


def test_a_refused_fit_leaves_the_earlier_one(linear, study, fitted):
    model = study.fit(linear())
    idle = study.A - study.X.to_numpy() @ np.linalg.lstsq(study.X, study.A)[0]
    with pytest.raises(NotIdentifiedError):
        study.but(X=study.X.add_prefix("new"), A=idle).fit(model)
    assert_array_equal(model.predict(study.X), fitted.predict(study.X))


def test_controls_that_the_fit_never_had_are_refused(study, fitted):
    with pytest.raises(InputError, match="fitted without controls"):
        fitted.predict_do(study.A, controls=np.ones(400))


def test_a_notebook_shows_the_summary_with_names_as_text(linear, study):
    hostile = "<script>alert(1)</script>"
    study = study.but(y=study.y.rename(hostile), A=study.A.rename(columns={"dose": "<b>dose"}))
    page = study.fit(linear())._repr_mimebundle_()["text/html"]
    assert "&lt;script&gt;" in page and "&lt;b&gt;dose" in page and "relevance" in page
    assert "<script>" not in page and "<b>" not in page
    assert "LatentIV" in linear()._repr_mimebundle_()["text/html"]


def test_imports_stay_light():
    script = """
import sys, latentiv
assert not {"numpy", "pandas", "sklearn"} & set(sys.modules)
latentiv.LatentIV()
assert not {"kedro", "matplotlib", "mlflow", "torch"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_package_declares_its_types():
    assert files("latentiv").joinpath("py.typed").is_file()


def test_the_same_seed_gives_identical_numbers_in_another_process(make, study, tmp_path):
    script = """
import pickle, sys
from pathlib import Path
model, X, y, A = pickle.loads(Path(sys.argv[1]).read_bytes())
model.fit(X, y, instruments=A).save(sys.argv[2])
"""
    (tmp_path / "job").write_bytes(pickle.dumps((make(), study.X, study.y, study.A)))
    subprocess.run([sys.executable, "-c", script, tmp_path / "job", tmp_path / "model"], check=True)
    here, there = study.fit(make()), LatentIV.load(tmp_path / "model")
    for model in (here, there):  # predicting twice, and after a reload
        assert_array_equal(model.estimate(study.X), here.estimate(study.X))
        assert_array_equal(model.estimate_do(study.A), here.estimate_do(study.A))


@pytest.mark.parametrize("seed", [0, None])
def test_the_global_random_state_is_untouched(make, study, seed):
    import random

    import torch

    def states():
        numpy_state = np.random.get_bit_generator().state
        return pickle.dumps((random.getstate(), numpy_state, torch.get_rng_state().numpy()))

    before = states()
    model = study.fit(make(random_state=seed))
    model.best_action()
    assert states() == before
    assert isinstance(model.options_.random_state, int)
