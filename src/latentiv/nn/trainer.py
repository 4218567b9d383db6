"""Training as the papers do it: Adam at a constant rate, for a number of epochs."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from latentiv.core.sample import Array, Context
from latentiv.nn.device import choose_device, threads_for
from latentiv.nn.loop import Run, draw_epoch, torch_generator, train
from latentiv.nn.network import Activation, Network, tensor
from latentiv.nn.settings import Training


class Trainer:
    """Makes networks, and trains them on one device from one random stream."""

    def __init__(self, settings: Training, context: Context, label: str, inputs: int) -> None:
        self.settings, self.label, self.progress = settings, label, context.progress
        self.rng = context.rng(label)
        self.device = choose_device(context.device, settings.multiply_adds(inputs))

    def generator(self) -> torch.Generator:
        return torch_generator(self.rng, self.device)

    def network(
        self,
        inputs: int,
        outputs: int,
        activation: Activation = "leaky_relu",
        hidden: Sequence[int] | None = None,
        copies: int = 1,
        same_start: bool = False,
    ) -> Network:
        widths = [inputs, *(self.settings.hidden if hidden is None else hidden), outputs]
        return Network(widths, activation, self.rng, copies, same_start)

    def train(
        self, objective: nn.Module, columns: Sequence[Array], weights: Array
    ) -> dict[str, Array]:
        """Minimise `objective` on rows of `columns`. Returns each term's (epochs, copies) curve."""
        settings, rate = self.settings, self.settings.learning_rate
        per_epoch = math.ceil(len(weights) / settings.batch_size)
        tensors = [tensor(column, self.device) for column in columns]

        def batches() -> Iterator[list[Tensor]]:
            while True:
                order = torch.from_numpy(draw_epoch(weights, self.rng)).to(self.device)
                for rows in order.tensor_split(per_epoch):
                    yield [column.index_select(0, rows) for column in tensors]

        parameters = list(objective.to(self.device).parameters())
        optimiser = torch.optim.Adam(parameters, rate, fused=True)
        advice = f"Lower its learning_rate from {rate:g}, or look for extreme values in the data."
        run = Run(self.label, settings.epochs * per_epoch, per_epoch, self.progress, advice)
        with threads_for(settings.batch_size * sum(map(torch.numel, parameters))):
            return train(objective, batches(), optimiser, run)
