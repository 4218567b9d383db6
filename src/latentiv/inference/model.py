"""The fitted stages together, and the causal questions that they answer, on plain arrays."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from latentiv.core.sample import Array, chunks
from latentiv.encoders.base import Encoder
from latentiv.encoders.decoder import Decoder
from latentiv.inference.averaging import Mean, mean_by_row, mean_of_sum
from latentiv.inference.estimate import Estimate
from latentiv.inference.reference import ReferenceSample
from latentiv.inference.variance import Linearised, VarianceComponents
from latentiv.records import record
from latentiv.stages.bases import LinearBasis, difference_step
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import LinearPredictor, Points, products

Question = Callable[[slice], Linearised]

# The reference rows that a curved link averages over. Under an action each has its own f.
_ROWS_AT_LATENTS, _ROWS_UNDER_ACTIONS = 512, 128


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

    @cached_property
    def without_errors(self) -> "CausalModel":
        """The same estimates in a fraction of the time, with NaN for their standard errors."""
        return replace(self, outcome=replace(self.outcome, covariance=None))

    @cached_property
    def predictor(self) -> LinearPredictor:
        return self.outcome.predictor(self.latent_dim, self.reference.c.shape[1])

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
        basis, covariance = self.outcome.effect_basis, self.outcome.covariance
        if not isinstance(basis, LinearBasis) or covariance is None:
            return None
        (effect,) = self.predictor.reading("z")
        stderr = np.sqrt(np.diag(covariance)[effect.columns])
        return Estimate(effect.coef / basis.scaler.scale, stderr / basis.scaler.scale)

    def _controls(self, c: Array | None, rows: int) -> Array:
        mean = self.reference.weights @ self.reference.c
        return np.broadcast_to(mean, (rows, len(mean))) if c is None else c

    @cached_property
    def _step(self) -> Array:
        return difference_step(self.decoder.latents.scale)

    def _f(self, z: Array, c: Array) -> Array:
        return self.predictor.total("z", Points(c, z=z))

    def _grad_z(self, z: Array, c: Array) -> Array:
        return self.predictor.gradient("z", Points(c, z=z), self._step)

    def _at_features(self, x: Array, c: Array | None) -> Question:
        controls = self._controls(c, len(x))
        return lambda rows: self._structural(self.encoder.members(x[rows], controls[rows]), True)

    def _at_latents(self, z: Array) -> Question:
        return lambda rows: self._structural(z[None, rows], False)

    def _structural(self, members: Array, encoded: bool) -> Linearised:
        z, link = members.mean(0), self.outcome.link
        if link.is_linear:
            mean = mean_of_sum(self.predictor, self.reference, z, None, None)
        else:
            few = self.reference.thinned(_ROWS_AT_LATENTS)
            mean = mean_by_row(self.predictor, link, few, z[:, None], None)
        if self.outcome.covariance is None:
            return Linearised.exact(mean.value)
        c = self._controls(None, len(z))
        shared = self.components.shared(z, self._f(z, c)) * mean.gain
        own = self.components.own(members, self._grad_z(z, c)) if encoded else 0.0
        return Linearised(mean.value, mean.gradient, shared, own * mean.gain[:, 0] ** 2, z)

    def _given(self, a: Array, x: Array, c: Array | None) -> Question:
        every_c, link = self._controls(c, len(a)), self.outcome.link

        def answer(rows: slice) -> Linearised:
            controls = every_c[rows]
            members = self.encoder.members(x[rows], controls)
            z = members.mean(0)
            v = z - self.first_stage.mean(a[rows], controls)
            points = Points(controls, z=z, v=v)
            design = self.predictor.design(points)
            index = design @ self.outcome.coef
            if self.outcome.covariance is None:
                return Linearised.exact(link.mean(index))
            grad_v = self.predictor.gradient("v", points, self._step)
            first = products(self.first_stage.design(a[rows], controls), -grad_v)
            shared = self.components.shared(z, self._f(z, controls))
            own = self.components.own(members, grad_v + self._grad_z(z, controls))
            own += self.reference.beyond(v, grad_v) ** 2
            gain = link.derivative(index)[:, None]
            gradient = np.hstack([design, first]) * gain
            return Linearised(link.mean(index), gradient, shared * gain, own * gain[:, 0] ** 2)

        return answer

    def _under(self, a: Array, c: Array | None) -> Question:
        every_c, link = self._controls(c, len(a)), self.outcome.link
        reference = self.reference
        if not link.is_linear:
            reference = reference.thinned(_ROWS_UNDER_ACTIONS)
        shifts = reference.v
        if c is None:
            by_controls = self.first_stage.mean(np.zeros((1, a.shape[1])), reference.c)
            shifts = shifts + by_controls - reference.weights @ by_controls
        # Gradients only carry errors, so the shifts' principal axes are enough to average them.
        axes = reference.axes(shifts)

        def mean_at(centres: Array, given: Array | None) -> Mean:
            if link.is_linear:
                return mean_of_sum(self.predictor, reference, centres, shifts, given)
            parts = []
            for rows in chunks(len(centres), 4 * len(shifts) * len(self.outcome.coef)):
                z, own_c = centres[rows, None] + shifts, None if given is None else given[rows]
                parts.append(mean_by_row(self.predictor, link, reference, z, own_c))
            return Mean(*map(np.concatenate, zip(*parts, strict=True)))

        def answer(rows: slice) -> Linearised:
            controls = every_c[rows]
            centres = self.first_stage.mean(a[rows], controls)
            mean = mean_at(centres, None if c is None else controls)
            if self.outcome.covariance is None:
                return Linearised.exact(mean.value)
            grad_z = np.mean([self._grad_z(centres + shift, controls) for shift in axes], 0)
            first = products(self.first_stage.design(a[rows], controls), grad_z * mean.gain)
            if link.is_linear:
                of_f = self.predictor.mask(lambda term: "z" in term.sources)
                f = mean.gradient[:, of_f] @ self.outcome.coef[of_f]
            else:
                f = self._f(centres, controls)
            shared = self.components.shared(centres, f, axes) * mean.gain
            return Linearised(mean.value, np.hstack([mean.gradient, first]), shared)

        return answer

    def _contrast(self, count: int, before: Question, after: Question) -> Estimate:
        estimate = self._estimate(
            count, lambda rows: self.components.difference(after(rows), before(rows))
        )
        if estimate.limits is None:
            return estimate
        low, high = estimate.limits
        return replace(estimate, limits=(low - high, high - low))

    def _estimate(self, count: int, question: Question) -> Estimate:
        covariance = self.outcome.covariance
        value, variance = np.empty(count), np.full(count, np.nan)
        for rows in chunks(count, len(self.outcome.coef) + self.first_stage.coef.size):
            answer = question(rows)
            value[rows] = answer.value
            if covariance is not None:
                variance[rows] = answer.variance(covariance)
        stderr = np.sqrt(np.maximum(variance, 0))
        return Estimate(value, stderr, self.outcome.link.limits, self.reference.units - 1)
