"""Each feature's change along the direction that raises the outcome; see docs/signature.md.

With slopes L of the features on the latents, and the outcome's mean gradient β, the direction is
G⁻¹β, where G = L diag(1 / var) Lᵀ: the least change of the features for a given rise. It leaves a
bystander latent still if that shares no features with a causal one, so G leaves shared ones out.
Some may go unseen. Where there are any, a feature must also change along Cov(V) β to be called,
which leaves a bystander still if it shares no noise: an intersection-union test.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import stdtr
from scipy.stats import false_discovery_control

from latentiv.core.matrix import Matrix
from latentiv.core.sample import Array, Sample, some_rows
from latentiv.encoders.base import Latents
from latentiv.encoders.identity import IdentityEncoder
from latentiv.encoders.preprocessing.components import Components
from latentiv.inference.estimate import Estimate
from latentiv.inference.loadings import Loadings
from latentiv.inference.model import CausalModel
from latentiv.inference.programmes import Programmes, without_dilution
from latentiv.linalg import root
from latentiv.records import record
from latentiv.stages.bases import difference_step
from latentiv.stages.terms import Points, Rows

_GRADIENT_ROWS = 5_000  # they bound the time, and their noise is counted
# An imperfect encoder turns β by this angle for each unit of its error's share in f's variance.
# Measured on curved features, like the factors in `variance`.
_TURN = 0.5


@record("signature")
class Signature:
    """For a rise of one sd in the causal factor βᵀZ. `p_value` tests that a feature is still."""

    value: Array
    stderr: Array
    p_value: Array
    freedom: float

    @classmethod
    def of(
        cls,
        features: Array | Matrix,
        sample: Sample,
        latents: Latents,
        model: CausalModel,
    ) -> Signature:
        loadings, compression = Loadings.of(features, sample, latents.z, model), model.compression
        if isinstance(compression, Components) and compression.shares is not None:
            loadings = without_dilution(loadings, compression.mean)
        programmes = Programmes.of(loadings)
        least_change = np.linalg.pinv(loadings.geometry(programmes.counted), hermitian=True)
        gradient = _mean_gradient(model, Rows.of(sample, latents.z))
        gradient = gradient.turned(least_change[0], _TURN * model.components.effect_share)
        error = model.components.axes.T @ model.components.error @ model.components.axes
        value, variance = _per_sd(loadings, least_change, gradient, error)

        metrics = [least_change, loadings.of_v - error] if programmes.overlap else [least_change]
        score = np.min([np.sign(value) * _score(loadings, each, gradient) for each in metrics], 0)
        freedom = float(min(loadings.freedom, gradient.freedom))
        p_value = 2 * stdtr(freedom, -score.clip(0))
        if isinstance(model.encoder, IdentityEncoder) and compression is None:
            p_value = np.fmax(p_value, _robust_p_value(model))
        return cls(value, np.sqrt(variance), p_value, freedom)

    def q_value(self) -> Array:
        """Benjamini and Hochberg's, among the features that vary."""
        q_value, varies = np.ones(len(self.value)), (self.stderr > 0) | (self.value != 0)
        q_value[varies] = false_discovery_control(self.p_value[varies])
        return q_value

    def interval(self, level: float) -> tuple[Array, Array]:
        """It reaches zero if the test does not reject, and both signs if no feature is called."""
        lower, upper = Estimate(self.value, self.stderr, None, self.freedom).interval(level)
        if self.q_value().min() > 1 - level:
            return np.minimum(lower, -upper), np.maximum(upper, -lower)
        nearest = np.where(self.p_value > 1 - level, 0.0, self.value)
        return np.minimum(lower, nearest), np.maximum(upper, nearest)


class _Gradient(NamedTuple):
    """Along the canonical axes. Each column of `errors` is one sd of an independent error."""

    value: Array
    errors: Array
    freedom: float

    def turned(self, metric: Array, angle: float) -> _Gradient:
        """With errors of this relative size, which leave the rise along `metric @ β` as it is."""
        across = null_space((metric @ self.value)[None]) * angle * np.linalg.norm(self.value)
        return self._replace(errors=np.hstack([self.errors, across]))


def _mean_gradient(model: CausalModel, every: Rows) -> _Gradient:
    """Of the outcome's index, over the rows' latents and all controls."""
    outcome, components = model.outcome, model.components
    assert outcome.covariance is not None
    count = 1 if outcome.is_straight else _GRADIENT_ROWS
    rows = every.take(some_rows(len(every), count, np.random.default_rng(0)))
    points = Points(rows.sample.c, z=rows.z, averaged=True)
    weights = rows.sample.weights / rows.sample.weights.sum()
    step = difference_step(model.decoder.latents.scale)
    slopes = np.zeros((len(step), len(outcome.coef)))
    for term, columns, _ in model.predictor.reading("z"):
        moves = (0, *np.diag(step))
        here, *moved = (weights @ term(replace(points, z=rows.z + move)) for move in moves)
        slopes[:, columns] = (moved - here) / step[:, None]
    to_axes = np.linalg.pinv(components.axes)
    slopes, each = to_axes @ slopes, model.predictor.gradient("z", points, step) @ to_axes.T
    # A curved effect's mean gradient also depends on which rows were drawn.
    drawn = rows.sample.unit_sums(weights[:, None] * (each - weights @ each))
    errors = [root(outcome.covariance.of(slopes) + drawn.T @ drawn)]
    if components.average_slope is not None:
        errors.append(to_axes @ components.average_slope)
    variance, doubt = outcome.covariance.variance(slopes)
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = np.fmin((variance / doubt) ** 2, np.inf).min()
    return _Gradient(slopes @ outcome.coef, np.hstack(errors), float(freedom))


def _robust_p_value(model: CausalModel) -> Array:
    """The summary's, of each observed treatment, which the instruments may hardly move."""
    latents = model.decoder.latents
    half = np.diag(latents.scale) / 2
    return model.latent_effect(latents.mean - half, latents.mean + half).p_value()


def _score(loadings: Loadings, metric: Array, gradient: _Gradient) -> Array:
    """Each feature's t for its change along `metric @ β`, which is linear in β even near zero."""
    change, variance = loadings.along(metric @ gradient.value)
    variance += ((loadings.slopes[0].T @ metric[0] @ gradient.errors) ** 2).sum(1)
    return np.divide(change, np.sqrt(variance), np.zeros_like(change), where=variance > 0)


def _per_sd(
    loadings: Loadings, metric: Array, gradient: _Gradient, error: Array
) -> tuple[Array, Array]:
    """The changes for a step along `metric @ β` that adds one sd to βᵀZ, and their variances."""
    slope, covariance = gradient.value, loadings.of_z - error
    direction = metric @ slope
    rise, spread = direction @ slope, (covariance @ slope @ slope).clip(0)
    if not (rise[0] > 0 and spread[0] > 0):
        return np.zeros_like(loadings.floor), np.zeros_like(loadings.floor)
    length = np.sqrt(spread) / np.where(rise > 0, rise, rise[0])
    change, variance = loadings.along(direction * length[:, None])
    rescaling = covariance[0] @ slope / spread[0] - 2 * direction[0] / rise[0]
    turning = length[0] * (metric[0] + np.outer(direction[0], rescaling))
    variance += ((loadings.slopes[0].T @ turning @ gradient.errors) ** 2).sum(1)
    # The latents' error is known roughly, so what it takes off the sd also counts as a doubt.
    return change, variance + (change * (slope @ error @ slope) / (2 * spread[0])) ** 2
