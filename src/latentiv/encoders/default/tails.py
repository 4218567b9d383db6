"""Restores the latents' tails, which networks flatten because few rows lie there.

An effect fitted on flattened latents looks steeper at the edge than it is, and extrapolates that.
A radial stretch is chosen by the exact likelihood of Z = M A + V, Jacobian included. V's law gets
a stretch of its own, so that a V with long or lopsided tails is not blamed on the encoder.
"""

from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.special import chdtri

from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, whitener
from latentiv.records import record

if TYPE_CHECKING:
    from torch import Tensor

Points = TypeVar("Points", Array, "Tensor")

# The shares of the rows that lie inside each knot, where a further stretch sets in.
_KNOTS, _KNOTS_OF_V = np.array([0.3, 0.8, 0.97]), np.array([0.1, 0.6])
_ONSET = 4.0  # the squared distance past a knot at which half of its stretch is reached
# Prior standard deviations of a log stretch: in every direction alike, and to one side.
_PRIOR, _PRIOR_OF_V = (0.3, 0.07), (0.2, 0.2)
# Beyond the farthest training row a network guesses, so only this share of its reading counts.
_TRUST = 0.3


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
        inside = self.edge / np.maximum(np.linalg.norm(points, axis=-1), self.edge)
        factor = np.exp(_log_factor(points, self.knots, self.coef, self.onset)[0])
        return (
            self.mean + (z - self.mean) * (factor * (inside + self.trust * (1 - inside)))[..., None]
        )


def _log_factor(points: Points, knots: Points, coef: Points, onset: float) -> tuple[Points, Points]:
    """The log of the stretch, and its slope in the log of the length."""
    length = ((points * points).sum(-1)[..., None] + 1e-12) ** 0.5
    size, past = coef[0] + points / length @ coef[1:], (length - knots).clip(0)
    soft = onset + past * past
    rising = size * past / soft
    return (rising * past).sum(-1), (2 * onset * rising * length / soft).sum(-1)


def fit_stretch(latents: Sample, steps: int) -> Stretch:
    """The most probable stretch of the held-out latents `latents.x`."""
    import torch

    from latentiv.nn.device import threads_for

    z, dim, rows = latents.x, latents.x.shape[1], latents.effective_rows()
    weights, exogenous = latents.weights / latents.weights.sum(), latents.exogenous
    mean = weights @ z
    white = whitener(gram(z - mean, z - mean, weights))
    lengths = np.linalg.norm((z - mean) @ white, axis=1)
    knots = np.quantile(lengths, _KNOTS)
    prior = np.hstack(
        [
            np.outer(np.repeat(sds, [1, dim]), np.ones(len(places)))
            for sds, places in ((_PRIOR, knots), (_PRIOR_OF_V, _KNOTS_OF_V))
        ]
    )
    points, basis, shares, own_knots, knots_of_v = (
        torch.tensor(values, dtype=torch.float32)
        for values in (
            (z - mean) @ white,
            exogenous @ whitener(gram(exogenous, exogenous, weights)),
            weights,
            knots,
            np.sqrt(chdtri(dim, 1 - _KNOTS_OF_V)),
        )
    )

    def stretched(points: "Tensor", knots: "Tensor", coef: "Tensor") -> tuple["Tensor", "Tensor"]:
        """The image, and the mean log Jacobian, which stays finite where a trial step folds."""
        log_factor, slope = _log_factor(points, knots, coef, _ONSET)
        volume = dim * log_factor + torch.nn.functional.softplus(1 + slope, 10).add(1e-9).log()
        return points * log_factor.exp()[:, None], shares @ volume

    def standardised(points: "Tensor") -> tuple["Tensor", "Tensor"]:
        covariance = points.T @ (points * shares[:, None])
        root = torch.linalg.cholesky(covariance + 1e-4 * torch.eye(dim) * (1 + covariance.diag()))
        return points @ root.inverse().T, -root.diagonal().log().sum()

    def cost(flat: Array) -> tuple[float, Array]:
        """Minus the log posterior and its gradient, in units of the prior's sds."""
        leaf = torch.tensor(flat.reshape(prior.shape) * prior).float().requires_grad_()
        image, first = stretched(points, own_knots, leaf[:, : len(knots)])
        v, second = standardised(image - basis @ (basis.T @ (image * shares[:, None])))
        normal, third = stretched(v, knots_of_v, leaf[:, len(knots) :])
        likelihood = rows * (first + second + third + standardised(normal - shares @ normal)[1])
        slope = torch.autograd.grad(likelihood, leaf)[0].numpy() * prior
        return flat @ flat / 2 - likelihood.item(), flat - slope.ravel()

    with threads_for(), torch.enable_grad():
        best = minimize(
            cost,
            np.zeros(prior.size),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-4, 4)] * prior.size,
            options={"maxiter": steps},
        )
    coef = (best.x.reshape(prior.shape) * prior)[:, : len(knots)]
    return Stretch(mean, white, knots, coef, float(lengths.max()), _ONSET, _TRUST)
