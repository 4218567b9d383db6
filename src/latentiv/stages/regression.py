"""The losses of the papers' second stages, each with its gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from latentiv.nn.loop import Trainer

_DRAWS = 4  # of the control variable, for each of a row's two averages


class Regression:
    """Y on a sum of networks, one for each set of points, plus a linear function of the controls.

    `points` is (rows, networks, latents). The loss is the squared error, or else logistic.
    """

    def __init__(
        self, trainer: Trainer, points: Tensor, c: Tensor, y: Tensor, logistic: bool
    ) -> None:
        self.network = trainer.network(points.shape[2], 1, "tanh", copies=points.shape[1])
        self.linear = trainer.network(c.shape[1], 1, hidden=()) if c.shape[1] else None
        self.networks = [self.network, *([self.linear] if self.linear else [])]
        self.columns = [points, c, y[:, None]]
        self.logistic = logistic

    def step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        points, c, y = batch
        fitted = self.network.forward(points.transpose(0, 1)).sum(0)
        if self.linear:
            fitted += self.linear.forward(c)[0]
        if self.logistic:
            loss = binary_cross_entropy_with_logits(fitted, y)
            slope = fitted.sigmoid_().sub_(y).div_(len(y))
        else:
            loss = fitted.sub_(y).square().mean()
            slope = fitted.mul_(2 / len(y))
        self.network.backward(torch.stack([slope] * self.network.copies))
        if self.linear:
            self.linear.backward(slope[None])
        return {"outcome": loss}


class AveragedRegression(Regression):
    """The squared error of Y against the mean of f(point + V) over the control variables `v`.

    The square of one average over a few draws would add their variance to the loss and flatten f.
    The product of two independent averages' errors has no such bias.
    """

    def __init__(
        self, trainer: Trainer, points: Tensor, c: Tensor, y: Tensor, logistic: bool, v: Tensor
    ) -> None:
        super().__init__(trainer, points, c, y, logistic)
        self.v, self.generator = v, trainer.generator()

    def step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        points, c, y = batch
        rows, latents = len(y), self.v.shape[1]
        shape = (2, _DRAWS, rows, 1)
        drawn = torch.randint(len(self.v), shape, generator=self.generator, device=y.device)
        shifted = (self.v[drawn] + points).view(-1, latents)
        values = self.network.forward(shifted).view(shape)
        if self.linear:
            values += self.linear.forward(c)
        if self.logistic:
            values.sigmoid_()
        errors = values.mean(1, keepdim=True) - y
        slope = (errors.flip(0) / (_DRAWS * rows)).expand(shape)
        if self.logistic:
            slope = slope * values * (1 - values)
        self.network.backward(slope.reshape(1, -1, 1))
        if self.linear:
            self.linear.backward(slope.sum((0, 1))[None])
        return {"outcome": errors.prod(0).mean()}
