"""Step features whose directions are learned, since several latents take too many random ones."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from latentiv.core.sample import Array, chunks
from latentiv.nn.device import threads_for
from latentiv.nn.loop import Loss, Run, draw_epoch, train, trapezoid
from latentiv.nn.network import Network, tensor
from latentiv.nn.soap import Soap
from latentiv.stages.additive import Additive, working_response
from latentiv.stages.random_features import RandomFeatureBasis
from latentiv.stages.terms import Rows

_UNITS, _BATCH = 64, 512
_RATE, _FALLING, _DECAY = 0.02, 0.7, 0.05
# On PyTorch's start: steps that turn within the data, and too low to need unlearning.
_START_SHARPNESS, _START_HEIGHT = 2.0, 0.1


class _Steps(nn.Module):
    """f + h, each one layer of tanh units whose heights have the prior N(0, 1 / units)."""

    def __init__(self, dim: int, rows: float, rng: np.random.Generator) -> None:
        super().__init__()
        self.network, self.rows = Network([dim, _UNITS, 1], "tanh", rng, copies=2), rows
        self.units, self.heights = self.network.layers
        with torch.no_grad():
            self.units.weight.mul_(_START_SHARPNESS)
            self.heights.weight.mul_(_START_HEIGHT)

    def forward(self, points: Tensor, target: Tensor) -> Loss:
        """Minus the log posterior for each row, with the noise variance profiled out."""
        error = (self.network(points).sum(0)[:, 0] - target).square().mean()
        return Loss((error.log() + _UNITS * self.heights.weight.square().sum() / self.rows) / 2, {})


def with_learned_steps(
    effect: RandomFeatureBasis,
    control: RandomFeatureBasis,
    previous: Additive,
    rows: Rows,
    design_effect: float,
    steps: int,
    rng: np.random.Generator,
) -> tuple[RandomFeatureBasis, RandomFeatureBasis]:
    """The two bases, with steps that are trained on what the previous fit's other terms leave."""
    target, weights = working_response(rows, previous.outcome.link, previous)
    target = target - previous.outcome.index(rows)
    target += _lines_and_steps(previous.effect, previous.effect_coef, rows.z)
    target += _lines_and_steps(previous.control, previous.control_coef, rows.v)
    target -= np.average(target, weights=weights)
    outputs = tensor(target / np.sqrt(np.average(target**2, weights=weights)))
    inputs = tensor(np.stack([effect.whitened(rows.z), control.whitened(rows.v)]))
    model = _Steps(rows.z.shape[1], len(rows) / design_effect, rng)
    optimiser = Soap(model.parameters(), _RATE, _DECAY)

    def batches() -> Iterator[list[Tensor]]:
        while True:
            order = torch.from_numpy(draw_epoch(weights, rng))
            for some in order.tensor_split(max(len(order) // _BATCH, 1)):
                yield [inputs.index_select(1, some), outputs[some]]

    def before_step(step: int) -> None:
        optimiser.param_groups[0]["lr"] = _RATE * trapezoid(step, steps, _FALLING)

    with threads_for():
        train(
            model, batches(), optimiser, Run("second stage", steps, steps, False, ""), before_step
        )
    of_f, of_h = ((d.weights[0], d.biases[0]) for d in map(model.network.export, range(2)))
    is_stepped = "step" in control.profiles
    return effect.with_steps(*of_f), control.with_steps(*of_h) if is_stepped else control


def _lines_and_steps(basis: RandomFeatureBasis, coef: Array, points: Array) -> Array:
    widths = [len(group) for group in basis.groups]
    coef = coef * np.repeat(np.isin(basis.profiles, ["line", "step"]), widths)
    return np.concatenate([basis(points[b]) @ coef for b in chunks(len(points), len(coef))])
