"""The fitted stages together, and the causal questions that they answer, on plain arrays."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cached_property

import numpy as np

from latentiv.core.parallel import in_parallel
from latentiv.core.sample import Array, chunks
from latentiv.encoders.base import Compression, Encoder
from latentiv.encoders.decoder import Decoder
from latentiv.encoders.identity import IdentityEncoder
from latentiv.encoders.support import FeatureSupport, Novelty
from latentiv.inference.averaging import Mean, mean_by_row, mean_of_sum
from latentiv.inference.direct import DirectRegression, Prediction
from latentiv.inference.estimate import Estimate
from latentiv.inference.level_effects import NOTHING, Added, LevelEffects
from latentiv.inference.reference import ReferenceSample
from latentiv.inference.variance import Linearised, VarianceComponents
from latentiv.inference.weak_instruments import RatioErrors, SlopeErrors
from latentiv.records import record
from latentiv.stages.bases import LinearBasis, difference_step
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.terms import LinearPredictor, Points, describe, products

Question = Callable[[slice], Linearised]

# The reference rows that are averaged over one by one. Under an action each has its own f.
_ROWS_AT_LATENTS, _ROWS_UNDER_ACTIONS = 512, 128
_BLOCK_CELLS = 2_000_000


@record("causal_model")
class CausalModel:
    """Rows are as the schema encodes them, and features `x` as `compression` leaves them.

    Without controls `c`, answers are averages.
    """

    encoder: Encoder
    first_stage: FirstStage
    outcome: OutcomeModel
    reference: ReferenceSample
    components: VarianceComponents
    decoder: Decoder
    direct: DirectRegression | None = None
    slopes: SlopeErrors | None = None
    support: FeatureSupport | None = None
    levels: LevelEffects = field(default_factory=LevelEffects)
    compression: Compression | None = None
    passing: float = 1.0  # the least share of such samples that a fit does not refuse

    @property
    def latent_dim(self) -> int:
        return self.first_stage.coef.shape[1]

    @cached_property
    def without_errors(self) -> CausalModel:
        """The same estimates in a fraction of the time, with NaN for their standard errors."""
        return replace(self, outcome=replace(self.outcome, covariance=None))

    @cached_property
    def predictor(self) -> LinearPredictor:
        return self.outcome.predictor(self.latent_dim, self.reference.c.shape[1])

    @property
    def chosen_terms(self) -> dict[str, dict[str, int]]:
        """The curves and products of each stage, beyond the lines that all stages have."""
        terms = {"first_stage": self.first_stage.chosen, "second_stage": self.outcome.chosen}
        terms["direct_regression"] = self.direct.chosen if self.direct else ()
        return {stage: describe(chosen) for stage, chosen in terms.items()}

    def transform(self, x: Array, c: Array | None = None) -> Array:
        return self.encoder.encode(x, self._controls(c, len(x)))

    def predict(self, x: Array, c: Array | None = None, at_controls: bool = False) -> Estimate:
        """The mean outcome with the treatment set to the features' latents, over all controls.

        With `at_controls`, it is at the rows' own controls.
        """
        added = self.levels.at_treatment(c if at_controls else None)
        return self._estimate(len(x), self._at_features(x, c, at_controls), self.slopes, added)

    def predict_do(self, a: Array, x: Array | None = None, c: Array | None = None) -> Estimate:
        """E[Y | do(A=a)], averaged over the controls unless given; or E[Y | X=x, do(A=a)]."""
        # An action's effect is the first stage times the slope, which is no ratio.
        if x is not None:
            return self._estimate(len(a), self._given(a, x, c), None, self.levels.at_treatment(c))
        return self._estimate(len(a), self._under(a, c), None, self.levels.under(a, c))

    def effect(self, x0: Array, x1: Array, c: Array | None = None) -> Estimate:
        """The change in outcome if the treatment moved from x0's to x1's."""
        before, after = (self._at_features(x, c, c is not None) for x in (x0, x1))
        return self._contrast(len(x0), before, after, self.slopes)

    def latent_effect(self, z0: Array, z1: Array, c: Array | None = None) -> Estimate:
        """f(z1) - f(z0)."""
        before, after = self._at_latents(z0, c), self._at_latents(z1, c)
        return self._contrast(len(z0), before, after, self.slopes)

    def action_effect(self, a0: Array, a1: Array) -> Estimate:
        """E[Y | do(A=a1)] - E[Y | do(A=a0)]."""
        before, after = self._under(a0, None), self._under(a1, None)
        return self._contrast(len(a0), before, after, None, self.levels.between(a0, a1))

    def under_actions(self, a: Array, c: Array) -> Prediction:
        """The stages' own E[Y | do(A=a), C=c], without the direct regression."""
        blocks = chunks(len(a), 4 * self._width)
        parts = in_parallel(lambda rows: self._through_stages(a[rows], c[rows]), blocks)
        answers, gains = zip(*parts, strict=True)
        value, gradient, shared = (
            np.concatenate([getattr(answer, name) for answer in answers])
            for name in ("value", "gradient", "shared")
        )
        return Prediction(Linearised(value, gradient, shared), np.concatenate(gains))

    def linear_coefficients(self) -> Estimate | None:
        """The effect of one unit of each latent, if the second stage is linear."""
        basis, covariance = self.outcome.effect_basis, self.outcome.covariance
        if not isinstance(basis, LinearBasis) or covariance is None:
            return None
        (effect,) = self.predictor.reading("z")
        stderr = self.outcome.plain_stderr
        if stderr is None:
            stderr = np.sqrt(np.diag(covariance.matrix)[effect.columns])
        return Estimate(effect.coef / basis.scaler.scale, stderr / basis.scaler.scale)

    def _novelty(self, x: Array) -> Novelty:
        return Novelty(*np.zeros((2, len(x)))) if self.support is None else self.support.novelty(x)

    def _controls(self, c: Array | None, rows: int) -> Array:
        mean = self.reference.weights @ self.reference.c
        return np.broadcast_to(mean, (rows, len(mean))) if c is None else c

    @cached_property
    def _step(self) -> Array:
        return difference_step(self.decoder.latents.scale)

    @property
    def _width(self) -> int:
        """About how many columns one answer takes."""
        direct = len(self.direct.coef) if self.direct else 0
        return len(self.outcome.coef) + self.first_stage.coef.size + direct

    def _points(self, z: Array, c: Array | None) -> Points:
        return Points(self._controls(c, len(z)), z=z, averaged=c is None)

    def _f(self, z: Array) -> Array:
        return self.predictor.total("z", self._points(z, None))

    def _grad_z(self, z: Array, c: Array | None) -> Array:
        return self.predictor.gradient("z", self._points(z, c), self._step)

    def _shared(self, z: Array, c: Array | None, f: Array, axes: Array | None = None) -> Array:
        shared = self.components.shared(z, f, axes)
        return shared if c is not None else np.hstack([shared, self.components.of_average(z)])

    def _at_features(self, x: Array, c: Array | None, at_controls: bool) -> Question:
        controls = self._controls(c, len(x))

        def answer(rows: slice) -> Linearised:
            members = self.encoder.members(x[rows], controls[rows])
            given = self.levels.controls(controls[rows]) if at_controls else None
            return self._structural(members, given, self._novelty(x[rows]))

        return answer

    def _at_latents(self, z: Array, c: Array | None) -> Question:
        return lambda rows: self._structural(z[None, rows], self._some(c, rows), None)

    def _structural(self, members: Array, c: Array | None, read: Novelty | None) -> Linearised:
        """`read` describes the features from which the latents were read, if they were."""
        z, link = members.mean(0), self.outcome.link
        if link.is_linear:
            mean = mean_of_sum(self.predictor, self.reference, z, None, c)
        else:
            few = self.reference.thinned(_ROWS_AT_LATENTS)
            mean = self._in_blocks(
                len(z),
                len(few.v) if self.outcome.chosen else 1,
                lambda rows: mean_by_row(self.predictor, link, few, z[rows, None], _some(c, rows)),
            )
        distance = None if read is None else read.distance
        if self.outcome.covariance is None:
            return replace(Linearised.exact(mean.value), distance=distance)
        f, own = self._f(z), np.zeros(len(z))
        shared = self._shared(z, c, f) * mean.gain
        if read is not None:
            own = self.components.own(members, self._grad_z(z, c)) * mean.gain[:, 0] ** 2
        return Linearised(
            mean.value, mean.gradient, shared, own, z, distance, self._unread(f, read, mean.gain)
        )

    def _unread(self, f: Array, read: Novelty | None, gain: Array) -> Array | float:
        """A misread row may only seem to lie where a curved link is flat."""
        if read is None or isinstance(self.encoder, IdentityEncoder):
            return 0.0
        typical = self.outcome.link.derivative(self.reference.mean_design @ self.outcome.coef)
        return self.components.unread(f, read.foreign) * np.maximum(gain[:, 0], typical) ** 2

    def _given(self, a: Array, x: Array, c: Array | None) -> Question:
        every_c, link, a = self._controls(c, len(a)), self.outcome.link, self.levels.actions(a)

        def answer(rows: slice) -> Linearised:
            members, given = self.encoder.members(x[rows], every_c[rows]), self._some(c, rows)
            controls = self._controls(given, members.shape[1])
            z = members.mean(0)
            v = z - self.first_stage.mean(a[rows], controls, c is None)
            points = Points(controls, z=z, v=v, averaged=c is None)
            design = self.predictor.design(points)
            index = design @ self.outcome.coef
            read = self._novelty(x[rows])
            if self.outcome.covariance is None:
                return replace(Linearised.exact(link.mean(index)), distance=read.distance)
            grad_v = self.predictor.gradient("v", points, self._step)
            first = products(self.first_stage.design(a[rows], controls, c is None), -grad_v)
            shared = self.components.shared(z, self._f(z))
            own = self.components.own(members, grad_v + self._grad_z(z, given))
            own += self.reference.beyond(v, grad_v) ** 2
            gain = link.derivative(index)[:, None]
            gradient = np.hstack([design, first]) * gain
            own, unread = own * gain[:, 0] ** 2, self._unread(self._f(z), read, gain)
            value = link.mean(index)
            return Linearised(value, gradient, shared * gain, own, None, read.distance, unread)

        return answer

    def _under(self, a: Array, c: Array | None) -> Question:
        def answer(rows: slice) -> Linearised:
            actions, given = self.levels.actions(a[rows]), self._some(c, rows)
            if self.levels.arms is None or self.direct is None or self.outcome.covariance is None:
                return self._corrected(actions, given)
            # A level's answer rests on its own rows, so the stages' error at its score cancels.
            errors = self._corrected(self.levels.at_mean_level(actions), given)
            return replace(errors, value=self.without_errors._corrected(actions, given).value)

        return answer

    def _corrected(self, a: Array, c: Array | None) -> Linearised:
        if self.direct is None:
            return self._through_stages(a, c).answer
        distance = self.direct.support.distance(a)
        points = Points(self._controls(c, len(a)), a, averaged=c is None)
        corrected = self.direct.correct(self._through_stages(a, c, distance), points, distance)
        if self.outcome.covariance is None:
            return corrected
        bare = self.without_errors
        between = self.direct.between_nodes(a, lambda at: bare._corrected(at, c).value)
        return replace(corrected, shared=np.hstack([corrected.shared, between]))

    def _some(self, c: Array | None, rows: slice) -> Array | None:
        """The stages' controls at some of the user's."""
        return self.levels.controls(_some(c, rows))

    def _through_stages(
        self, a: Array, c: Array | None, distance: Array | None = None
    ) -> Prediction:
        """Rep4Ex's theorem 2: the mean of f(E[Z | a, C] + V) over the reference rows."""
        link, controls, averaged = self.outcome.link, self._controls(c, len(a)), c is None
        # Averaged over controls that enter products, each reference row takes a path of its own.
        by_row = averaged and self.reference.jointly
        reference = self.reference
        if not link.is_linear or (by_row and not self.outcome.is_straight):
            reference = reference.thinned(_ROWS_UNDER_ACTIONS)
        centres = self.first_stage.mean(a, controls, averaged)

        def shifts_at(actions: Array) -> Array:
            if not averaged:
                return reference.v
            by_controls = self.first_stage.mean(actions, reference.c)
            return reference.v + by_controls - (reference.weights @ by_controls)[..., None, :]

        common = shifts_at(np.zeros((1, a.shape[1])))

        def mean_of(rows: slice) -> Mean:
            shifts, given = shifts_at(a[rows, None]) if by_row else common, _some(c, rows)
            if link.is_linear:
                return mean_of_sum(self.predictor, reference, centres[rows], shifts, given)
            return mean_by_row(self.predictor, link, reference, centres[rows, None] + shifts, given)

        mean = self._in_blocks(len(a), len(common) if by_row or not link.is_linear else 0, mean_of)
        if self.outcome.covariance is None:
            return Prediction(Linearised.exact(mean.value), mean.gain)

        # Gradients only carry errors, so the shifts' principal axes are enough to average them.
        axes = reference.axes(common)
        grad_z = np.mean([self._grad_z(centres + shift, c) for shift in axes], 0)
        first = products(self.first_stage.design(a, controls, averaged), grad_z * mean.gain)
        of_f = self.predictor.mask(lambda term: term.sources == {"z"})
        f = mean.gradient[:, of_f] @ self.outcome.coef[of_f] if link.is_linear else self._f(centres)
        shared = self._shared(centres, c, f, axes)
        if distance is not None:
            shared = np.hstack([shared, self.components.of_first_stage(grad_z, distance)])
        answer = Linearised(mean.value, np.hstack([mean.gradient, first]), shared * mean.gain)
        return Prediction(answer, mean.gain)

    def _in_blocks(self, count: int, rows_each: int, mean_of: Callable[[slice], Mean]) -> Mean:
        """Keeps memory small where each of `count` answers takes `rows_each` rows of the design."""
        size = max(_BLOCK_CELLS // max(rows_each * self._width, 1), 1)
        parts = [mean_of(slice(start, start + size)) for start in range(0, max(count, 1), size)]
        return Mean(*map(np.concatenate, zip(*parts, strict=True)))

    def _contrast(
        self,
        count: int,
        before: Question,
        after: Question,
        slopes: SlopeErrors | None,
        added: Added = NOTHING,
    ) -> Estimate:
        def change(rows: slice) -> Linearised:
            return self.components.difference(after(rows), before(rows))

        return self._estimate(count, change, slopes, added, is_change=True)

    def _estimate(
        self,
        count: int,
        question: Question,
        slopes: SlopeErrors | None,
        added: Added,
        is_change: bool = False,
    ) -> Estimate:
        covariance, link = self.outcome.covariance, self.outcome.link
        value, variance, doubt, distance = (np.zeros(count) + start for start in (*added, 0))
        ratios = []
        blocks = chunks(count, 4 * self._width)
        for rows, answer in zip(blocks, in_parallel(question, blocks), strict=True):
            value[rows] += answer.value
            distance[rows] = 0.0 if answer.distance is None else answer.distance
            if covariance is None:
                variance[rows] = np.nan
                continue
            parts = [covariance.variance(answer.gradient)]
            if self.direct is not None and answer.direct is not None:
                parts.append(self.direct.covariance.variance(answer.direct))
            own_variance, own_doubt = np.sum(parts, 0)
            doubt[rows] += own_doubt
            variance[rows] += own_variance + (answer.shared**2).sum(1) + answer.own + answer.unread
            if slopes is not None:
                ratios.append(slopes.of_answers(answer.gradient, variance[rows]))
        limits = link.limits
        if limits and is_change:
            limits = (limits[0] - limits[1], limits[1] - limits[0])
        with np.errstate(divide="ignore", invalid="ignore"):
            freedom = np.fmin((variance / doubt) ** 2, self.reference.units - 1)
        return Estimate(
            np.clip(value, *limits) if limits else value,
            np.sqrt(variance),
            limits,
            freedom,
            not link.is_linear,
            RatioErrors.joined(ratios) if ratios else None,
            distance,
            self.passing,
        )


def _some(c: Array | None, rows: slice) -> Array | None:
    return None if c is None else c[rows]
