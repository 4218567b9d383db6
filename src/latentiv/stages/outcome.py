"""The additive outcome model that every second stage returns: f(z) + h(v) + controls."""

from dataclasses import InitVar
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from latentiv.core.levels import LevelTable
from latentiv.core.sample import Array, Context, Sample, chunks
from latentiv.records import record
from latentiv.stages.bases import Basis
from latentiv.stages.covariance import Covariance
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.links import IDENTITY, LOGIT, Link
from latentiv.stages.terms import (
    CONTROLS,
    INTERCEPT,
    Factor,
    LinearPredictor,
    Points,
    Rows,
    Term,
    design_of,
)

# A control function gives the effect on everyone. The IV moments alone give it for those whom the
# instruments move: the compliers of a binary treatment, or else each as far as they are moved.
Estimand = Literal["everyone", "compliers", "responders"]

_WEAK_RIDGE = 1e-2  # enough to invert a network's collinear last layer, and a fraction of one row


def outcome_terms(
    effect_basis: Basis, control_basis: Basis, chosen: tuple[Term, ...] = ()
) -> list[Term]:
    effect = Term("effect", (Factor("z", effect_basis),))
    return [
        effect,
        Term("control function", (Factor("v", control_basis),)),
        CONTROLS,
        *chosen,
        INTERCEPT,
    ]


def design_matrix(effect_basis: Basis, control_basis: Basis, z: Array, v: Array, c: Array) -> Array:
    """The columns that an outcome model's coefficients multiply."""
    return design_of(outcome_terms(effect_basis, control_basis), Points(c, z=z, v=v))


@record("outcome_model")
class OutcomeModel:
    """E[Y | z, v, c] is the link's mean of the terms' columns times `coef`.

    `penalty` is the prior precision of each coefficient over the noise precision, with weights
    that average one; None stands for a weak ridge. `plug_in` marks a stage that regressed Y on the
    bases at the first stage's fitted values. `covariance` covers `coef` followed by the first
    stage's coefficients; left at None, `steps.fit_second_stage` computes it from all rows.
    `logistic=True` is short for the logit link. The default stage adds its `chosen` curves and
    products, and says in `estimand` whose effect it found. `liml_excess` is κ − 1 of a fit that
    allows for spare instruments. `plain_stderr` is the effect's, without small-sample corrections.
    `level_effects` are what absorbed controls add to the sum.
    """

    effect_basis: Basis
    control_basis: Basis
    coef: Array
    penalty: Array | None = None
    logistic: InitVar[bool] = False
    plug_in: bool = False
    losses: list[float] | None = None
    covariance: Covariance | None = None
    link: Link = IDENTITY
    chosen: tuple[Term, ...] = ()
    estimand: Estimand | None = None
    liml_excess: float = 0.0
    plain_stderr: Array | None = None
    level_effects: LevelTable | None = None

    def __post_init__(self, logistic: bool) -> None:
        if logistic:
            object.__setattr__(self, "link", LOGIT)

    @property
    def terms(self) -> list[Term]:
        return outcome_terms(self.effect_basis, self.control_basis, self.chosen)

    @property
    def is_straight(self) -> bool:
        """Whether the effect is a line in z, at any one value of the controls."""
        first = (term.factors[0] for term in self.terms if "z" in term.sources)
        return all(factor.basis.straight for factor in first)

    @property
    def modifiers(self) -> list[str]:
        """The controls with which the effect varies."""
        factors = (f for term in self.chosen if "z" in term.sources for f in term.factors)
        return list(dict.fromkeys(factor.name for factor in factors if factor.source == "c"))

    @property
    def ridge(self) -> Array:
        """`penalty`, or else the weak ridge, which leaves the intercept free."""
        weak = np.append(np.full(len(self.coef) - 1, _WEAK_RIDGE), 0.0)
        return weak if self.penalty is None else self.penalty

    def predictor(self, latent_dim: int, controls: int) -> LinearPredictor:
        origin = np.zeros((1, latent_dim))
        example = Points(np.zeros((1, controls)), z=origin, v=origin)
        return LinearPredictor(self.terms, self.coef, example)

    def index(self, rows: Rows) -> Array:
        """The sum of the terms, a block of rows at a time."""
        predictor = self.predictor(rows.z.shape[1], rows.sample.c.shape[1])
        blocks = chunks(len(rows), len(self.coef))
        return np.concatenate([predictor(rows.points(block)) for block in blocks])

    def mean(self, z: Array, v: Array, c: Array) -> Array:
        return self.link.mean(design_of(self.terms, Points(c, z=z, v=v)) @ self.coef)


@runtime_checkable
class SecondStageMethod(Protocol):
    def fit(
        self, z: Array, v: Array, sample: Sample, first_stage: FirstStage, context: Context
    ) -> OutcomeModel: ...
