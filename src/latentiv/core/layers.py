"""Trained layers as NumPy arrays: predictions need no torch and don't depend on batching."""

from collections.abc import Callable

import numpy as np

from latentiv.core.sample import Array, chunks
from latentiv.records import record

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "silu": lambda x: x / (1 + np.exp(-np.maximum(x, -80))),
    "tanh": np.tanh,
}


@record("scaler")
class Scaler:
    """Centres and scales columns. A missing value becomes its column's mean."""

    mean: Array
    scale: Array

    @classmethod
    def fit(cls, values: Array) -> Scaler:
        flat = values.reshape(len(values), -1)
        blocks = chunks(*flat.shape)
        counts = np.maximum(sum((~np.isnan(flat[rows])).sum(0) for rows in blocks), 1)
        mean = sum(np.nansum(flat[rows], 0, dtype=float) for rows in blocks) / counts
        spread = np.sqrt(sum(np.nansum((flat[rows] - mean) ** 2, 0) for rows in blocks) / counts)
        # Rounding leaves a constant column a tiny spread, which must not be blown up.
        return cls(mean, np.where(spread > 1e-13 * np.abs(mean), spread, 1.0))

    def __call__(self, values: Array) -> Array:
        scaled = (values.reshape(len(values), len(self.mean)) - self.mean) / self.scale
        scaled[np.isnan(scaled)] = 0.0
        return scaled


@record("dense")
class Dense:
    """A multilayer perceptron. Each weight is (inputs, outputs)."""

    weights: list[Array]
    biases: list[Array]
    activation: str

    def hidden(self, x: Array) -> Array:
        """The last hidden layer."""
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = ACTIVATIONS[self.activation](x @ weight + bias)
        return x

    def __call__(self, x: Array) -> Array:
        return self.hidden(x) @ self.weights[-1] + self.biases[-1]
