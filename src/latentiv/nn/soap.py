"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient statistics."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from latentiv.nn.network import Network

_MOMENTUM, _SQUARES, _STATISTICS = 0.9, 0.99, 0.95
_WIDEST_ROTATED = 300  # beyond this, an eigendecomposition costs more than it gains
_STATISTICS_EVERY, _REFRESH_EVERY = 3, 36


class _Side:
    """The rotation of the rows of a stack of matrices."""

    def __init__(self, stack: Tensor) -> None:
        copies, size = stack.shape[:2]
        self.statistics = stack.new_zeros(copies, size, size)
        self.axes = torch.eye(size, device=stack.device).repeat(copies, 1, 1)

    def refresh(self) -> Tensor:
        """Move to the current eigenbasis; return the old axes in the new ones."""
        # Apple's MPS has no eigh, and a GPU is slow at matrices this small.
        statistics = self.statistics.cpu().nan_to_num(0.0, 0.0, 0.0)
        size = statistics.diagonal(0, 1, 2).amax(1)[:, None, None] + 1e-30
        jitter = torch.diag(torch.linspace(1e-7, 2e-7, statistics.shape[1]))
        old, self.axes = self.axes, torch.linalg.eigh(statistics / size + jitter)[1].to(self.axes)
        return self.axes.mT @ old


class _Matrix:
    """One layer's weights: its two rotations, and its views of the optimiser's flat buffers."""

    def __init__(self, views: Sequence[Tensor]) -> None:
        self.gradient, self.rotated, self.mean, self.square, self.update = views
        self.rows, self.columns = _Side(self.gradient), _Side(self.gradient.mT)

    def observe(self) -> None:
        self.rows.statistics.baddbmm_(self.gradient, self.gradient.mT, beta=_STATISTICS)
        self.columns.statistics.baddbmm_(self.gradient.mT, self.gradient, beta=_STATISTICS)

    def refresh(self) -> None:
        rows, columns = self.rows.refresh(), self.columns.refresh().mT
        self.mean.copy_(rows @ self.mean @ columns)
        self.square.copy_(rows.square() @ self.square @ columns.square())


class Soap:
    """Trains networks, each with its own weight decay. Biases get plain Adam."""

    def __init__(self, networks: Sequence[tuple[Network, float]]) -> None:
        self.networks, self.count = networks, 0
        self.decay_factor = 1.0
        sizes = [len(network.values) for network, _ in networks]
        buffers = networks[0][0].values.new_zeros(4, sum(sizes))
        self.rotated, self.mean, self.square, self.update = buffers
        self.updates = self.update.split(sizes)
        self.matrices = []
        for (network, _), own in zip(networks, buffers.split(sizes, 1), strict=True):
            for layer in zip(*map(network.split, (network.gradient, *own)), strict=True):
                weights = [weight for weight, _ in layer]
                if min(weights[0].shape) > 0 and max(weights[0].shape) <= _WIDEST_ROTATED:
                    self.matrices.append(_Matrix(weights))

    def step(self, rate: float) -> None:
        self.count += 1
        early = self.count in (4, 10, 20)
        if self.count < 20 or self.count % _STATISTICS_EVERY == 0:
            for matrix in self.matrices:
                matrix.observe()
        if early or self.count % _REFRESH_EVERY == 0:
            for matrix in self.matrices:
                matrix.refresh()

        torch.cat([network.gradient for network, _ in self.networks], out=self.rotated)
        for m in self.matrices:
            torch.bmm(torch.bmm(m.rows.axes.mT, m.gradient), m.columns.axes, out=m.rotated)
        self.mean.lerp_(self.rotated, 1 - _MOMENTUM)
        self.square.mul_(_SQUARES).addcmul_(self.rotated, self.rotated, value=1 - _SQUARES)
        # The floor also keeps the square clear of denormal numbers, which are slow.
        torch.mul(self.mean, self.square.clamp_(min=1e-16).rsqrt(), out=self.update)
        for m in self.matrices:
            torch.bmm(torch.bmm(m.rows.axes, m.update), m.columns.axes.mT, out=m.update)

        debias = math.sqrt(1 - _SQUARES**self.count) / (1 - _MOMENTUM**self.count)
        for (network, decay), update in zip(self.networks, self.updates, strict=True):
            network.values.mul_(math.exp(-rate * decay * self.decay_factor)).add_(
                update, alpha=-rate * debias
            )
