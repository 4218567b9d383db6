"""Model selection for the default encoder: scores of the held-out latents `z` of a sample."""

from dataclasses import replace

import numpy as np

from latentiv.core.identification import linearity_test
from latentiv.core.moments import GROUPS, affordable_features, kernel_features, moment_test
from latentiv.core.sample import Array, Sample, cluster_sums
from latentiv.encoders.default.tails import fit_stretch
from latentiv.linalg import canonical, gram, regress, residualise, whiten, whitener

_CANDIDATES = 128  # for each row to pick among; the cost grows with their number
_LEADING = 12  # components, which span the latents and the nuisance latents
_CURVES = 96  # random features; a curved g shows in the first few
_CURVED_LEVEL = 1e-3  # strict, so that linear data keep the linear solution
_HARMLESS_CURVATURE = 0.003  # with many rows, even a negligible curve is significant
_TRIAL_STEPS = 10  # the trial's stretch is thrown away, so a rough one does
_LEAST_T = 1.5  # lenient, since one member's gain understates that of the members' mean
_RESIDUAL_WEIGHTS = (0.25, 0.5, 0.75, 1.0)


def strength(z: Array, sample: Sample) -> float:
    """The information that the latents hold about the instruments, if both were Gaussian."""
    z, a = (residualise(values, sample.c, sample.weights) for values in (z, sample.a))
    correlations, _ = canonical(z, a, sample.weights)
    return float(-np.log1p(1e-6 - correlations**2).sum() / 2)


def curvature(z: Array, sample: Sample, rng: np.random.Generator) -> float:
    """The R² of the latents on curves in A; zero unless it is significant."""
    test = linearity_test(replace(sample, x=z), rng)
    if test is None or test.p_value >= _CURVED_LEVEL:
        return 0.0
    return max(float(np.trace(test.explained)), 0.0)


def looks_linear(z: Array, sample: Sample, rng: np.random.Generator) -> bool:
    """Whether the linear latents are straight in A, and the features in them and in each other."""
    leading = sample.x[:, : min(sample.x.shape[1] // 2, _LEADING)].astype(float)
    is_bent = any(_bends_features(values, sample, rng) for values in (z, leading) if values.size)
    return not is_bent and curvature(z, sample, rng) == 0


def _bends_features(values: Array, sample: Sample, rng: np.random.Generator) -> bool:
    """Whether curves in the values explain some of what lines in them leave of the features."""
    white = whiten(values, sample.c, sample.weights)
    curves = kernel_features(white, affordable_features(sample, _CURVES), rng)
    lines, groups = np.hstack([white, sample.c]), sample.folds(GROUPS, rng)
    left = residualise(sample.x, lines, sample.weights)
    test = moment_test(left, curves, lines, sample.weights, groups)
    if test is None or test.p_value >= _CURVED_LEVEL:
        return False
    return bool(np.trace(test.explained) > _HARMLESS_CURVATURE * left.var(0).sum())


def contrastive_losses(z: Array, sample: Sample, order: Array) -> Array:
    """Each row's cross-entropy of picking its own instruments among others by its latents."""
    weights = sample.weights
    z, a = (residualise(values, sample.c, weights) for values in (z, sample.a))
    fitted = a @ regress(a, z, weights)
    white = whitener(gram(z - fitted, z - fitted, weights) + 1e-6 * gram(z, z, weights))
    z, fitted = ((values @ white).astype(np.float32) for values in (z, fitted))
    losses = np.empty(len(z))
    for rows in np.array_split(order, -(-len(z) // _CANDIDATES)):
        logits = z[rows] @ fitted[rows].T - (fitted[rows] ** 2).sum(1) / 2
        logits -= logits.max(1, keepdims=True)
        losses[rows] = np.log(np.exp(logits).sum(1)) - np.diag(logits)
    return losses


def residual_weight(
    linear_z: Array, z: Array, sample: Sample, must_repair: bool, rng: np.random.Generator
) -> float:
    """How much of the networks' departure from the linear latents the held-out rows support.

    With `must_repair`, the networks count only if they remove most of the curvature in A.
    """
    before, after = curvature(linear_z, sample, rng), curvature(z, sample, rng)
    tolerated = 2 * before + _HARMLESS_CURVATURE
    if after > tolerated:
        # Flattened tails are curvature too, and those will be restored.
        after = curvature(fit_stretch(z, sample, _TRIAL_STEPS)(z), sample, rng)
    # A distortion can predict A better merely because V is not normal, and that loses Z.
    if after > tolerated or (must_repair and after > before / 2):
        return 0.0
    residual = residualise(z, linear_z, sample.weights)
    order, weights = rng.permutation(len(z)), sample.weights / sample.weights.sum()
    baseline = contrastive_losses(linear_z, sample, order)
    blends = [z - (1 - weight) * residual for weight in _RESIDUAL_WEIGHTS]
    gains = np.column_stack([baseline - contrastive_losses(b, sample, order) for b in blends])
    mean = weights @ gains
    scores = cluster_sums(weights[:, None] * (gains - mean), sample.clusters)
    if (mean / np.linalg.norm(scores, axis=0)).max() < _LEAST_T:
        return 0.0
    # The members' mean is steadier than the single member that each row is scored by.
    return _RESIDUAL_WEIGHTS[min(int(mean.argmax()) + 1, len(_RESIDUAL_WEIGHTS) - 1)]
