"""The baseline that ignores confounding."""

from dataclasses import replace

import numpy as np

from latentiv.core.matrix import Matrix
from latentiv.core.sample import Sample, some_rows
from latentiv.inference.model import CausalModel
from latentiv.stages.links import IDENTITY
from latentiv.stages.terms import Points

_NAIVE_ROWS = 4_000
_NAIVE_CELLS = 4_000_000


def naive_model(model: CausalModel, sample: Sample) -> CausalModel:
    """The same model of the effect, refitted without its control function."""
    limit = _NAIVE_ROWS if model.compression else max(_NAIVE_CELLS // sample.features, 500)
    few = sample.take(some_rows(len(sample), min(limit, _NAIVE_ROWS), np.random.default_rng(0)))
    x = model.compression.compress(few.x) if model.compression else Matrix.of(few.x).dense()
    outcome, z = model.outcome, model.transform(x, few.given_controls)
    c = model.levels.controls(few.given_controls)
    assert c is not None
    design = model.predictor.design(Points(c, z=z, v=np.zeros_like(z)))
    used = model.predictor.mask(lambda term: "v" not in term.sources)

    weights = few.weights / few.weights.mean()
    level = np.average(sample.y, weights=sample.weights)
    weighted = design[:, used].T * weights
    coef = np.zeros(len(used))
    coef[used] = np.linalg.lstsq(
        weighted @ design[:, used] + np.diag(outcome.ridge[used]),
        weighted @ (few.y - level),
        rcond=1e-12,
    )[0]
    # Levelled like the model, so that the two curves differ in shape alone.
    coef[-1] += level - model.reference.mean_design @ coef
    outcome, levels = replace(outcome, coef=coef, link=IDENTITY), replace(model.levels, arms=None)
    return replace(model, outcome=outcome, direct=None, levels=levels)
