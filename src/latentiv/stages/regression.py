"""The losses of the papers' second stages."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss

from latentiv.core.sample import Array
from latentiv.nn.loop import Loss
from latentiv.nn.network import Network, tensor

_DRAWS = 4  # of the control variable, for each of a row's two averages


class Regression(nn.Module):
    """Y on the sum of a network's copies, one for each set of points, plus a line in the controls.

    `points` is (rows, copies, latents). The loss is the squared error, or else logistic.
    """

    def __init__(self, network: Network, control_coef: Array, logistic: bool) -> None:
        super().__init__()
        self.network, self.logistic = network, logistic
        self.control_coef = nn.Parameter(tensor(control_coef))

    def forward(self, points: Tensor, c: Tensor, y: Tensor) -> Loss:
        fitted = self.network(points.transpose(0, 1)).sum((0, 2)) + c @ self.control_coef
        loss = (binary_cross_entropy_with_logits if self.logistic else mse_loss)(fitted, y)
        return Loss(loss, {"outcome": loss})


class AveragedRegression(nn.Module):
    """The squared error of Y against the mean of f(point + V) over the control variables `v`.

    The square of one average over a few draws would add their variance to the loss and flatten f.
    The product of two independent averages' errors has no such bias.
    """

    def __init__(self, regression: Regression, v: Array, generator: torch.Generator) -> None:
        super().__init__()
        self.regression, self.v, self.generator = regression, nn.Buffer(tensor(v)), generator

    def forward(self, points: Tensor, c: Tensor, y: Tensor) -> Loss:
        model, shape = self.regression, (2, _DRAWS, len(y))
        drawn = torch.randint(len(self.v), shape, generator=self.generator, device=y.device)
        shifted = points[:, 0] + self.v[drawn]
        fitted = model.network(shifted.flatten(0, 2)).view(shape) + c @ model.control_coef
        first, second = (fitted.sigmoid() if model.logistic else fitted).mean(1) - y
        loss = (first * second).mean()
        return Loss(loss, {"outcome": loss})
