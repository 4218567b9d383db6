"""Terms and links, against their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from statsmodels.api import GLM, families

from latentiv.core.layers import Scaler
from latentiv.linalg import regress
from latentiv.stages.bases import LinearBasis
from latentiv.stages.links import IDENTITY, LOGIT
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import Points


def test_each_term_owns_its_columns_and_coefficients(rng):
    z, v, c = rng.normal(size=(3, 7, 2))
    basis = LinearBasis(Scaler(np.zeros(2), np.ones(2)))
    predictor = OutcomeModel(basis, basis, np.arange(7.0)).predictor(latent_dim=2, controls=2)
    owned = {term.name: coef.tolist() for term, _, coef in predictor}
    assert owned == {
        "effect": [0, 1],
        "control function": [2, 3],
        "controls": [4, 5],
        "intercept": [6],
    }
    points = Points(c, z=z, v=v)
    assert_allclose(predictor(points), np.hstack([z, v, c]) @ np.arange(6) + 6)
    assert_allclose(predictor.gradient("v", points, np.ones(2)), np.tile([2, 3], (7, 1)))


@pytest.mark.parametrize(
    ("link", "family"), [(IDENTITY, families.Gaussian()), (LOGIT, families.Binomial())]
)
def test_working_responses_lead_to_the_maximum_likelihood(rng, link, family):
    design = np.c_[rng.normal(size=(300, 2)), np.ones(300)]
    y, coef = 1.0 * (design[:, 0] + rng.logistic(size=300) > 0), np.zeros(3)
    for _ in range(8):
        coef = regress(design, *link.working_response(y, design @ coef))
    assert_allclose(coef, GLM(y, design, family).fit().params, atol=1e-6)


def test_logistic_is_short_for_the_logit_link():
    assert OutcomeModel(None, None, np.zeros(1), logistic=True).link is LOGIT
