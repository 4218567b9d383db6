"""The mean outcome over the reference sample, with what its errors need."""

from functools import reduce
from typing import NamedTuple

import numpy as np

from latentiv.core.sample import Array
from latentiv.inference.reference import ReferenceSample
from latentiv.stages.links import Link
from latentiv.stages.terms import LinearPredictor, Points


class Mean(NamedTuple):
    """Means, their gradient in the outcome's coefficients, and their derivative in the index."""

    value: Array
    gradient: Array
    gain: Array


def mean_of_sum(
    predictor: LinearPredictor,
    reference: ReferenceSample,
    z: Array,
    shifts: Array | None,
    c: Array | None,
) -> Mean:
    """Under a linear link each term is averaged alone: those of Z over z + shifts.

    `shifts` is (reference rows, latents), or has a leading axis of answers. Terms of the controls
    are taken at `c`, or else averaged over them. Other terms are at their mean in training.
    """
    design, weights = np.tile(reference.mean_design, (len(z), 1)), reference.weights
    points = Points(
        reference.c[:1] if c is None else c, z=z, v=np.zeros_like(z), averaged=c is None
    )
    for term, columns, _ in predictor:
        over_controls = c is None and "c" in term.sources
        if "z" not in term.sources:
            if c is not None and "c" in term.sources:
                design[:, columns] = term(points)
        elif shifts is None:
            design[:, columns] = term(points)
        elif over_controls:
            # At z itself the term averages to zero, so subtracting that takes out only noise.
            shifted, at_z = (term(Points(reference.c, z=z[:, None] + s)) for s in (shifts, 0))
            design[:, columns] = weights @ (shifted - at_z)
        elif shifts.ndim == 3:
            design[:, columns] = weights @ term(Points(reference.c, z=z[:, None] + shifts))
        else:
            design[:, columns] = term.average(points, shifts, weights)
    return Mean(design @ predictor.coef, design, np.ones((len(z), 1)))


def mean_by_row(
    predictor: LinearPredictor, link: Link, reference: ReferenceSample, z: Array, c: Array | None
) -> Mean:
    """Any link, row by row of the reference. `z` is (answers, 1 or reference rows, latents)."""
    points = Points(reference.c[None] if c is None else c[:, None], z=z, v=reference.v[None])
    blocks = [part.term(points) for part in predictor]
    index = reduce(np.add, map(np.matmul, blocks, (part.coef for part in predictor), strict=True))
    derivative = link.derivative(index) * reference.weights
    gain = derivative.sum(1, keepdims=True)
    gradients = [
        gain * block[:, 0] if block.shape[1] == 1 else (derivative[:, None] @ block)[:, 0]
        for block in blocks
    ]
    return Mean(link.mean(index) @ reference.weights, np.hstack(gradients), gain)
