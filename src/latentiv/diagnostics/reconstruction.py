"""Does the latent keep what X says about A and Y? If so, X adds nothing to the latent."""

from dataclasses import replace

import numpy as np

from latentiv.core.layers import Scaler
from latentiv.core.moments import affordable_features, kernel_features, moment_test
from latentiv.core.sample import Array, chunks
from latentiv.diagnostics.held_out import (
    HeldOut,
    variance_given_controls,
    whiten,
)
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.encoders.identity import IdentityEncoder
from latentiv.linalg import whitener

RULE = Rule(
    matters=0.12,
    finding="Beyond the treatment, the features explain a further {size} of the variance of the "
    "instruments or of the outcome.",
    reassurance="Little that matters was lost in encoding them.",
    advice='The treatment misses part of what is moved. Raise latent_dim or use effort="thorough".',
)
_OUTCOME_RULE = replace(
    RULE,
    advice="Something in the features predicts the outcome and is not part of the treatment. "
    "Remove any feature that is computed from the outcome or caused by it. Otherwise, if the "
    "instruments move it, raise latent_dim; if not, its own effect is not estimated.",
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

    error = held_out.outcome_error[:, None] / np.sqrt(variance_given_controls(sample.y, sample))
    about_a, about_y = (
        moment_test(target, features, regressors, sample.weights, held_out.groups)
        for target, regressors in [
            (whiten(held_out.sample.a, sample), known),
            (error, np.hstack([known, sample.a])),
        ]
    )
    if about_a is None or about_y is None:
        return not_applicable("Not tested: there are too few rows for so many columns.")
    worse, rule = about_a, RULE
    if about_y.largest > about_a.largest:
        worse, rule = about_y, _OUTCOME_RULE
    return rule.judge(worse.largest, min(1.0, 2 * worse.p_value))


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
