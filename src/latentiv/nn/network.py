"""Small perceptrons with hand-written backpropagation.

At the papers' sizes a training step is a few dozen tiny products, and autograd's bookkeeping
takes several times longer than they do. The tests compare every gradient with autograd's.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_, silu

from latentiv.core.layers import Dense

Activation = Literal["leaky_relu", "silu", "tanh"]
LEAKY_SLOPE = 0.01  # PyTorch's default; neither paper gives one

_tanh_backward = torch.ops.aten.tanh_backward.default
_silu_backward = torch.ops.aten.silu_backward.default
_leaky_relu_backward = torch.ops.aten.leaky_relu_backward.default


class Network:
    """`copies` perceptrons of one shape, run side by side on (copies, rows, inputs) tensors.

    All parameters are views of `values`, and their gradients views of `gradient`, so that an
    optimiser updates a network in one operation. They start as PyTorch's `Linear` layers do.
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: Activation,
        rng: np.random.Generator,
        device: torch.device,
        copies: int = 1,
        same_start: bool = False,
    ) -> None:
        self.activation, self.copies = activation, copies
        starts = []
        for inputs, outputs in pairwise(widths):
            for rows in (inputs, 1):
                start = rng.uniform(-1, 1, (1 if same_start else copies, rows, outputs))
                starts.append(np.broadcast_to(start / np.sqrt(inputs), (copies, rows, outputs)))
        self._shapes = [start.shape for start in starts]
        flat = np.concatenate([start.ravel() for start in starts])
        self.values = torch.tensor(flat, dtype=torch.float32, device=device)
        self.gradient = torch.zeros_like(self.values)
        self.layers = self.split(self.values)
        self.layer_gradients = self.split(self.gradient)
        self._inputs: list[Tensor] = []
        self._sums: list[Tensor] = []

    def split(self, flat: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weight (copies, inputs, outputs) and bias, as views of `flat`."""
        pieces = flat.split([int(np.prod(shape)) for shape in self._shapes])
        views = [piece.view(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]
        return list(zip(views[::2], views[1::2], strict=True))

    def forward(self, values: Tensor) -> Tensor:
        """The outputs. A (rows, inputs) tensor goes to every copy."""
        if values.dim() == 2:
            values = values.expand(self.copies, -1, -1)
        self._inputs, self._sums = [], []
        for weight, bias in self.layers:
            if self._inputs and self.activation == "silu":
                self._sums.append(values)
                values = silu(values)
            elif self._inputs:
                smooth = self.activation == "tanh"
                values = values.tanh_() if smooth else leaky_relu_(values, LEAKY_SLOPE)
            self._inputs.append(values)
            values = torch.baddbmm(bias, values, weight)
        return values

    def backward(self, slope: Tensor) -> Tensor:
        """Set `gradient` from the loss's slope in the outputs of the last `forward`.

        Returns the slope in the first layer's outputs, which `to_inputs` carries further.
        """
        for depth in reversed(range(len(self.layers))):
            inputs, (of_weight, of_bias) = self._inputs[depth], self.layer_gradients[depth]
            torch.bmm(inputs.mT, slope, out=of_weight)
            torch.sum(slope, 1, keepdim=True, out=of_bias)
            if depth:
                slope = torch.bmm(slope, self.layers[depth][0].mT)
                if self.activation == "tanh":
                    slope = _tanh_backward(slope, inputs)
                elif self.activation == "silu":
                    slope = _silu_backward(slope, self._sums[depth - 1])
                else:
                    slope = _leaky_relu_backward(slope, inputs, LEAKY_SLOPE, True)
        return slope

    def to_inputs(self, slope: Tensor) -> Tensor:
        """The slope in the inputs, from what `backward` returned."""
        return torch.bmm(slope, self.layers[0][0].mT)

    def export(self, copy: int = 0) -> Dense:
        layers = self.split(self.values.cpu().double())
        weights = [weight[copy].numpy().copy() for weight, _ in layers]
        return Dense(weights, [bias[copy, 0].numpy().copy() for _, bias in layers], self.activation)
