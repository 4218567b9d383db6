"""One draw of a design's matrices and functions, from which any number of rows can be sampled."""

import numpy as np
from numpy.random import Generator
from scipy.special import ndtr
from scipy.stats import qmc

from latentiv.core.sample import chunks
from latentiv.records import record
from latentiv.simulation import functions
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
    c: np.ndarray | None = None  # the controls, if the world has any
    modifier: np.ndarray | float = 1.0  # m(c), which multiplies the effect at those controls


class World:
    """The structural equations, in which t censors or thresholds and s is V's scale:

        A = noise + k_A(C)
        Z = t(M r(A) + k_Z(C) + s(A) V)
        Y = f(Z) m(C) + k_Y(C) + d(A) + h(V) + noise

    m has mean 1, and k_Y, d and h have mean 0, so f(z) is the mean outcome with Z set to z.
    """

    def __init__(self, design: Design, seed: int = 0) -> None:
        self.design = design
        # One stream for each part, so that changing one parameter leaves the other parts alone.
        entropy = seed if design.world_seed is None else design.world_seed
        streams = np.random.default_rng([entropy, 0]).spawn(7)
        for_m, for_v, for_g, for_f, for_h, for_calibration, for_rest = streams
        for_r, for_s, for_k, for_modifier, for_d = for_rest.spawn(5)

        shape = (design.latents, design.instruments)
        orthogonal = design.loadings == "orthogonal"
        unit = orthonormal(for_m, *shape) if orthogonal else for_m.uniform(-2, 2, shape)
        take_up = design.treatment in ("binary", "one_sided")  # which an offer makes likelier
        self.loadings = design.strength * (np.abs(unit) if take_up else unit)
        self._response = functions.draw_response(for_r, design)
        self._scale_weights = orthonormal(for_s, *shape).T / design.instrument_scale

        self._hidden_root = np.eye(design.latents)
        if design.hidden_law == "correlated":  # Rep4Ex F.1
            common, own = for_v.uniform(size=(2, design.latents))
            self._hidden_root = np.linalg.cholesky(np.outer(common, common) + np.diag(own))
        sequence = qmc.MultivariateNormalQMC(np.zeros(design.latents + design.controls), rng=for_v)
        of_v, of_c = np.hsplit(sequence.random(_QUADRATURE_POINTS), [design.latents])
        self._quadrature, c = self._hidden(of_v), _controls(of_c)
        self._quadrature_controls = c
        self._k_a, self._k_z, self._k_y = functions.draw_control_effects(for_k, design, c)
        self._modifier = functions.draw_modifier(for_modifier, design, c)

        v, c = self._quadrature[:_CALIBRATION_ROWS], c[:_CALIBRATION_ROWS]
        a = self._natural_actions(for_calibration, c)
        self._threshold = (self._response(a) @ self.loadings.T).mean(0)
        z = self._treatment(a, c, v)
        self.effect = draw_shape(for_f, design.effect, design.latents)
        self._confounder = self._draw_confounder(for_h, z)
        self._confounder_mean = self._confounder(self._quadrature).mean()
        self._direct = self._draw_direct(for_d, float(self.effect(z).std()))

        sources = self._with_nuisances(for_calibration, z)
        self._mix = draw_mixing(for_g, design.mixing, sources.std(0), design.features)
        clean = self._mix(sources)
        columns = None if design.mixing == "sprites" else 0
        self._centre, self._spread = clean.mean(columns), clean.std(columns)
        self._units = 10 ** (design.scale_decades * for_g.uniform(-0.5, 0.5, self._spread.shape))
        self._feature_shape, self._feature_type = clean.shape[1:], clean.dtype

    def draw_actions(self, rng: Generator, rows: int) -> np.ndarray:
        """Instruments from the training distribution, before any controls act on them."""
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

    def observe(self, rng: Generator, rows: int, shift: float = 0.0) -> Rows:
        """Rows from the training distribution, with `shift` added to every instrument."""
        c = self._draw_controls(rng, rows)
        return self.sample(rng, self._natural_actions(rng, c) + shift, c)

    def sample(self, rng: Generator, a: np.ndarray, c: np.ndarray | None = None) -> Rows:
        """One row under each action in `a`, at the controls `c` or at fresh ones."""
        c = self._draw_controls(rng, len(a)) if c is None else c
        v = self._hidden(rng.normal(size=(len(a), self.design.latents)))
        z = self._treatment(a, c, v)
        y = self.design.outcome_noise * rng.normal(size=len(a))
        x = np.empty((len(a), *self._feature_shape), self._feature_type)
        effect = np.empty(len(a))
        for block in chunks(len(a), max(64, x[:1].size)):
            sources = self._with_nuisances(rng, z[block])
            x[block] = self._measure(rng, sources)
            if self.design.nuisance_effect:
                other_cause = sources[:, self.design.latents] / self.design.nuisance_scale
                y[block] += self.design.nuisance_effect * other_cause
            effect[block] = self.effect(z[block])
            confounder = self._confounder(v[block]) - self._confounder_mean
            causal = self._mean_outcome(effect[block], a[block], c[block])
            y[block] += causal + self.design.confounding * confounder
        if not self.design.controls:
            return Rows(a, x, y, z, effect)
        return Rows(a, x, y, z, effect, c, self._modifier(c))

    def mean_under_do(self, actions: np.ndarray, controls: np.ndarray | None = None) -> np.ndarray:
        """E[Y | do(A=a)] for each action, by quasi-Monte Carlo over V, and over C unless given."""
        means = np.empty(len(actions))
        for row, a in enumerate(actions[:, None]):
            c = self._quadrature_controls if controls is None else controls[row, None]
            effect = self.effect(self._treatment(a, c, self._quadrature))
            means[row] = self._mean_outcome(effect, a, c).mean()
        return means

    def _draw_controls(self, rng: Generator, rows: int) -> np.ndarray:
        return _controls(rng.normal(size=(rows, self.design.controls)))

    def _natural_actions(self, rng: Generator, c: np.ndarray) -> np.ndarray:
        a = self.draw_actions(rng, len(c))
        if self.design.instrument_law == "arms":
            return a
        # Signed like M, so that the controls' paths to Z add up and don't cancel.
        return a + self._k_a(c) * np.copysign(1, self.loadings[0])

    def _treatment(self, a: np.ndarray, c: np.ndarray, v: np.ndarray) -> np.ndarray:
        scale = np.exp(self.design.heteroskedasticity * np.tanh(a @ self._scale_weights))
        index = self._response(a) @ self.loadings.T + self._k_z(c) + scale * v
        match self.design.treatment:
            case "continuous":
                return index
            case "censored":
                return np.maximum(index - self._threshold, 0)
            case "binary":
                return 1.0 * (index > self._threshold)
            case "one_sided":
                return 1.0 * (index > self._threshold) * a.any(axis=1, keepdims=True)

    def _mean_outcome(self, effect: np.ndarray, a: np.ndarray, c: np.ndarray) -> np.ndarray:
        return effect * self._modifier(c) + self._k_y(c)[:, 0] + self._direct(a)

    def _draw_direct(self, rng: Generator, size: float) -> Function:
        count = self.design.instruments
        slopes = size * rng.choice([-1, 1], count) * rng.uniform(0.5, 1.5, count)
        slopes *= rng.permutation(count) < self.design.direct_instruments
        mean = self.arms().mean(0) if self.design.instrument_law == "arms" else 0.0
        return lambda a: (a - mean) @ slopes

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

    def _measure(self, rng: Generator, sources: np.ndarray) -> np.ndarray:
        design = self.design
        x = self._mix(sources)
        if design.feature_noise:
            x = x + design.feature_noise * self._spread * rng.normal(size=x.shape)
        spread = self._spread
        if design.feature_tails != "plain":
            distort = np.sinh if design.feature_tails == "heavy" else np.exp
            x, spread = distort(1.25 * (x - self._centre) / spread), np.float64(1.0)
        if design.wild_cells:
            errors = spread * rng.choice([-1, 1], x.shape) * rng.uniform(20, 100, x.shape)
            x = np.where(rng.random(x.shape) < design.wild_cells, x + errors, x)
        return x * self._units


def _controls(normal: np.ndarray) -> np.ndarray:
    """From standard normals: a group of 0 or 1, then uniform columns with unit variance."""
    return np.hstack([normal[:, :1] > 0, np.sqrt(3) * (2 * ndtr(normal[:, 1:]) - 1)])
