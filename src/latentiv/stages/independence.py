"""What a control function needs beyond valid instruments: V independent of A and C."""

from typing import NamedTuple

import numpy as np

from latentiv.core.moments import GROUPS, affordable_features, kernel_features, moment_test
from latentiv.core.sample import Array, Sample
from latentiv.linalg import gram, residualise, whiten
from latentiv.stages.first_stage import expanded
from latentiv.stages.terms import Rows, Term

# The share of the latents' variance that a good encoder may get wrong. Control variables that are
# no larger than this are mostly that error, whose dependence on A says nothing about the data.
_ENCODER_ERROR = 0.04
MATTERS = 0.10  # the dependence that an encoder's error does not reach
_LEVEL = 0.005  # a false alarm only costs precision, but much of it
_ATOM = 0.10  # rounding a continuous treatment leaves smaller ties than this
_MOST_ROWS = 50_000
_FARTHEST = 4.0  # standard deviations, so that one outlier is no change of spread


class Dependence(NamedTuple):
    """The largest share of the variation in V's spread or skew that A and C explain."""

    size: float
    p_value: float


def has_atom(z: Array) -> bool:
    """Whether many rows share one value, as in a binary or censored treatment.

    Instruments cannot shift such a value along, so V must depend on them.
    """
    commonest = max(np.unique(column, return_counts=True)[1].max() for column in z.T)
    return bool(commonest >= max(_ATOM * len(z), 10))


def is_independent(rows: Rows, chosen: tuple[Term, ...], observed: bool) -> bool:
    """Whether the data leave room for V to be independent, given the first stage's terms."""
    rng = np.random.default_rng(0)
    rows = rows.some(_MOST_ROWS if observed else _MOST_ROWS // 5, rng)
    if has_atom(rows.z):
        return False
    found = dependence(rows.z, rows.sample, chosen, rng)
    return not found or found.p_value > _LEVEL or (not observed and found.size < MATTERS)


def dependence(
    z: Array, sample: Sample, chosen: tuple[Term, ...], rng: np.random.Generator
) -> Dependence | None:
    """None if there are too few rows to tell."""
    wide, weights, dim = expanded(sample, chosen), sample.weights, z.shape[1]
    white = whiten(z, wide.c, weights)
    v = residualise(white, np.hstack([wide.a, wide.c]), weights)
    moved = whiten(white - v, wide.c, weights)

    axes = np.linalg.eigh(gram(v, v, weights))[1]
    slanted = rng.normal(size=(dim, min(2 * dim - 2, 12)))
    v = v @ np.hstack([axes, slanted / np.linalg.norm(slanted, axis=0)])
    variance = np.maximum(np.average(v**2, 0, weights), 1e-300)
    v /= np.sqrt(variance)
    # Distance from the centre shows a change of spread, and a saturating odd function one of skew.
    shapes = np.hstack([np.minimum(np.abs(v), _FARTHEST), np.tanh(2 * v[:, :dim])])
    shapes /= np.maximum(shapes.std(0), 1e-6)

    # Spread most often follows the expected treatment, which many columns would drown.
    count, groups = affordable_features(sample, 96), sample.folds(GROUPS, rng)
    features = [
        np.hstack([moved, kernel_features(moved, min(8 * dim, count), rng)]),
        kernel_features(np.hstack([sample.a, sample.c]), count, rng),
    ]
    tests = [
        test for each in features if (test := moment_test(shapes, each, v[:, :0], weights, groups))
    ]
    if not tests:
        return None
    beyond_error = variance / (variance + 2 * _ENCODER_ERROR)
    beyond_error = np.append(beyond_error, beyond_error[:dim])
    size = max((np.diag(test.explained) * beyond_error).max() for test in tests)
    return Dependence(size, min(len(tests) * min(test.p_value for test in tests), 1.0))
