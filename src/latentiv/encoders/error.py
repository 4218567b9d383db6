"""How large the latents' error is, as far as an encoder can tell without the truth."""

from collections.abc import Callable

import numpy as np

from latentiv.core.moments import kernel_features
from latentiv.core.sample import Array, Sample
from latentiv.encoders.preprocessing.reduction import Reduction
from latentiv.linalg import gram, residualise, root, whiten, whitener

_MOST_ROWS, _MOST_FEATURES = 2_000, 96  # bound the cost of what is only a rough figure
_FAINT = 0.2  # the quantile of the components' variances that is taken for pure noise


def latent_error(
    members: Callable[[Array, Array], Array], reduced: Sample, reduction: Reduction
) -> Array:
    """The covariance of the members' disagreement, plus the features' noise carried through.

    The noise is taken to be as large as the faintest components of what smooth functions of the
    latents leave of the features, apart from those that the latents are read from. Each feature's
    share of it is the variance that the other features leave.
    """
    few = reduced.take(slice(None, None, len(reduced) // _MOST_ROWS + 1))
    rng = np.random.default_rng(0)
    each = members(few.x, few.c)
    z = each.mean(0)
    apart = (each - z).reshape(-1, z.shape[1])
    factors, dim = reduction.factors, z.shape[1]
    noise, shape = factors.rest, np.eye(few.x.shape[1])
    if not noise and few.x.shape[1] > dim:
        white = whiten(z, few.c[:, :0], few.weights)
        smooth = np.hstack([white, kernel_features(white, min(len(z) // 20, _MOST_FEATURES), rng)])
        left = residualise(few.x.astype(float), smooth, few.weights)
        sd, shape = factors.conditional_sd()[:, None], reduction.noise()
        even = left @ whitener(shape)
        faint = np.linalg.eigvalsh(gram(even, even, few.weights))[dim:]
        every = np.linalg.svd(factors.axes * np.sqrt(factors.variances) / sd, compute_uv=False) ** 2
        noise = max(min(np.quantile(faint, _FAINT), np.quantile(every[dim:], _FAINT)), 0.0)
    jitter = np.sqrt(noise) * rng.normal(size=few.x.shape) @ root(shape).T
    carried = members(few.x + jitter, few.c).mean(0) - z
    return np.asarray((carried.T @ carried + apart.T @ apart / max(len(each) - 1, 1)) / len(z))
