"""The fitted stages together, and the causal questions that they answer, on plain arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from latentiv.core.sample import Array, chunks
from latentiv.encoders.base import Encoder
from latentiv.encoders.decoder import Decoder
from latentiv.inference.estimate import Estimate
from latentiv.inference.reference import ReferenceSample
from latentiv.inference.variance import Linearised, VarianceComponents
from latentiv.records import record
from latentiv.stages.bases import LinearBasis
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel

Question = Callable[[slice], Linearised]

# With a logistic link, every answer is an average over this many people.
_LOGISTIC_PEOPLE = 128


@record("causal_model")
class CausalModel:
    """Controls `c` are encoded like the training sample's; None stands for their mean."""

    encoder: Encoder
    first_stage: FirstStage
    outcome: OutcomeModel
    reference: ReferenceSample
    components: VarianceComponents
    decoder: Decoder

    @property
    def latent_dim(self) -> int:
        return self.first_stage.coef.shape[1]

    def without_errors(self) -> "CausalModel":
        """The same estimates in a fraction of the time, with NaN for their standard errors."""
        return replace(self, outcome=replace(self.outcome, covariance=None))

    def transform(self, x: Array, c: Array | None = None) -> Array:
        return self.encoder.encode(x, self._controls(c, len(x)))

    def predict(self, x: Array, c: Array | None = None) -> Estimate:
        """f at the features' latents, levelled so that its training mean is the outcome's."""
        return self._estimate(len(x), self._at_features(x, c))

    def predict_latent(self, z: Array) -> Estimate:
        """f at given latents."""
        return self._estimate(len(z), self._at_latents(z))

    def predict_do(self, a: Array, x: Array | None = None, c: Array | None = None) -> Estimate:
        """E[Y | do(A=a)], averaged over the controls unless given; or E[Y | X=x, do(A=a)]."""
        return self._estimate(len(a), self._under(a, c) if x is None else self._given(a, x, c))

    def effect(self, x0: Array, x1: Array, c: Array | None = None) -> Estimate:
        """The change in outcome if the treatment moved from x0's to x1's."""
        return self._contrast(len(x0), self._at_features(x0, c), self._at_features(x1, c))

    def latent_effect(self, z0: Array, z1: Array) -> Estimate:
        """f(z1) - f(z0)."""
        return self._contrast(len(z0), self._at_latents(z0), self._at_latents(z1))

    def action_effect(self, a0: Array, a1: Array) -> Estimate:
        """E[Y | do(A=a1)] - E[Y | do(A=a0)]."""
        return self._contrast(len(a0), self._under(a0, None), self._under(a1, None))

    def linear_coefficients(self) -> Estimate | None:
        """The effect of one unit of each latent, if the second stage is linear."""
        basis, d = self.outcome.effect_basis, self.latent_dim
        if not isinstance(basis, LinearBasis) or self.outcome.covariance is None:
            return None
        stderr = np.sqrt(np.diag(self.outcome.covariance)[:d])
        return Estimate(self.outcome.coef[:d] / basis.scaler.scale, stderr / basis.scaler.scale)

    def _controls(self, c: Array | None, rows: int) -> Array:
        mean = self.reference.weights @ self.reference.c
        return np.broadcast_to(mean, (rows, len(mean))) if c is None else c

    @cached_property
    def _effect_coef(self) -> Array:
        return self.outcome.coef[: self.outcome.effect_width(self.latent_dim)]

    @cached_property
    def _step(self) -> Array:
        return 1e-4 * self.decoder.latents.scale

    def _slope(self, z: Array) -> Array:
        """The gradient of f, which only errors need."""
        if self.outcome.covariance is None:
            return np.zeros_like(z)
        return self.outcome.effect_basis.slope(z, self._effect_coef, self._step)

    @cached_property
    def _few_people(self) -> ReferenceSample:
        return self.reference.thinned(_LOGISTIC_PEOPLE)

    def _rest(self, people: ReferenceSample) -> Array:
        """The design's columns beyond f's, for each person."""
        return self.outcome.design(people.v, people.v, people.c)[:, len(self._effect_coef) :]

    def _at_features(self, x: Array, c: Array | None) -> Question:
        controls = self._controls(c, len(x))
        return lambda rows: self._structural(self.encoder.members(x[rows], controls[rows]), True)

    def _at_latents(self, z: Array) -> Question:
        return lambda rows: self._structural(z[None, rows], False)

    def _structural(self, members: Array, encoded: bool) -> Linearised:
        z = members.mean(0)
        columns, slope = self.outcome.effect_basis(z), self._slope(z)
        index = columns @ self._effect_coef
        if self.outcome.logistic:
            people = self.reference.thinned(4 * _LOGISTIC_PEOPLE)
            rest = self._rest(people)
            chances = expit(index[:, None] + rest @ self.outcome.coef[columns.shape[1] :])
            steepness = chances * (1 - chances) * people.weights
            value, gain = chances @ people.weights, steepness.sum(1, keepdims=True)
            gradient = np.hstack([columns * gain, steepness @ rest])
        else:
            rest = self.reference.mean_design[columns.shape[1] :]
            gradient = np.hstack([columns, np.tile(rest, (len(z), 1))])
            value, gain = gradient @ self.outcome.coef, np.ones((len(z), 1))
        shared = self.components.shared(z, index) * gain
        own = self.components.own(members, slope) * gain[:, 0] ** 2 if encoded else 0.0
        return Linearised(value, gradient, shared, own, z)

    def _given(self, a: Array, x: Array, c: Array | None) -> Question:
        controls = self._controls(c, len(a))

        def answer(rows: slice) -> Linearised:
            members, outcome = self.encoder.members(x[rows], controls[rows]), self.outcome
            z, width = members.mean(0), len(self._effect_coef)
            v = z - self.first_stage.mean(a[rows], controls[rows])
            design = outcome.design(z, v, controls[rows])
            control_coef = outcome.coef[width : design.shape[1] - 1 - controls.shape[1]]
            of_h = outcome.control_basis.slope(v, control_coef, self._step)
            slope = of_h + self._slope(z)
            gradient = np.hstack(
                [design, self._through_first_stage(a[rows], controls[rows], -of_h)]
            )
            shared = self.components.shared(z, design[:, :width] @ self._effect_coef)
            own = self.components.own(members, slope) + self.reference.beyond(v, of_h) ** 2
            value = design @ outcome.coef
            if not outcome.logistic:
                return Linearised(value, gradient, shared, own)
            gain = (expit(value) * expit(-value))[:, None]
            return Linearised(expit(value), gradient * gain, shared * gain, own * gain[:, 0] ** 2)

        return answer

    def _under(self, a: Array, c: Array | None) -> Question:
        controls, basis = self._controls(c, len(a)), self.outcome.effect_basis
        people = self._few_people if self.outcome.logistic else self.reference
        shifts, first_control = people.v, len(self.outcome.coef) - 1 - controls.shape[1]
        if c is None:
            moved_by_controls = self.first_stage.coef[a.shape[1] : -1]
            shifts = shifts + (people.c - people.weights @ people.c) @ moved_by_controls
        # Slopes only carry errors, so the shifts' principal axes are enough to average them over.
        cross = people.axes(shifts)

        def answer(rows: slice) -> Linearised:
            centres, width = self.first_stage.mean(a[rows], controls[rows]), len(self._effect_coef)
            if self.outcome.logistic:
                value, design, gain = self._chances(centres, shifts, None if c is None else c[rows])
                index = basis(centres) @ self._effect_coef
            else:
                design = np.tile(self.reference.mean_design, (len(centres), 1))
                design[:, :width] = basis.average(centres, shifts, people.weights)
                design[:, first_control:-1] = controls[rows]
                value, gain = design @ self.outcome.coef, np.ones((len(centres), 1))
                index = design[:, :width] @ self._effect_coef
            slope = np.mean([self._slope(centres + shift) for shift in cross], 0)
            first = self._through_first_stage(a[rows], controls[rows], slope * gain)
            shared = self.components.shared(centres, index, cross)
            return Linearised(value, np.hstack([design, first]), shared * gain)

        return answer

    def _chances(
        self, centres: Array, shifts: Array, c: Array | None
    ) -> tuple[Array, Array, Array]:
        """The mean chance over people, its gradient in the coefficients, and its slope in f."""
        people = self._few_people
        rest = self._rest(people if c is None else replace(people, c=0 * people.c))
        width = len(self._effect_coef)
        base = rest @ self.outcome.coef[width:]
        controls = slice(len(self.outcome.coef) - 1 - people.c.shape[1], -1)
        parts = []
        for rows in chunks(len(centres), 4 * len(shifts) * width):
            points = centres[rows, None] + shifts
            columns = self.outcome.effect_basis(points.reshape(-1, self.latent_dim))
            columns = columns.reshape(*points.shape[:2], width)
            given = 0.0 if c is None else (c[rows] @ self.outcome.coef[controls])[:, None]
            chances = expit(columns @ self._effect_coef + base + given)
            steepness = chances * (1 - chances) * people.weights
            gradient = np.hstack([(steepness[:, None] @ columns)[:, 0], steepness @ rest])
            gain = steepness.sum(1, keepdims=True)
            if c is not None:
                gradient[:, controls] = gain * c[rows]
            parts.append((chances @ people.weights, gradient, gain))
        value, gradient, gain = map(np.concatenate, zip(*parts, strict=True))
        return value, gradient, gain

    def _through_first_stage(self, a: Array, c: Array, slope: Array) -> Array:
        """The gradient in the first stage's coefficients of an answer with this slope in E[Z]."""
        exogenous = np.column_stack([a, c, np.ones(len(a))])
        return (exogenous[:, :, None] * slope[:, None, :]).reshape(
            len(a), self.first_stage.coef.size
        )

    def _contrast(self, count: int, before: Question, after: Question) -> Estimate:
        def change(rows: slice) -> Linearised:
            return self.components.difference(after(rows), before(rows))

        return self._estimate(count, change, limits=(-1.0, 1.0))

    def _estimate(
        self, count: int, question: Question, limits: tuple[float, float] = (0.0, 1.0)
    ) -> Estimate:
        covariance = self.outcome.covariance
        value, variance = np.empty(count), np.full(count, np.nan)
        for rows in chunks(count, len(self.outcome.coef) + self.first_stage.coef.size):
            answer = question(rows)
            value[rows] = answer.value
            if covariance is not None:
                variance[rows] = answer.variance(covariance)
        return Estimate(
            value,
            np.sqrt(np.maximum(variance, 0)),
            limits if self.outcome.logistic else None,
            self.reference.units - 1,
        )
