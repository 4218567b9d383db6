"""Every release must open a model of format 1 and repeat its predictions."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from latentiv import LatentIV

SAVED = Path(__file__).with_name("format_1")
QUESTIONS = {
    "predict": lambda model, new: model.estimate(new, new),
    "do": lambda model, new: model.estimate_do(new),
    "given": lambda model, new: model.estimate_do(new, new, new),
    "latent": lambda model, new: model.transform(new, new),
    "decoded": lambda model, new: model.inverse_transform(model.transform(new, new)),
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_format_1_model_repeats_its_predictions(name):
    table = pd.read_csv(SAVED / "expected.csv")
    found = QUESTIONS[name](LatentIV.load(SAVED / "model"), table).add_prefix(f"{name} ")
    assert_allclose(found, table[found.columns], rtol=1e-4, atol=1e-5)


def test_a_format_1_model_keeps_its_checks_and_summary():
    model = LatentIV.load(SAVED / "model")
    assert model.diagnostics_.loc["relevance", "verdict"] == "pass"
    assert "arm: a to b" in model.summary()
