"""Do the instruments move every latent direction? A test of the first stage's rank."""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from latentiv.core.sample import Array, Sample
from latentiv.diagnostics.held_out import whiten
from latentiv.diagnostics.verdicts import CORRECTED_LEVEL, Check, Verdict
from latentiv.encoders.base import Latents
from latentiv.linalg import gram
from latentiv.stages.sandwich import least_squares

WEAK_F = 10.0
# A direction that seems this well moved is never failed: the test merely lacks data.
_AMPLE_R_SQUARED = 0.05
# A distorted copy of a moved direction picks up about this much by itself.
_LEAKED_R_SQUARED = 0.003


def check(sample: Sample, latents: Latents) -> tuple[Check, tuple[float, ...]]:
    """The check, and the share of variance explained along each canonical direction.

    The null hypothesis is that some direction is not moved, so here a small p-value is good. All
    held-out rows are used, because a weak instrument shows only in all of them.
    """
    held_out = replace(sample, x=latents.z)
    held_out = held_out if latents.unseen.all() else held_out.take(latents.unseen)
    z, a = whiten(held_out.x, held_out), whiten(held_out.a, held_out)
    to_z, correlations, to_a = np.linalg.svd(gram(z, a, held_out.weights))
    last = len(correlations) - 1
    f, p_value = _effective_f(z @ to_z[:, last], a @ to_a[last:].T, held_out)

    r_squared = np.minimum(correlations**2, 1.0)
    finding = (
        f"The instruments explain {r_squared[-1]:.1%} of the variance along the direction of the "
        f"treatment that they move least (effective F = {f:,.1f})."
    )
    irrelevant = p_value > CORRECTED_LEVEL or r_squared[-1] < _LEAKED_R_SQUARED * r_squared[0]
    verdict: Verdict
    if irrelevant and r_squared[-1] < _AMPLE_R_SQUARED:
        verdict = "fail"
        advice = (
            "That may be chance, so the effect's estimate says little, and its interval is wide or "
            "unbounded. Add instruments or rows, or ask for fewer latents."
        )
    elif irrelevant or f < WEAK_F:
        verdict = "warn"
        advice = "That is weak. The intervals allow for it, so read them and not the estimates."
    else:
        verdict, advice = "pass", "Every direction is moved enough to estimate its effect."
    return Check(verdict, f"{finding} {advice}", f, p_value), tuple(r_squared.tolist())


def _effective_f(latent: Array, instruments: Array, sample: Sample) -> tuple[float, float]:
    """Montiel Olea and Pflueger's (2013) F, and its p-value.

    It is that of the weakest canonical latent on the orthonormal instruments that the stronger ones
    leave unused. Unlike a Wald statistic, it needs no more clusters than instruments.
    """
    design = np.column_stack([instruments, sample.c, np.ones(len(sample))])
    coef, covariance = least_squares(design, latent, sample)
    count = instruments.shape[1]
    variance = covariance.variance(np.eye(count, len(coef)))
    f = float(coef[:count] @ coef[:count] / (variance.value.sum() + 1e-15))
    # Instruments whose noise is unequal or shared count for fewer, and each adds to its estimate.
    own = covariance.matrix[:count, :count] / (variance.value.sum() + 1e-300)
    effective = float(np.clip(1 / ((own**2).sum() + 1e-300), 1, count))
    freedom = variance.value.sum() ** 2 / ((variance.doubt**2).sum() + 1e-300)
    most = min(len(sample) - len(coef), count * (sample.units - 1))
    return f, float(fdtrc(effective, np.clip(freedom, 1, max(most, 1)), f))
