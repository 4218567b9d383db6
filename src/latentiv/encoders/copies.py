"""Tells the latents from curved copies of them, such as z², which a curved g puts in the features.

Under normal instruments a copy adds no canonical direction (Stein's lemma). Under arms it does,
and may correlate with them more than a latent, so that the leading directions are mixtures.
"""

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.encoders.default.straightening import MOST_LATENTS, monomials
from latentiv.encoders.dimension import LEAST_R_SQUARED
from latentiv.linalg import gram, regress, residualise, root, whiten, whitener

# Of a direction's shift. A latent keeps all; a copy keeps what the latents' error hides of it.
_LEAST_KEPT = 0.5
_CANDIDATES, _MOST_ROWS, _STEPS = 128, 10_000, 40  # ample for a matrix of a few dozen numbers


def moved_directions(held_out: Array, sample: Sample) -> int:
    """How many canonical correlations pass the largest that noise gives."""
    z, a = (whiten(values, sample.c, sample.weights) for values in (held_out, sample.a))
    r_squared = np.linalg.svd(gram(z, a, sample.weights), compute_uv=False) ** 2
    edge = (np.sqrt(z.shape[1]) + np.sqrt(a.shape[1]) + 1) ** 2 / sample.units
    return int((r_squared > max(edge, LEAST_R_SQUARED)).sum())


def originals(moved: Array, sample: Sample) -> Array:
    """The combinations of the `moved` directions that are no copies, one for each latent.

    They are taken by how far the instruments shift the features along them, where a copy is of
    second order. One is a copy if most of its shift is a curve of the earlier ones' shifts, and
    is also predicted by curves that are fitted only to the scatter that the instruments leave.
    """
    weights = sample.weights

    def shift_of(values: Array) -> Array:
        return a @ regress(a, values, weights)

    a, moved = (residualise(values, sample.c, weights) for values in (sample.a, moved))
    shift, loadings = shift_of(moved), regress(moved, sample.x, weights)
    to_features, scatter = root(loadings @ loadings.T), moved - shift
    by_chance = a.shape[1] / len(sample)

    def leading_axes(values: Array) -> Array:
        covariance = to_features.T @ gram(values, values, weights) @ to_features
        return np.asarray(to_features @ np.linalg.eigh(covariance).eigenvectors[:, ::-1])

    def curves_of(values: Array) -> Array:
        white = whiten(values, sample.c, weights)
        curves = monomials(white) if white.shape[1] <= MOST_LATENTS else []
        return residualise(np.hstack([white, *curves]), sample.c, weights)

    found = leading_axes(shift)[:, :1]
    while left := moved.shape[1] - found.shape[1]:
        terms = curves_of(moved @ found)
        copied = shift_of(terms) @ regress(terms - shift_of(terms), scatter, weights)
        before, after = (residualise(s, shift @ found, weights) for s in (shift, shift - copied))
        axes = leading_axes(after)[:, :left]
        noise = by_chance * (residualise(scatter, scatter @ found, weights) @ axes) ** 2
        free = residualise(shift, curves_of(shift @ found), weights)
        whole, *kept = (weights @ ((s @ axes) ** 2 - noise) for s in (before, after, free))
        if not (is_new := np.max(kept, 0) > _LEAST_KEPT * np.abs(whole)).any():
            break
        found = np.column_stack([found, axes[:, is_new.argmax()]])
    return found


def unmixed(moved: Array, rough: Array, sample: Sample, rng: np.random.Generator) -> Array:
    """The combinations, near the `rough` latents, that best pick out each row's instruments.

    That is Z itself where V is normal and has one variance, whereas least squares mixes in copies.
    The result has unit covariance.
    """
    import torch

    from latentiv.nn.loop import minimise

    weights = sample.weights
    a, moved = (residualise(values, sample.c, weights) for values in (sample.a, moved))
    shift = a @ regress(a, moved, weights)
    white = whitener(gram(moved - shift, moved - shift, weights), 1e-6)
    start = np.linalg.qr(regress(moved @ white, rough, weights))[0]
    size = min(_CANDIDATES, len(moved))
    rows = rng.permutation(len(moved))[: min(len(moved), _MOST_ROWS) // size * size].reshape(
        -1, size
    )
    seen, centres, mass = map(
        torch.tensor, (moved[rows] @ white, shift[rows] @ white, weights[rows])
    )

    def loss(found: torch.Tensor) -> torch.Tensor:
        means = centres @ found
        logits = seen @ found @ means.mT + (mass.log() - means.square().sum(2) / 2)[:, None]
        return -(mass * logits.log_softmax(2).diagonal(0, 1, 2)).sum() / mass.sum()

    result = white @ minimise(loss, start, _STEPS)
    return np.asarray(result @ whitener(gram(moved @ result, moved @ result, weights)))
