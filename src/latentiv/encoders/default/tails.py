"""Restores the latents' tails, which the networks flatten even with a million rows.

An effect fitted on flattened latents looks steeper at the edge than it is, and extrapolates that.
A radial stretch is chosen by the exact likelihood of Z = M A + V, Jacobian included. V's law gets
a stretch of its own, so that a V with long or lopsided tails is not blamed on the encoder.
"""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtri

from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, whitener
from latentiv.records import record

if TYPE_CHECKING:
    from torch import Tensor


# The quantiles of the length at which a further stretch sets in.
_KNOTS, _KNOTS_OF_V = np.array([0.3, 0.8, 0.97]), np.array([0.1, 0.6])
_ONSET = 4.0  # the squared distance past a knot at which half of its stretch is reached
# Prior standard deviations of a log stretch: in every direction alike, and to one side.
_PRIOR, _PRIOR_OF_V = (0.3, 0.07), (0.2, 0.2)
# Beyond the farthest training row a network guesses, so only this fraction of its reading counts.
_TRUST = 0.3
_BOUND = 4  # prior standard deviations; keeps trial steps from overflowing


@record("stretch")
class Stretch:
    """Lengthens latents by a factor that depends on their whitened length and direction."""

    mean: Array
    white: Array
    knots: Array
    coef: Array
    edge: float
    onset: float
    trust: float

    def __call__(self, z: Array) -> Array:
        points = (z - self.mean) @ self.white
        length = _length(points)
        factor = np.exp(_log_factor(points / length, length, self.knots, self.coef, self.onset))
        inside = self.edge / np.maximum(length, self.edge)
        return self.mean + (z - self.mean) * factor * (inside + self.trust * (1 - inside))


def _length[Points: (Array, "Tensor")](points: Points) -> Points:
    return ((points * points).sum(-1)[..., None] + 1e-12) ** 0.5


def _log_factor[Points: (Array, "Tensor")](
    direction: Points, length: Points, knots: Points, coef: Points, onset: float
) -> Points:
    """The log of the stretch: a smooth step past each knot, of a height linear in the direction."""
    heights = coef[0] + direction @ coef[1:]
    past = (length - knots).clip(0) ** 2
    return (heights * past / (onset + past)).sum(-1)[..., None]


def fit_stretch(z: Array, sample: Sample, steps: int) -> Stretch:
    """The most probable stretch of the sample's held-out latents."""
    import torch
    from torch.nn.functional import softplus

    from latentiv.nn.loop import minimise
    from latentiv.nn.network import tensor

    dim, rows = z.shape[1], sample.effective_rows()
    mean = np.average(z, 0, sample.weights)
    white = whitener(gram(z - mean, z - mean, sample.weights))
    whitened = (z - mean) @ white
    lengths = np.linalg.norm(whitened, axis=1)
    knots, knots_of_v = np.quantile(lengths, _KNOTS), np.sqrt(chdtri(dim, 1 - _KNOTS_OF_V))
    counts = [len(knots), len(knots_of_v)]
    prior_sd = np.column_stack([_PRIOR, _PRIOR_OF_V]).repeat([1, dim], 0).repeat(counts, 1)
    exogenous = sample.exogenous
    basis = tensor(exogenous @ whitener(gram(exogenous, exogenous, sample.weights)))
    weights = tensor(sample.weights / sample.weights.sum())

    def stretched(points: Tensor, knots: Array, coef: Tensor) -> tuple[Tensor, Tensor]:
        """The image, and the mean log Jacobian, which stays finite where a trial step folds."""
        direction = points / _length(points)
        length = _length(points).requires_grad_()  # its own node, so that the direction stays fixed
        log_factor = _log_factor(direction, length, tensor(knots), coef, _ONSET)
        (derivative,) = torch.autograd.grad(log_factor.sum(), length, create_graph=True)
        radial = softplus(1 + length * derivative, beta=10) + 1e-9
        return points * log_factor.exp(), weights @ (dim * log_factor + radial.log())[:, 0]

    def standardised(points: Tensor) -> tuple[Tensor, Tensor]:
        """Centred points with unit covariance, and the log Jacobian of that map."""
        covariance = points.T @ (points * weights[:, None])
        root = torch.linalg.cholesky(covariance + 1e-4 * torch.diag(1 + covariance.diag()))
        return points @ root.inverse().T, -root.diagonal().log().sum()

    def cost(scaled: Tensor) -> Tensor:
        """Minus the log posterior, for coefficients in units of `prior_sd`."""
        coef, coef_of_v = (scaled * tensor(prior_sd)).float().split(counts, 1)
        image, of_stretch = stretched(tensor(whitened), knots, coef)
        v, of_scaling = standardised(image - basis @ (basis.T @ (image * weights[:, None])))
        normal, of_stretch_of_v = stretched(v, knots_of_v, coef_of_v)
        _, of_rescaling = standardised(normal - weights @ normal)
        # Standardised points have a constant normal log density, which leaves the Jacobians.
        log_likelihood = rows * (of_stretch + of_scaling + of_stretch_of_v + of_rescaling)
        return scaled.square().sum() / 2 - log_likelihood

    best = minimise(cost, np.zeros(prior_sd.shape), steps, _BOUND)
    coef = (best * prior_sd)[:, : len(knots)]
    return Stretch(mean, white, knots, coef, float(lengths.max()), _ONSET, _TRUST)
