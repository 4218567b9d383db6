"""Do the instruments move every latent direction? A joint test of the first stage's rank."""

import numpy as np
from scipy.special import fdtrc

from latentiv.core.sample import Array, Sample, cluster_sums
from latentiv.diagnostics.held_out import whiten
from latentiv.diagnostics.verdicts import CORRECTED_LEVEL, Check, Verdict
from latentiv.encoders.base import Latents
from latentiv.linalg import gram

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
    rows = slice(None) if latents.unseen.all() else latents.unseen
    clusters = None if sample.clusters is None else sample.clusters[rows]
    weights = sample.weights[rows]
    held_out = Sample(latents.z[rows], sample.y[rows], sample.a[rows], sample.c[rows], weights)
    z, a = whiten(held_out.x, held_out), whiten(held_out.a, held_out)
    to_z, correlations, to_a = np.linalg.svd(gram(z, a, weights))
    last = len(correlations) - 1
    f, p_value = _robust_f(z @ to_z[:, last], a @ to_a[last:].T, weights, clusters)

    r_squared = np.minimum(correlations**2, 1.0)
    finding = (
        f"The instruments explain {r_squared[-1]:.1%} of the variance along the direction of the "
        f"treatment that they move least (joint F = {f:,.1f})."
    )
    irrelevant = p_value > CORRECTED_LEVEL or r_squared[-1] < _LEAKED_R_SQUARED * r_squared[0]
    verdict: Verdict
    if irrelevant and r_squared[-1] < _AMPLE_R_SQUARED:
        verdict = "fail"
        advice = "The effect along it is not identified. Add instruments or lower latent_dim."
    elif irrelevant or f < WEAK_F:
        verdict = "warn"
        advice = "That is weak evidence of movement: trust the intervals, not the point estimates."
    else:
        verdict, advice = "pass", "Every direction is moved enough to estimate its effect."
    return Check(verdict, f"{finding} {advice}", f, p_value), tuple(r_squared.tolist())


def _robust_f(
    latent: Array, instruments: Array, weights: Array, clusters: Array | None
) -> tuple[float, float]:
    """Kleibergen and Paap's rank statistic over its degrees of freedom, and its p-value.

    It is the robust Wald test of the weakest canonical latent on the orthonormal instruments that
    the stronger ones leave unused, referred to Hotelling's distribution for the sake of few units.
    """
    weights = weights / weights.sum()
    slopes = instruments.T @ (weights * latent)
    scores = instruments * (weights * (latent - instruments @ slopes))[:, None]
    sums = cluster_sums(scores, clusters)
    units, count = sums.shape
    if units <= count:
        return 0.0, 1.0
    wald = slopes @ np.linalg.solve(sums.T @ sums + 1e-15 * np.eye(count), slopes)
    f = float(wald / count * (units - count) / units)
    return f, float(fdtrc(count, units - count, f))
