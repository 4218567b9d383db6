"""The one training loop of the papers' encoders and second stages."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from latentiv.core.sample import Array, Context
from latentiv.errors import DivergenceError
from latentiv.nn.device import choose_device, threads_for
from latentiv.nn.network import Activation, Network
from latentiv.nn.settings import Training


class Objective(Protocol):
    """A loss, with the networks that it trains and the tensors, one row each, that it reads."""

    networks: list[Network]
    columns: list[Tensor]

    def step(self, batch: Sequence[Tensor]) -> dict[str, Tensor]:
        """Set the networks' gradients for these rows of `columns`; return the loss's terms."""
        ...


class Trainer:
    """Makes networks and tensors on one device, and trains them from one random stream."""

    def __init__(self, settings: Training, context: Context, label: str, inputs: int) -> None:
        self.settings, self.label, self.progress = settings, label, context.progress
        self.rng = context.rng(label)
        self.device = choose_device(context.device, settings.multiply_adds(inputs))

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.require(values, np.float32, ["C", "W"])).to(self.device)

    def generator(self) -> torch.Generator:
        return torch.Generator(self.device).manual_seed(int(self.rng.integers(2**63)))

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
        return Network(widths, activation, self.rng, self.device, copies, same_start)

    def train(self, objective: Objective, weights: Array) -> dict[str, Array]:
        """Minimise `objective`; return each term's mean in each epoch, (epochs, copies)."""
        settings = self.settings
        batches = -(-len(weights) // settings.batch_size)
        adam = Adam(objective.networks, settings.learning_rate)
        curves: dict[str, list[Array]] = {}
        epochs = tqdm(
            range(settings.epochs), self.label, unit="epoch", leave=False, disable=not self.progress
        )
        work = max(len(network.values) for network in objective.networks) * settings.batch_size
        with epochs, threads_for(work), torch.inference_mode():
            for epoch in epochs:
                order = torch.from_numpy(draw_epoch(weights, self.rng)).to(self.device)
                steps = []
                for rows in order.tensor_split(batches):
                    steps.append(
                        objective.step([c.index_select(0, rows) for c in objective.columns])
                    )
                    adam.step()
                for name in steps[0]:
                    mean = torch.stack([terms[name] for terms in steps]).mean(0).cpu().numpy()
                    if not np.isfinite(mean).all():
                        raise DivergenceError(
                            f"Training of {self.label} diverged in epoch {epoch + 1}. Lower its "
                            f"learning_rate from {settings.learning_rate:g}, or look for extreme "
                            "values in the data."
                        )
                    curves.setdefault(name, []).append(mean.reshape(-1))
        return {name: np.stack(curve) for name, curve in curves.items()}


def draw_epoch(weights: Array, rng: np.random.Generator) -> Array:
    """Row numbers in random order, each as often as its weight says; once each if all are equal.

    Systematic resampling keeps weights out of the losses, where contrastive negatives and kernel
    pairs would each need their own treatment.
    """
    order = rng.permutation(len(weights))
    marks = np.cumsum(weights[order] / weights.mean()) + rng.uniform(0.01, 0.99)
    return rng.permutation(np.repeat(order, np.diff(marks.astype(np.int64), prepend=0)))


class Adam:
    """PyTorch's fused Adam kernel, without the optimiser class, which costs ten times as much."""

    def __init__(self, networks: Sequence[Network], learning_rate: float) -> None:
        self.learning_rate = learning_rate
        self.values = [network.values for network in networks]
        self.gradients = [network.gradient for network in networks]
        self.means, self.squares = ([torch.zeros_like(v) for v in self.values] for _ in range(2))
        self.count = self.values[0].new_zeros(())

    def step(self) -> None:
        self.count += 1
        torch._fused_adam_(
            self.values,
            self.gradients,
            self.means,
            self.squares,
            [],
            [self.count] * len(self.values),
            lr=self.learning_rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )
