"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradient statistics."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

# The decay rates of Adam's two moments, and of the statistics.
_MOMENTUM, _SQUARES, _STATISTICS = 0.9, 0.99, 0.95
_WIDEST_ROTATED = 300  # an eigendecomposition's cost is cubic in the width
# The eigenbases change slowly, apart from at the start, so most steps skip the work on them.
_STATISTICS_EVERY, _REFRESH_EVERY, _EARLY_REFRESHES = 3, 36, (4, 10, 20)
_LEAST_SQUARE = 1e-16  # Adam's epsilon, squared; it also keeps out denormal numbers, which are slow


def _eigenvectors(statistics: Tensor) -> Tensor:
    # Apple's MPS has no eigh, and a GPU is slow at matrices this small.
    finite = statistics.cpu().nan_to_num(0.0, 0.0, 0.0)
    scale = finite.diagonal(0, 1, 2).amax(1)[:, None, None] + 1e-30
    tie_breaker = torch.diag(torch.linspace(1e-7, 2e-7, finite.shape[1], dtype=finite.dtype))
    return torch.linalg.eigh(finite / scale + tie_breaker).eigenvectors.to(statistics)


class _Moments:
    """Adam's running mean and mean square of a gradient."""

    def __init__(self, parameter: Tensor) -> None:
        self.mean, self.square = torch.zeros_like(parameter), torch.zeros_like(parameter)

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.square.lerp_(gradient * gradient, 1 - _SQUARES).clamp_(min=_LEAST_SQUARE)
        return self.square.rsqrt().mul_(self.mean)


class _RotatedMoments(_Moments):
    """The moments of Lᵀ G R, where L and R are the eigenvectors of the means of G Gᵀ and Gᵀ G."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight)
        copies, *sizes = weight.shape
        self.left, self.right = (torch.eye(n).to(weight).repeat(copies, 1, 1) for n in sizes)
        self.of_rows, self.of_columns = torch.zeros_like(self.left), torch.zeros_like(self.right)

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        if step < _EARLY_REFRESHES[-1] or step % _STATISTICS_EVERY == 0:
            self.of_rows.baddbmm_(gradient, gradient.mT, beta=_STATISTICS)
            self.of_columns.baddbmm_(gradient.mT, gradient, beta=_STATISTICS)
        if step in _EARLY_REFRESHES or step % _REFRESH_EVERY == 0:
            self._refresh()
        rotated = super().direction(self.left.mT.bmm(gradient).bmm(self.right), step)
        return self.left.bmm(rotated).bmm(self.right.mT)

    def _refresh(self) -> None:
        """Move to the current eigenbases, and take the moments along."""
        left, right = _eigenvectors(self.of_rows), _eigenvectors(self.of_columns)
        rows, columns = left.mT @ self.left, self.right.mT @ right
        self.mean = rows @ self.mean @ columns
        self.square = rows.square() @ self.square @ columns.square()
        self.left, self.right = left, right


class Soap(torch.optim.Optimizer):
    """For (copies, rows, columns) parameters, with decoupled weight decay. Biases get Adam."""

    def __init__(self, params: ParamsT, lr: float, weight_decay: float = 0.0) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "step": 0})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        # The inherited method imports torch's compiler, a second that every first fit would pay.
        parameters = list(param_group["params"])
        self.param_groups.append(self.defaults | param_group | {"params": parameters})
        for parameter in parameters:
            rotated = parameter.shape[1] > 1 and max(parameter.shape) <= _WIDEST_ROTATED
            self.state[parameter]["moments"] = (_RotatedMoments if rotated else _Moments)(parameter)

    @torch.inference_mode()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            group["step"] = step = group["step"] + 1
            debias = math.sqrt(1 - _SQUARES**step) / (1 - _MOMENTUM**step)
            shrinkage = math.exp(-group["lr"] * group["weight_decay"])
            for parameter in group["params"]:
                direction = self.state[parameter]["moments"].direction(parameter.grad, step)
                parameter.mul_(shrinkage).add_(direction, alpha=-group["lr"] * debias)
