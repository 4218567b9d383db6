"""Do the encoder's members agree up to an affine map?"""

import numpy as np
from scipy.special import stdtr

from latentiv.core.sample import cluster_sums, some_rows
from latentiv.diagnostics.held_out import HeldOut, whiten
from latentiv.diagnostics.verdicts import Check, Rule, not_applicable
from latentiv.linalg import gram, residualise

_MOST_ROWS = 1_000
# Members never agree exactly, so the null hypothesis is a disagreement of at most this share.
_TOLERATED = 0.10

RULE = Rule(
    matters=0.25,
    finding="Along the direction where they agree least, the encoders differ on {size} of the "
    "treatment's variance.",
    reassurance="The treatment does not hinge on which rows were used for training.",
    advice="The data do not pin the treatment down. Lower latent_dim, add rows or use "
    'effort="thorough".',
)


def check(held_out: HeldOut) -> Check:
    rows = some_rows(len(held_out.sample), _MOST_ROWS, held_out.context.rng("stability"))
    sample = held_out.sample.take(rows)
    members = held_out.model.encoder.members(sample.x, sample.given_controls)
    if len(members) < 2:
        return not_applicable("Nothing to compare: this encoder has a single member.")

    squares = []
    for position, member in enumerate(members):
        others = whiten(np.delete(members, position, axis=0).mean(0), sample)
        residual = residualise(
            others, np.hstack([whiten(member, sample), sample.c]), sample.weights
        )
        worst = np.linalg.eigh(gram(residual, residual, sample.weights))[1][:, -1]
        squares.append((residual @ worst) ** 2)
    disagreement = np.mean(squares, axis=0)

    weights = sample.weights / sample.weights.sum()
    size = weights @ disagreement
    scores = cluster_sums((weights * (disagreement - size))[:, None], sample.clusters)
    score = (size - _TOLERATED) / max(np.linalg.norm(scores), 1e-12)
    return RULE.judge(size, stdtr(max(len(scores) - 1, 1), -score))
