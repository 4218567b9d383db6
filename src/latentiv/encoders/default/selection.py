"""Scores of held-out latents, by which the default encoder makes its choices.

Each takes a sample whose `x` holds the latents.
"""

from dataclasses import replace

import numpy as np

from latentiv.core.identification import linearity_test
from latentiv.core.sample import Array, Sample, cluster_sums
from latentiv.encoders.default.tails import fit_stretch
from latentiv.linalg import canonical, gram, regress, residualise, whitener

_CANDIDATES = 128
_CURVED_LEVEL = 1e-3
_HARMLESS_CURVATURE = 0.003
_TRIAL_STEPS = 10
_LEAST_T = 1.5
_SHARES = (0.25, 0.5, 0.75, 1.0)


def strength(latents: Sample) -> float:
    """The information that the latents hold about the instruments, if both were Gaussian."""
    z, a = (residualise(values, latents.c, latents.weights) for values in (latents.x, latents.a))
    return float(-np.log1p(1e-6 - canonical(z, a, latents.weights)[0] ** 2).sum() / 2)


def curvature(latents: Sample, rng: np.random.Generator) -> float:
    """The share of the latents' variance that is curved in A; zero unless it is significant."""
    test = linearity_test(latents, rng)
    return (
        max(float(np.trace(test.explained)), 0.0) if test and test.p_value < _CURVED_LEVEL else 0.0
    )


def matching_losses(latents: Sample, order: Array) -> Array:
    """Each row's cross-entropy of picking its own instruments among others by its latents."""
    weights = latents.weights
    z, a = (residualise(values, latents.c, weights) for values in (latents.x, latents.a))
    moved = a @ regress(a, z, weights)
    white = whitener(gram(z - moved, z - moved, weights) + 1e-6 * gram(z, z, weights))
    z, moved = ((values @ white).astype(np.float32) for values in (z, moved))
    losses = np.empty(len(z))
    for rows in np.array_split(order, -(-len(z) // _CANDIDATES)):
        scores = z[rows] @ moved[rows].T - (moved[rows] ** 2).sum(1) / 2
        scores -= scores.max(1, keepdims=True)
        losses[rows] = np.log(np.exp(scores).sum(1)) - np.diag(scores)
    return losses


def bend_share(linear: Sample, bent: Array, must_repair: bool, rng: np.random.Generator) -> float:
    """How much of the networks' departure from the linear latents the held-out rows support.

    With `must_repair`, the networks count only if they remove most of the curvature in A.
    """
    before, after = curvature(linear, rng), curvature(replace(linear, x=bent), rng)
    if after > 2 * before + _HARMLESS_CURVATURE:
        # Flattened tails are curvature too, and those will be restored.
        stretch = fit_stretch(replace(linear, x=bent), _TRIAL_STEPS)
        after = curvature(replace(linear, x=stretch(bent)), rng)
    if after > 2 * before + _HARMLESS_CURVATURE:
        # Bending can predict A better merely because V is not normal, and that loses Z.
        return 0.0
    if must_repair and after > before / 2:
        return 0.0
    design = np.column_stack([linear.x, np.ones(len(bent))])
    straight = design @ regress(design, bent, linear.weights)
    order, shares = rng.permutation(len(bent)), linear.weights / linear.weights.sum()
    baseline = matching_losses(linear, order)
    gains = np.column_stack(
        [
            baseline
            - matching_losses(replace(linear, x=straight + share * (bent - straight)), order)
            for share in _SHARES
        ]
    )
    mean = shares @ gains
    stderr = np.linalg.norm(cluster_sums(shares[:, None] * (gains - mean), linear.clusters), axis=0)
    if (mean / stderr).max() < _LEAST_T:
        return 0.0
    # The members' mean is steadier than the single member that each row is scored by.
    return _SHARES[min(int(mean.argmax()) + 1, len(_SHARES) - 1)]
