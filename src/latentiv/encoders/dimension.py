"""How many latent directions the instruments move."""

import numpy as np

from latentiv.core.moments import kernel_features
from latentiv.core.sample import Array, Sample, cluster_sums, some_rows
from latentiv.linalg import gram, residualise, whiten

_MOST_ROWS = 20_000
_LEAST_SHARE = 0.005


def relevant_r_squared(latents: Sample, rng: np.random.Generator) -> Array:
    """For each real direction of the held-out latents `latents.x`, the share of A it adds.

    Directions are taken from the most moved to the least. One is real if it predicts its own
    combination of instruments beyond any smooth function of the earlier ones, since a bent copy
    of those correlates with A too. The first always counts.
    """
    sample = latents.take(some_rows(len(latents), _MOST_ROWS, rng))
    weights = sample.weights / sample.weights.sum()
    z, a = (whiten(values, sample.c, weights) for values in (sample.x, sample.a))
    to_z, correlations, to_a = np.linalg.svd(gram(z, a, weights), full_matrices=False)
    z, a = z @ to_z, a @ to_a.T
    shares = [correlations[0] ** 2]
    for j in range(1, len(correlations)):
        if correlations[j] ** 2 < _LEAST_SHARE:
            break
        bends = kernel_features(z[:, :j], min(24 * j, 96, len(z) // 10), rng)
        left = residualise(
            np.column_stack([z[:, j], a[:, j]]), np.hstack([z[:, :j], bends]), weights
        )
        scores = cluster_sums((weights * left.prod(1))[:, None], sample.clusters)
        # The best of the remaining directions was picked, which chance alone would flatter.
        chance = np.sqrt(sample.x.shape[1] - j) + np.sqrt(sample.a.shape[1] - j) + 1
        share = scores.sum() ** 2 / (weights @ left[:, 0] ** 2 + 1e-12)
        if scores.sum() < chance * np.linalg.norm(scores) or share < _LEAST_SHARE:
            break
        shares.append(share)
    return np.array(shares)
