"""Perceptrons that run side by side, and start from a generator of the caller's."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu, relu, silu

from latentiv.core.layers import Dense, SkipDense
from latentiv.core.sample import Array

Activation = Literal["leaky_relu", "relu", "silu", "tanh"]
_ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "leaky_relu": leaky_relu,  # at PyTorch's default slope; neither paper gives one
    "relu": relu,
    "silu": silu,
    "tanh": torch.tanh,
}


@torch.inference_mode(False)
def tensor(values: Array, device: torch.device | None = None) -> Tensor:
    """In single precision, and fit for autograd whatever mode the caller is in."""
    return torch.from_numpy(np.require(values, np.float32, ["C", "W"])).to(device)


class Layer(nn.Module):
    """Affine maps: `weight` is (copies, inputs, outputs) and `bias` (copies, 1, outputs)."""

    def __init__(self, weight: Array, bias: Array | None = None) -> None:
        super().__init__()
        bias = np.zeros((len(weight), 1, weight.shape[2])) if bias is None else bias
        self.weight, self.bias = nn.Parameter(tensor(weight)), nn.Parameter(tensor(bias))

    def forward(self, values: Tensor) -> Tensor:
        """(copies, rows, inputs) to (copies, rows, outputs). Every copy gets a (rows, inputs)."""
        if values.dim() == 2:
            values = values.expand(len(self.weight), -1, -1)
        return torch.baddbmm(self.bias, values, self.weight)


class Network(nn.Module):
    """`copies` perceptrons of one shape, which start as PyTorch's `Linear` layers do."""

    def __init__(
        self,
        widths: Sequence[int],
        activation: Activation,
        rng: np.random.Generator,
        copies: int = 1,
        same_start: bool = False,
    ) -> None:
        super().__init__()

        def draw(rows: int, columns: int, fan_in: int) -> Array:
            start = rng.uniform(-1, 1, (1 if same_start else copies, rows, columns))
            return np.broadcast_to(start / np.sqrt(fan_in), (copies, rows, columns))

        self.activation = activation
        self.layers = [Layer(draw(i, o, i), draw(1, o, i)) for i, o in pairwise(widths)]
        for depth, layer in enumerate(self.layers):
            self.add_module(str(depth), layer)

    def forward(self, values: Tensor) -> Tensor:
        for layer in self.layers[:-1]:
            values = _ACTIVATIONS[self.activation](layer(values))
        return self.layers[-1](values)

    def export(self, copy: int = 0, outputs: int | None = None) -> Dense:
        """One copy as NumPy arrays, with only its first `outputs` if that is given."""
        weights, biases = _arrays(self.layers, copy)
        weights[-1], biases[-1] = weights[-1][:, :outputs], biases[-1][:outputs]
        return Dense(weights, biases, self.activation)


class SkipNetwork(nn.Module):
    """Perceptrons whose last layer reads the inputs and every hidden layer.

    They start as the linear maps `start`, (copies, inputs, outputs), and need no more depth than
    the data call for.
    """

    def __init__(
        self, start: Array, hidden: Sequence[int], activation: Activation, rng: np.random.Generator
    ) -> None:
        super().__init__()
        copies, inputs, _ = start.shape
        self.body = Network([inputs, *hidden], activation, rng, copies)
        with torch.no_grad():
            for layer in self.body.layers:
                layer.weight.mul_(np.sqrt(3))  # to a variance of 1 / inputs
        self.last = Layer(np.pad(start, ((0, 0), (0, sum(hidden)), (0, 0))))

    def forward(self, values: Tensor) -> Tensor:
        seen = [values.expand(len(self.last.weight), -1, -1)]
        for layer in self.body.layers:
            seen.append(_ACTIVATIONS[self.body.activation](layer(seen[-1])))
        return self.last(torch.cat(seen, 2))

    def export(self, copy: int) -> SkipDense:
        return SkipDense(*_arrays([*self.body.layers, self.last], copy), self.body.activation)


def _arrays(layers: Sequence[Layer], copy: int) -> tuple[list[Array], list[Array]]:
    weights = [layer.weight[copy].numpy(force=True).astype(float) for layer in layers]
    return weights, [layer.bias[copy, 0].numpy(force=True).astype(float) for layer in layers]
