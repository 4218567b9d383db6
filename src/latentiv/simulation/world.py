"""One draw of a design's matrices and functions, from which any number of rows can be sampled."""

from __future__ import annotations

import numpy as np
from numpy.random import Generator
from scipy.stats import qmc

from latentiv.core.sample import chunks
from latentiv.records import record
from latentiv.simulation.design import Design
from latentiv.simulation.functions import Function, draw_mixing, draw_shape, orthonormal

_QUADRATURE_POINTS = 4096
_CALIBRATION_ROWS = 1024
_LOGNORMAL_SD = 0.5  # gives V a skewness of 1.75


@record("simulated_rows")
class Rows:
    """A sample with its truth: the latents `z` and the structural `effect` f(z)."""

    a: np.ndarray
    x: np.ndarray
    y: np.ndarray
    z: np.ndarray
    effect: np.ndarray


class World:
    """The structural equations. h has mean zero, so E[Y | do(A=a)] is the mean of f(M a + V)."""

    def __init__(self, design: Design, seed: int = 0) -> None:
        self.design = design
        # One stream for each part, so that changing one parameter leaves the other parts alone.
        entropy = seed if design.world_seed is None else design.world_seed
        streams = np.random.default_rng([entropy, 0]).spawn(6)
        for_m, for_v, for_g, for_f, for_h, for_calibration = streams

        shape = (design.latents, design.instruments)
        orthogonal = design.loadings == "orthogonal"
        unit = orthonormal(for_m, *shape) if orthogonal else for_m.uniform(-2, 2, shape)
        self.loadings = design.strength * unit

        self._hidden_root = np.eye(design.latents)
        if design.hidden_law == "correlated":  # Rep4Ex F.1
            common, own = for_v.uniform(size=(2, design.latents))
            self._hidden_root = np.linalg.cholesky(np.outer(common, common) + np.diag(own))
        normal = qmc.MultivariateNormalQMC(np.zeros(design.latents), rng=for_v)
        self._quadrature = self._hidden(normal.random(_QUADRATURE_POINTS))

        a = self.draw_actions(for_calibration, _CALIBRATION_ROWS)
        z = a @ self.loadings.T + self._quadrature[:_CALIBRATION_ROWS]
        self.effect = draw_shape(for_f, design.effect, design.latents)
        self._confounder = self._draw_confounder(for_h, z)
        self._confounder_mean = self._confounder(self._quadrature).mean()

        sources = self._with_nuisances(for_calibration, z)
        self._mix = draw_mixing(for_g, design.mixing, sources.std(0), design.features)
        clean = self._mix(sources)
        columns = None if design.mixing == "sprites" else 0
        self._centre, self._spread = clean.mean(columns), clean.std(columns)
        self._units = 10 ** (design.scale_decades * for_g.uniform(-0.5, 0.5, self._spread.shape))
        self._feature_shape, self._feature_type = clean.shape[1:], clean.dtype

    def draw_actions(self, rng: Generator, rows: int) -> np.ndarray:
        """Instruments from the training distribution."""
        size, scale = (rows, self.design.instruments), self.design.instrument_scale
        match self.design.instrument_law:
            case "normal":
                return scale * rng.normal(size=size)
            case "uniform":
                return scale * rng.uniform(-1, 1, size)
            case "arms":
                return self.arms()[rng.integers(self.design.instruments + 1, size=rows)]

    def arms(self) -> np.ndarray:
        """The indicator row of each arm of a trial; the first arm is all zeros."""
        return np.eye(self.design.instruments + 1, self.design.instruments, k=-1)

    def sample(self, rng: Generator, a: np.ndarray) -> Rows:
        """One row for each action in `a`."""
        v = self._hidden(rng.normal(size=(len(a), self.design.latents)))
        z = a @ self.loadings.T + v
        y = self.design.outcome_noise * rng.normal(size=len(a))
        x = np.empty((len(a), *self._feature_shape), self._feature_type)
        effect = np.empty(len(a))
        for block in chunks(len(a), max(64, x[:1].size)):
            x[block] = self._measure(rng, z[block])
            effect[block] = self.effect(z[block])
            confounder = self._confounder(v[block]) - self._confounder_mean
            y[block] += effect[block] + self.design.confounding * confounder
        return Rows(a, x, y, z, effect)

    def mean_under_do(self, actions: np.ndarray) -> np.ndarray:
        """E[Y | do(A=a)] for each row of `actions`, by quasi-Monte Carlo over V."""
        centres = actions @ self.loadings.T
        return np.array([self.effect(centre + self._quadrature).mean() for centre in centres])

    def _hidden(self, normal: np.ndarray) -> np.ndarray:
        if self.design.hidden_law == "skewed":
            variance = _LOGNORMAL_SD**2
            return np.expm1(_LOGNORMAL_SD * normal - variance / 2) / np.sqrt(np.expm1(variance))
        return normal @ self._hidden_root.T

    def _draw_confounder(self, rng: Generator, z: np.ndarray) -> Function:
        if self.design.confounder != "trend":
            return draw_shape(rng, self.design.confounder, self.design.latents)
        # Along f's own slope and of f's size, the confounder misleads a plain regression most.
        effect = self.effect(z)
        slope = np.linalg.lstsq(z - z.mean(0), effect, rcond=None)[0]
        slope *= effect.std() / (self._quadrature @ slope).std()
        return lambda v: v @ slope

    def _with_nuisances(self, rng: Generator, z: np.ndarray) -> np.ndarray:
        nuisances = rng.normal(0, self.design.nuisance_scale, (len(z), self.design.nuisances))
        return np.hstack([z, nuisances])

    def _measure(self, rng: Generator, z: np.ndarray) -> np.ndarray:
        design = self.design
        x = self._mix(self._with_nuisances(rng, z))
        if design.feature_noise:
            x = x + design.feature_noise * self._spread * rng.normal(size=x.shape)
        spread = self._spread
        if design.feature_tails != "plain":
            bend = np.sinh if design.feature_tails == "heavy" else np.exp
            x, spread = bend(1.25 * (x - self._centre) / spread), np.float64(1.0)
        if design.wild_cells:
            errors = spread * rng.choice([-1, 1], x.shape) * rng.uniform(20, 100, x.shape)
            x = np.where(rng.random(x.shape) < design.wild_cells, x + errors, x)
        return x * self._units
