"""The baseline that ignores confounding."""

from dataclasses import replace

import numpy as np

from latentiv.core.sample import Sample, some_rows
from latentiv.inference.model import CausalModel

_NAIVE_ROWS = 4_000
_NAIVE_CELLS = 4_000_000


def naive_model(model: CausalModel, sample: Sample) -> CausalModel:
    """The same model of the effect, refitted without its control function."""
    limit = int(np.clip(_NAIVE_CELLS // sample.x[0].size, 500, _NAIVE_ROWS))
    few = sample.take(some_rows(len(sample), limit, np.random.default_rng(0)))
    outcome, z = model.outcome, model.transform(few.x, few.c)
    design = outcome.design(z, np.zeros_like(z), few.c)
    used = np.ones(len(outcome.coef), dtype=bool)
    used[outcome.effect_width(model.latent_dim) : -1 - few.c.shape[1]] = False
    penalty = np.full(len(used), 1e-2) if outcome.penalty is None else outcome.penalty

    weights = few.weights / few.weights.mean()
    level = np.average(sample.y, weights=sample.weights)
    weighted = design[:, used].T * weights
    coef = np.zeros(len(used))
    coef[used] = np.linalg.lstsq(
        weighted @ design[:, used] + np.diag(penalty[used]), weighted @ (few.y - level), rcond=1e-12
    )[0]
    # Levelled like the model, so that the two curves differ in shape alone.
    coef[-1] += level - model.reference.mean_design @ coef
    return replace(model, outcome=replace(outcome, coef=coef, logistic=False))
