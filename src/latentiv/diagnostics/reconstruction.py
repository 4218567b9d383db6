"""Does the latent keep what X says about A? And does X give the outcome away?"""

from dataclasses import replace

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.moments import affordable_features, kernel_features, moment_test
from latentiv.core.sample import Array, chunks
from latentiv.diagnostics.held_out import HeldOut, whiten
from latentiv.diagnostics.verdicts import CORRECTED_LEVEL, Check, Rule, not_applicable
from latentiv.encoders.identity import IdentityEncoder
from latentiv.linalg import residualise, whitener

RULE = Rule(
    matters=0.12,
    finding="Beyond the treatment, the features explain a further {size} of the variance of the "
    "instruments.",
    reassurance="Little that matters was lost in encoding them.",
    advice='The treatment misses part of what is moved. Raise latent_dim or use effort="thorough".',
)
# Features often record other causes of the outcome, which does no harm. Those leave some noise.
_OUTCOME_RULE = Rule(
    matters=0.95,
    finding="Beyond the treatment, the features explain {size} of what is left of the outcome.",
    reassurance="",
    advice="Remove any feature that is computed from the outcome or caused by it.",
)
_OTHER_CAUSE = (
    "They also record something else that predicts the outcome. That is harmless unless it is a "
    "confounder of the treatment, or follows from the outcome."
)


def check(held_out: HeldOut) -> Check:
    if isinstance(held_out.model.encoder, IdentityEncoder):
        return not_applicable("Nothing to test: the features are kept as they are.")
    sample, z = held_out.expanded, held_out.white_z
    rng = held_out.context.rng("reconstruction")
    count = affordable_features(sample, 48)
    summary = _summarise(sample.x, count, rng)
    features = np.hstack([summary, kernel_features(summary, count * 2 // 3, rng)])
    known = np.hstack([z, kernel_features(z, count * 2 // 3, rng), sample.c])

    regressors = np.hstack([known, sample.a])
    error = residualise(held_out.outcome_error[:, None], regressors, sample.weights)
    error /= error.std() + 1e-300
    about_a, about_y = (
        moment_test(target, features, given, sample.weights, held_out.groups)
        for target, given in [
            (whiten(held_out.sample.a, sample), known),
            (error, regressors),
        ]
    )
    if about_a is None or about_y is None:
        return not_applicable("Not tested: there are too few rows for so many columns.")
    leak = _OUTCOME_RULE.judge(about_y.largest, about_y.p_value)
    if leak.verdict == "fail":
        return leak
    kept = RULE.judge(about_a.largest, about_a.p_value)
    if about_y.p_value < CORRECTED_LEVEL and about_y.largest > RULE.matters:
        return replace(kept, meaning=f"{kept.meaning} {_OTHER_CAUSE}")
    return kept


def _summarise(x: Array, count: int, rng: np.random.Generator) -> Array:
    """At most `count` uncorrelated combinations that span the features' main variation."""
    scaler = Scaler.fit(x)
    flat = np.concatenate(
        [np.clip(scaler(x[rows]), -5, 5, dtype=np.float32) for rows in chunks(len(x), x[0].size)]
    )
    if flat.shape[1] > count:
        sketch = flat.T @ rng.standard_normal((len(flat), count), dtype=np.float32)
        flat = flat @ np.linalg.qr(sketch)[0]
    centred = flat - flat.mean(0, dtype=float)
    return centred @ whitener(centred.T @ centred / len(centred), floor=1e-8)
