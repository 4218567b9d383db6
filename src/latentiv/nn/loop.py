"""The one training loop, and the batches and schedules that it is handed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor, nn
from tqdm.auto import tqdm

from latentiv.core.parallel import stop_if_abandoned
from latentiv.core.sample import Array
from latentiv.errors import DivergenceError
from latentiv.nn.device import threads_for

_WARMUP_STEPS = 20  # the first estimates of the gradient's size rest on few batches


class Loss(NamedTuple):
    """What an objective returns: the number to minimise, and the terms to draw curves of."""

    total: Tensor
    terms: dict[str, Tensor]


@dataclass(frozen=True)
class Run:
    """How long a training lasts, and what it reports. `advice` follows the news of a divergence."""

    label: str
    steps: int
    steps_per_point: int
    progress: bool
    advice: str


@torch.inference_mode(False)
@torch.enable_grad()
def train(
    objective: nn.Module,
    batches: Iterator[Sequence[Tensor]],
    optimiser: torch.optim.Optimizer,
    run: Run,
    before_step: Callable[[int], None] = lambda step: None,
) -> dict[str, Array]:
    """Minimise `objective(*batch).total`. Returns each term's curve of means, (points, values)."""
    parameters = list(objective.parameters())
    periods = np.array_split(np.arange(run.steps), max(run.steps // run.steps_per_point, 1))
    curves: dict[str, list[Array]] = {}
    with tqdm(periods, run.label, leave=False, disable=not run.progress) as bar:
        for period in bar:
            history: dict[str, list[Tensor]] = {}
            for step in period.tolist():
                stop_if_abandoned()
                before_step(step)
                loss = objective(*next(batches))
                gradients = torch.autograd.grad(loss.total, parameters)
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.grad = gradient.contiguous()  # fused optimisers ignore strides
                optimiser.step()
                for name, term in loss.terms.items():
                    history.setdefault(name, []).append(term.detach())
            for name, values in history.items():
                mean = torch.stack(values).mean(0).numpy(force=True).reshape(-1)
                if not np.isfinite(mean).all():
                    raise DivergenceError(f"Training of the {run.label} diverged. {run.advice}")
                curves.setdefault(name, []).append(mean)
    return {name: np.stack(curve) for name, curve in curves.items()}


@torch.inference_mode(False)
@torch.enable_grad()
def minimise(
    loss: Callable[[Tensor], Tensor], start: Array, steps: int, bound: float = np.inf
) -> Array:
    """A few numbers by SciPy's L-BFGS, since torch's own imports its compiler."""

    def with_gradient(flat: Array) -> tuple[float, Array]:
        point = torch.tensor(flat.reshape(start.shape), requires_grad=True)
        value = loss(point)
        return value.item(), torch.autograd.grad(value, point)[0].numpy().ravel()

    with threads_for():
        found = minimize(
            with_gradient,
            start.ravel(),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-bound, bound)] * start.size,
            options={"maxiter": steps},
        )
    return np.asarray(found.x.reshape(start.shape))


def trapezoid(step: int, steps: int, falling: float) -> float:
    """A learning rate's factor: it warms up, stays at 1, and falls over the last `falling`."""
    return min((step + 1) / _WARMUP_STEPS, 1, (1 - step / steps) / falling)


def torch_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(rng.integers(2**63)))


def draw_epoch(weights: Array, rng: np.random.Generator) -> Array:
    """Row numbers in random order, each as often as its weight says; once each if all are equal.

    Systematic resampling keeps weights out of the losses, where contrastive negatives and kernel
    pairs would each need their own treatment.
    """
    order = rng.permutation(len(weights))
    offset = rng.uniform(0.01, 0.99)  # clear of the integers, where rounding would lose a row
    marks = np.cumsum(weights[order] / weights.mean()) + offset
    counts = np.diff(marks.astype(np.int64), prepend=0)
    return rng.permutation(np.repeat(order, counts))
