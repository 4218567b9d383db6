"""The random functions of a world's equations."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from latentiv.simulation.design import Design, Mixing, Shape

Function = Callable[[np.ndarray], np.ndarray]
SPRITE_PIXELS = 32


def orthonormal(rng: Generator, rows: int, columns: int) -> np.ndarray:
    """A random matrix whose singular values are all 1."""
    left, _, right = np.linalg.svd(rng.normal(size=(rows, columns)), full_matrices=False)
    return left @ right


def draw_mixing(rng: Generator, kind: Mixing, spread: np.ndarray, features: int) -> Function:
    """A map from sources, whose standard deviations are `spread`, to the features."""
    sources = len(spread)
    match kind:
        case "identity":
            return lambda z: z
        case "monotone":
            return lambda z: z + 0.5 * spread * np.tanh(2 * z / spread)
        case "linear":
            matrix = rng.normal(size=(sources, features))
            return lambda z: z @ matrix
        case "orthogonal":
            # InfoIV B.1. Its slope of -0.2 is not injective, so the slope here is +0.2.
            width = max(16, sources)
            first, second, last = (
                orthonormal(rng, *shape) for shape in pairwise([sources, width, width, features])
            )
            return lambda z: _leaky(_leaky(z @ first) @ second) @ last
        case "leaky":  # Rep4Ex F.1
            return _network(rng, [sources, 16, 16, 16, features], _leaky, bound=1.0)
        case "smooth":
            # The gain curves most units without flattening them, whatever the sources' size.
            gain = 2.5 / np.sqrt(np.mean(spread**2))
            network = _network(rng, [sources, 48, features], np.tanh)
            return lambda z: network(gain * z)
        case "sprites":
            return lambda z: draw_discs(z / spread)


def draw_shape(rng: Generator, shape: Shape, latents: int) -> Function:
    """A function with one value for each row of latents."""
    along, across = orthonormal(rng, latents, 1)[:, 0], orthonormal(rng, latents, 1)[:, 0]
    match shape:
        case "linear":
            return lambda z: z @ along
        case "growing":
            return lambda z: z @ along + 0.2 * (z @ across) ** 2
        case "oscillating":
            phase = rng.uniform(0, 2 * np.pi)
            return lambda z: np.sin(1.5 * z @ along + phase) + 0.3 * z @ across
        case "wave":  # Rep4Ex gives no function for its figure 3
            return lambda z: 3 * np.sin(z @ along) + 0.5 * z @ along
        case "steep_tanh":  # Rep4Ex F.1
            network = _network(rng, [latents, 64, 1], np.tanh, bound=1.0)
        case "tanh" | "abs":  # InfoIV B.1 and B.3
            network = _network(rng, [latents, 16, 1], np.tanh if shape == "tanh" else np.abs)
    return lambda z: network(z)[:, 0]


def draw_response(rng: Generator, design: Design) -> Function:
    """r(A): the doses that the actions deliver, one for each instrument."""
    count, scale = design.instruments, design.instrument_scale
    match design.response:
        case "linear":
            return lambda a: a
        case "saturating":
            steepness, midpoint = rng.uniform(2, 5, count), rng.uniform(-0.6, 0, count)
            return lambda a: scale * np.arctan(steepness * (a / scale - midpoint))
        case "interacting":
            weights = 1.5 * orthonormal(rng, count, count) / scale
            return lambda a: a + (a * np.roll(a, 1, axis=1)) @ weights


def draw_control_effects(rng: Generator, design: Design, c: np.ndarray) -> list[Function]:
    """k_A, k_Z and k_Y, each centred and scaled over the controls `c`.

    They weigh the same terms alike, so that a term which an estimator omits confounds it.
    """
    frequency, phase = rng.uniform([1.2, 0], [2.2, 2 * np.pi], (design.controls, 2)).T
    centre = c.mean(0)

    def terms(c: np.ndarray) -> np.ndarray:
        if design.control_shape == "linear":
            return c
        products = (c - centre) * np.roll(c - centre, 1, axis=1)
        return np.hstack([c, 2 * np.cos(frequency * c + phase), products])

    mean = terms(c).mean(0)
    common = rng.choice([-1, 1], (len(mean), 1))

    def draw(outputs: int) -> Function:
        weights = common + 0.5 * rng.normal(size=(len(mean), outputs))
        if design.controls:
            weights *= design.control_strength / (terms(c) @ weights).std(0)
        return lambda c: (terms(c) - mean) @ weights

    return [draw(outputs) for outputs in (design.instruments, design.latents, 1)]


def draw_modifier(rng: Generator, design: Design, c: np.ndarray) -> Function:
    """m(C), with mean 1 over the controls `c`. It varies enough to change the effect's sign."""
    size = rng.choice([-1, 1]) * rng.uniform(1.3, 2)
    steepness, midpoint = rng.uniform(0.8, 1.6), rng.uniform(-0.6, 0.6)
    shapes: dict[str, Function] = {
        "none": lambda c: np.zeros(len(c)),
        "group": lambda c: 2 * c[:, 0],
        "smooth": lambda c: np.tanh(steepness * (c[:, 1] - midpoint)),
    }
    shape = shapes[design.modifier]
    mean = shape(c).mean()
    return lambda c: 1 + size * (shape(c) - mean)


def draw_discs(standard: np.ndarray) -> np.ndarray:
    """Images (n, 1, 32, 32) of one disc each, from standardised column, row and radius.

    A pixel on the rim is lit by the share of it that the disc covers, so that moves of less than
    a pixel stay visible.
    """
    column, row, size = standard.astype(np.float32).T[:, :, None, None, None]
    pixels = np.arange(SPRITE_PIXELS, dtype=np.float32) - (SPRITE_PIXELS - 1) / 2
    distance = np.hypot(pixels - 3 * column, pixels[:, None] - 3 * row)
    radius = np.maximum(5 + size, 0.75)
    return np.clip(radius - distance + 0.5, 0, 1)


def _leaky(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, 0.2 * values)


def _network(
    rng: Generator, widths: Sequence[int], activation: Function, bound: float | None = None
) -> Function:
    """Weights and biases are uniform within `bound`; PyTorch's initialisation without one."""
    layers = [
        rng.uniform(-1, 1, (inputs + 1, outputs)) * (bound or 1 / np.sqrt(inputs))
        for inputs, outputs in pairwise(widths)
    ]

    def evaluate(values: np.ndarray) -> np.ndarray:
        for depth, layer in enumerate(layers):
            values = (activation(values) if depth else values) @ layer[:-1] + layer[-1]
        return values

    return evaluate
