"""The first stage, which is linear in its terms: Z = M φ(A, C) + V."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from latentiv.core.sample import Array, Sample
from latentiv.linalg import regress, residualise, whiten
from latentiv.records import record
from latentiv.stages.terms import (
    CONTROLS,
    INSTRUMENTS,
    INTERCEPT,
    LinearPredictor,
    Points,
    Rows,
    Term,
    design_of,
)


def instrument_terms(chosen: tuple[Term, ...]) -> list[Term]:
    return [INSTRUMENTS, *(term for term in chosen if "a" in term.sources)]


def control_terms(chosen: tuple[Term, ...]) -> list[Term]:
    return [CONTROLS, *(term for term in chosen if term.sources == {"c"})]


def expanded(sample: Sample, chosen: tuple[Term, ...]) -> Sample:
    """The sample with the chosen terms' columns among its instruments and its controls."""
    if not chosen:
        return sample
    points = Points(sample.c, sample.a)
    a, c = (design_of(terms(chosen), points) for terms in (instrument_terms, control_terms))
    return replace(sample, a=a, c=c)


@record("first_stage")
class FirstStage:
    """`coef` has a row for each column of the terms, and a column for each latent.

    The terms are the instruments, the controls, the `chosen` curves and products of those, and the
    intercept. `searched` tells whether any were looked for.
    """

    coef: Array
    instruments: int
    controls: int
    chosen: tuple[Term, ...] = ()
    searched: bool = False

    @classmethod
    def fit(cls, z: Array, sample: Sample, chosen: tuple[Term, ...] | None = None) -> FirstStage:
        mean = np.average(z, 0, sample.weights)
        coef = regress(expanded(sample, chosen or ()).exogenous, z - mean, sample.weights)
        coef[-1] += mean
        return cls(coef, sample.a.shape[1], sample.c.shape[1], chosen or (), chosen is not None)

    @property
    def loadings(self) -> Array:
        """M transposed: how each instrument's line moves each latent."""
        return self.coef[: self.instruments]

    @property
    def varies_with_controls(self) -> bool:
        """Whether what an action does to Z depends on the controls."""
        return any(term.sources == {"a", "c"} for term in self.chosen)

    def mean(self, a: Array, c: Array, averaged: bool = False) -> Array:
        """E[Z | A=a, C=c], or its mean over the training rows' controls."""
        return self.predictor(Points(c, a, averaged=averaged))

    def design(self, a: Array, c: Array, averaged: bool = False) -> Array:
        return self.predictor.design(Points(c, a, averaged=averaged))

    @cached_property
    def predictor(self) -> LinearPredictor:
        terms = [*instrument_terms(self.chosen), *control_terms(self.chosen), INTERCEPT]
        example = Points(np.zeros((1, self.controls)), np.zeros((1, self.instruments)))
        return LinearPredictor(terms, self.coef, example)


def jackknifed(rows: Rows, first_stage: FirstStage) -> tuple[Rows, float]:
    """The rows with a V that spare instruments do not bias, and the κ − 1 that this amounts to.

    Fitted values hold a share of their own row's V, which leans a control function towards least
    squares. So the instrument is each row's fit without itself (Ackerberg and Devereux 2009).
    """
    sample = expanded(rows.sample, first_stage.chosen)
    spare, weights = sample.a.shape[1] - rows.z.shape[1], sample.weights
    if spare < 2:  # the bias is in proportion to one less than their number
        return rows, 0.0
    leverage = (whiten(sample.a, sample.c, weights) ** 2).sum(1) * weights / weights.sum()
    free = residualise(rows.z, sample.c, weights)
    others = (free - rows.v - leverage[:, None] * free) / free.std(0)
    v = residualise(free, np.hstack([others, sample.c]), weights)
    return replace(rows, v=v), spare / (len(rows) - sample.exogenous_width)
