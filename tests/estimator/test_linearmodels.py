"""With the treatment observed and a linear stage, latentiv is two-stage least squares."""

import numpy as np
import pytest
from linearmodels.datasets import card, mroz
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose

from latentiv import LatentIV

REGIONS = [f"reg66{number}" for number in range(1, 10)]
CARD_CONTROLS = ["exper", "expersq", "black", "smsa", "south", "smsa66", *REGIONS[1:]]
# The table, its treatments, instruments and controls, and columns to cluster and to weight by.
STUDIES = {
    "card": (card, ["educ"], ["nearc4"], CARD_CONTROLS, "age", "weight"),
    "mroz": (mroz, ["educ"], ["motheduc", "fatheduc"], ["exper", "expersq"], "age", "hours"),
    "two treatments": (
        *(mroz, ["educ", "exper"], ["motheduc", "huseduc", "husage"], ["city"]),
        *("age", "hours"),
    ),
}


def two_stage():
    return LatentIV(encoder="identity", second_stage="linear")


def reference(table, treatments, instruments, controls, weights=None, clusters=None):
    exogenous = table[controls].assign(const=1.0)
    model = IV2SLS(
        table["lwage"], exogenous, table[treatments], table[instruments], weights=weights
    )
    return model.fit() if clusters is None else model.fit(cov_type="clustered", clusters=clusters)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("name", STUDIES)
def test_coefficients_and_errors_equal_linearmodels(name, clustered, weighted):
    source, treatments, instruments, controls, cluster, weight = STUDIES[name]
    table = source.load().dropna(subset="lwage")
    clusters, weights = (
        (table[cluster] if clustered else None),
        (table[weight] if weighted else None),
    )
    model = two_stage().fit(
        table[treatments], table["lwage"], table[instruments], table[controls], clusters, weights
    )
    expected = reference(table, treatments, instruments, controls, weights, clusters)
    assert_allclose(model.coef_, expected.params[treatments], rtol=1e-6)
    assert_allclose(model.stderr_, expected.std_errors[treatments], rtol=1e-6)


def test_cards_published_estimate_with_the_region_as_a_category():
    table = card.load()
    controls = table[CARD_CONTROLS[:6]].assign(region=table[REGIONS].idxmax(axis=1))
    model = two_stage().fit(table["educ"], table["lwage"], table["nearc4"], controls)
    assert model.coef_ == pytest.approx([0.1315], abs=5e-5)

    expected = reference(table, ["educ"], ["nearc4"], CARD_CONTROLS)
    row = model.summary().treatments.loc["educ"]
    assert row["t"] == pytest.approx(expected.tstats["educ"])
    assert row["p_value"] == pytest.approx(expected.pvalues["educ"], abs=2e-3)
    assert model.effect([12], [16]) == pytest.approx(4 * model.coef_)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["card", "mroz"])
def test_the_defaults_give_a_sensible_return_to_schooling(name):
    source, treatments, instruments, controls, *_ = STUDIES[name]
    table = source.load().dropna(subset="lwage")
    model = LatentIV().fit(table[treatments], table["lwage"], table[instruments], table[controls])
    expected = reference(table, treatments, instruments, controls)
    slope, stderr = expected.params["educ"], expected.std_errors["educ"]

    lower, upper = np.ravel(model.effect_interval([12], [13]))
    assert abs(model.effect([12], [13])[0] - slope) < 1.5 * stderr
    assert lower < slope < upper
    assert 0.85 < (upper - lower) / (2 * 1.96 * stderr) < 1.3
