"""How many latent directions the instruments move."""

import numpy as np

from latentiv.core.clusters import design_effect
from latentiv.core.moments import kernel_features
from latentiv.core.sample import Array, Sample, some_rows
from latentiv.linalg import gram, residualise, whiten

_MOST_ROWS = 20_000  # bounds the cost; the least R² is already far beyond noise there
_LEAST_R_SQUARED = 0.005  # with many rows, even a negligible direction is significant
_FEATURES_PER_LATENT, _MOST_FEATURES = 24, 96  # random features, whose cost is quadratic


def relevant_r_squared(z: Array, sample: Sample, rng: np.random.Generator) -> Array:
    """For each relevant direction of the held-out latents `z`, the R² on A that it adds.

    Directions are taken from the strongest to the weakest. One is relevant if it predicts its own
    combination of instruments beyond any smooth function of the earlier ones, since a curved copy
    of those correlates with A too. The first always counts.
    """
    rows = some_rows(len(sample), _MOST_ROWS, rng)
    sample, widths = sample.take(rows), np.array([z.shape[1], sample.a.shape[1]])
    weights = sample.weights / sample.weights.sum()
    z, a = (whiten(values, sample.c, weights) for values in (z[rows], sample.a))
    to_z, correlations, to_a = np.linalg.svd(gram(z, a, weights), full_matrices=False)
    z, a = z @ to_z, a @ to_a.T
    r_squared = [correlations[0] ** 2]
    for j in range(1, len(correlations)):
        if correlations[j] ** 2 < _LEAST_R_SQUARED:
            break
        count = min(_FEATURES_PER_LATENT * j, _MOST_FEATURES, len(z) // 10)
        earlier = np.hstack([z[:, :j], kernel_features(z[:, :j], count, rng)])
        new_z, new_a = residualise(np.column_stack([z[:, j], a[:, j]]), earlier, weights).T
        scores = (weights * new_z * new_a)[:, None]
        # The best direction was picked, so allow for a noise matrix's largest singular value.
        critical = np.sqrt(widths - j).sum() + 1
        added = scores.sum() ** 2 / (weights @ new_z**2 + 1e-12)
        sd = np.linalg.norm(scores) * np.sqrt(design_effect(scores, sample))
        if scores.sum() < critical * sd or added < _LEAST_R_SQUARED:
            break
        r_squared.append(added)
    return np.array(r_squared)
