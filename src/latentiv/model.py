"""The fitted stages together, and the causal questions that they answer, on plain arrays."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from latentiv.decoder import Decoder
from latentiv.encoders.base import Encoder
from latentiv.inference.estimate import Estimate
from latentiv.records import record
from latentiv.sample import Array, chunks
from latentiv.stages.first_stage import FirstStage
from latentiv.stages.outcome import OutcomeModel
from latentiv.stages.population import Population

# A prediction for some rows: its values, its gradient in both stages' coefficients, and the
# variance that the encoder adds.
Linearised = tuple[Array, Array, Array]


@record("causal_model")
class CausalModel:
    """Controls `c` are encoded like the training sample's; None stands for their mean."""

    encoder: Encoder
    first_stage: FirstStage
    outcome: OutcomeModel
    population: Population
    latent_error: Array
    decoder: Decoder

    @property
    def latent_dim(self) -> int:
        return self.first_stage.coef.shape[1]

    def transform(self, x: Array, c: Array | None = None) -> Array:
        return self.encoder.encode(x, self._controls(c, len(x)))

    def predict(self, x: Array, c: Array | None = None) -> Estimate:
        """f at the features' latents, levelled so that its training mean is the outcome's."""
        controls = self._controls(c, len(x))
        return self._estimate(
            len(x), lambda rows: self._structural(self.encoder.members(x[rows], controls[rows]))
        )

    def predict_latent(self, z: Array) -> Estimate:
        """f at given latents."""
        return self._estimate(len(z), lambda rows: self._structural(z[None, rows]))

    def effect(self, x0: Array, x1: Array, c: Array | None = None) -> Estimate:
        """The change in outcome if the treatment moved from x0's to x1's."""
        controls = self._controls(c, len(x0))

        def contrast(rows: slice) -> Linearised:
            before, after = (
                self._structural(self.encoder.members(x[rows], controls[rows])) for x in (x0, x1)
            )
            return after[0] - before[0], after[1] - before[1], after[2] + before[2]

        return self._estimate(len(x0), contrast, limits=(-1.0, 1.0))

    def predict_do(self, a: Array, x: Array | None = None, c: Array | None = None) -> Estimate:
        """E[Y | do(A=a)], averaged over the controls unless given; or E[Y | X=x, do(A=a)]."""
        controls = self._controls(c, len(a))

        def given_features(rows: slice) -> Linearised:
            assert x is not None
            z = self.encoder.encode(x[rows], controls[rows])
            design = self.outcome.design(
                z, z - self.first_stage.mean(a[rows], controls[rows]), controls[rows]
            )
            value = design @ self.outcome.coef
            return (expit(value) if self.outcome.logistic else value), design, np.zeros(len(z))

        return self._estimate(len(a), self._averaged(a, c) if x is None else given_features)

    def latent_effect(self, z0: Array, z1: Array) -> Estimate:
        """f(z1) - f(z0)."""
        return self._contrast(
            len(z0), *(lambda rows, z=z: self._structural(z[None, rows]) for z in (z0, z1))
        )

    def action_effect(self, a0: Array, a1: Array) -> Estimate:
        """E[Y | do(A=a1)] - E[Y | do(A=a0)]."""
        return self._contrast(len(a0), self._averaged(a0, None), self._averaged(a1, None))

    def _contrast(self, count: int, *ends: Callable[[slice], Linearised]) -> Estimate:
        def contrast(rows: slice) -> Linearised:
            before, after = (end(rows) for end in ends)
            return after[0] - before[0], after[1] - before[1], after[2] + before[2]

        return self._estimate(count, contrast, limits=(-1.0, 1.0))

    def _averaged(self, a: Array, c: Array | None) -> Callable[[slice], Linearised]:
        controls = self._controls(c, len(a))

        def averaged(rows: slice) -> Linearised:
            people = self.population
            shifts = people.v if c is not None else people.v + self.first_stage.mean(
                np.zeros((len(people.c), a.shape[1])), people.c
            ) - self.first_stage.coef[-1]
            centres = self.first_stage.mean(a[rows], controls[rows])
            design = self._with_rest(
                self.outcome.effect_basis.average(centres, shifts, people.weights)
            )
            design[:, design.shape[1] - 1 - controls.shape[1] : -1] = controls[rows]
            return design @ self.outcome.coef, design, np.zeros(len(design))

        return averaged

    def linear_coefficients(self) -> Estimate | None:
        """The effect of one unit of each latent, if the second stage is linear."""
        from latentiv.stages.bases import LinearBasis

        basis, d = self.outcome.effect_basis, self.latent_dim
        if not isinstance(basis, LinearBasis) or self.outcome.covariance is None:
            return None
        stderr = np.sqrt(np.diag(self.outcome.covariance)[:d])
        return Estimate(self.outcome.coef[:d] / basis.scaler.scale, stderr / basis.scaler.scale)

    def _controls(self, c: Array | None, rows: int) -> Array:
        mean = self.population.weights @ self.population.c
        return np.broadcast_to(mean, (rows, len(mean))) if c is None else c

    def _with_rest(self, effect_columns: Array) -> Array:
        rest = self.population.mean_design[effect_columns.shape[1] :]
        return np.hstack([effect_columns, np.tile(rest, (len(effect_columns), 1))])

    def _structural(self, members: Array) -> Linearised:
        design = self._with_rest(self.outcome.effect_basis(members.mean(0)))
        return design @ self.outcome.coef, design, np.zeros(len(design))

    def _estimate(
        self,
        count: int,
        linearise: Callable[[slice], Linearised],
        limits: tuple[float, float] = (0.0, 1.0),
    ) -> Estimate:
        covariance = self.outcome.covariance
        assert covariance is not None
        value, variance = np.empty(count), np.empty(count)
        for rows in chunks(count, len(covariance)):
            value[rows], gradient, extra = linearise(rows)
            width = gradient.shape[1]
            variance[rows] = extra + ((gradient @ covariance[:width, :width]) * gradient).sum(1)
        stderr = np.sqrt(np.maximum(variance, 0))
        return Estimate(value, stderr, limits if self.outcome.logistic else None)
