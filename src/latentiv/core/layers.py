"""Trained layers as NumPy arrays: predictions need no torch and don't depend on batching."""

from collections.abc import Callable

import numpy as np

from latentiv.core.sample import Array, chunks
from latentiv.records import record

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "relu": lambda x: np.maximum(x, 0),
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


@record("skip_dense")
class SkipDense:
    """A perceptron whose last layer reads the inputs and every hidden layer, in that order."""

    weights: list[Array]
    biases: list[Array]
    activation: str

    def __call__(self, x: Array) -> Array:
        read = np.split(self.weights[-1], np.cumsum([len(weight) for weight in self.weights[:-1]]))
        total = x @ read[0] + self.biases[-1]
        for weight, bias, to_outputs in zip(self.weights, self.biases, read[1:], strict=False):
            x = ACTIVATIONS[self.activation](x @ weight + bias)
            total += x @ to_outputs
        return np.asarray(total)

    def after(self, matrix: Array, offset: Array) -> SkipDense:
        """The network `self(x @ matrix + offset)`."""
        first, *middle, last = self.weights
        direct, of_hidden = np.split(last, [len(first)])
        weights = [matrix @ first, *middle, np.vstack([matrix @ direct, of_hidden])]
        first_bias, *others, last_bias = self.biases
        biases = [first_bias + offset @ first, *others, last_bias + offset @ direct]
        return SkipDense(weights, biases, self.activation)

    def then(self, matrix: Array, offset: Array | float = 0.0) -> SkipDense:
        """The network `self(x) @ matrix + offset`."""
        weights = [*self.weights[:-1], self.weights[-1] @ matrix]
        biases = [*self.biases[:-1], self.biases[-1] @ matrix + offset]
        return SkipDense(weights, biases, self.activation)
