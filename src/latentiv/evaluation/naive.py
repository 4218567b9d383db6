"""The baseline that ignores confounding."""

from dataclasses import replace

import numpy as np

from latentiv.core.sample import Sample, some_rows
from latentiv.inference.model import CausalModel
from latentiv.stages.links import IDENTITY
from latentiv.stages.terms import Points

_NAIVE_ROWS = 4_000
_NAIVE_CELLS = 4_000_000


def naive_model(model: CausalModel, sample: Sample) -> CausalModel:
    """The same model of the effect, refitted without its control function."""
    limit = int(np.clip(_NAIVE_CELLS // sample.x[0].size, 500, _NAIVE_ROWS))
    few = sample.take(some_rows(len(sample), limit, np.random.default_rng(0)))
    outcome, z = model.outcome, model.transform(few.x, few.c)
    design = model.predictor.design(Points(few.c, z=z, v=np.zeros_like(z)))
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
    return replace(model, outcome=replace(outcome, coef=coef, link=IDENTITY), direct=None)
