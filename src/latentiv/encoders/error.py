"""How large the latents' error is, as far as an encoder can tell without the truth."""

from collections.abc import Callable

import numpy as np

from latentiv.core.moments import kernel_features
from latentiv.core.sample import Array, Sample
from latentiv.encoders.preprocessing.factors import Factors
from latentiv.linalg import gram, residualise, whiten

_MOST_ROWS, _MOST_FEATURES = 2_000, 96  # bound the cost of what is only a rough figure
_FAINT = 0.2  # the quantile of the components' variances that is taken for pure noise


def latent_error(
    members: Callable[[Array, Array], Array], reduced: Sample, factors: Factors
) -> Array:
    """The covariance of the members' disagreement, plus the features' noise carried through.

    The noise is taken to be as large as the faintest components of what smooth functions of the
    latents leave of the features, apart from those that the latents are read from.
    """
    few = reduced.take(slice(None, None, len(reduced) // _MOST_ROWS + 1))
    rng = np.random.default_rng(0)
    each = members(few.x, few.c)
    z = each.mean(0)
    apart = (each - z).reshape(-1, z.shape[1])
    noise = factors.rest
    if not noise and few.x.shape[1] > z.shape[1]:
        white = whiten(z, few.c[:, :0], few.weights)
        smooth = np.hstack([white, kernel_features(white, min(len(z) // 20, _MOST_FEATURES), rng)])
        left = residualise(few.x.astype(float), smooth, few.weights)
        faint = np.linalg.eigvalsh(gram(left, left, few.weights))[z.shape[1] :]
        noise = max(np.quantile(faint, _FAINT), 0.0)
        noise = min(noise, np.quantile(factors.variances[z.shape[1] :], _FAINT))
    jitter = np.sqrt(noise) * rng.normal(size=few.x.shape)
    carried = members(few.x + jitter, few.c).mean(0) - z
    return np.asarray((carried.T @ carried + apart.T @ apart / max(len(each) - 1, 1)) / len(z))
