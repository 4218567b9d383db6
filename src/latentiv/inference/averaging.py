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
    """Under a linear link each term is averaged alone: f over z + shifts, the others as fitted."""
    design = np.tile(reference.mean_design, (len(z), 1))
    points = Points(np.zeros((len(z), 0)) if c is None else c, z=z)
    for term, columns, _ in predictor:
        if "z" in term.sources and shifts is not None:
            design[:, columns] = term.average(points, shifts, reference.weights)
        elif "z" in term.sources or (c is not None and "c" in term.sources):
            design[:, columns] = term(points)
    return Mean(design @ predictor.coef, design, np.ones((len(z), 1)))


def mean_by_row(
    predictor: LinearPredictor, link: Link, reference: ReferenceSample, z: Array, c: Array | None
) -> Mean:
    """Any link, row by row of the reference. `z` is (answers, 1 or reference rows, latents)."""
    points = Points(reference.c[None] if c is None else c[:, None], z=z, v=reference.v[None])
    blocks = [part.term(points) for part in predictor]
    index = reduce(np.add, map(np.matmul, blocks, (part.coef for part in predictor)))
    derivative = link.derivative(index) * reference.weights
    gain = derivative.sum(1, keepdims=True)
    gradients = [
        gain * block[:, 0] if block.shape[1] == 1 else (derivative[:, None] @ block)[:, 0]
        for block in blocks
    ]
    return Mean(link.mean(index) @ reference.weights, np.hstack(gradients), gain)
