"""Where networks are trained."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from latentiv.errors import InputError

# A step launches some hundred kernels, a millisecond in all, in which a CPU core does about this
# many multiply-adds. Below it an accelerator only waits for its launches.
_BREAK_EVEN_WORK = 50_000_000
_ONE_THREAD_WORK = 5_000_000


def choose_device(name: str, work: float) -> torch.device:
    """The device called `name`; "auto" decides by the multiply-adds of a training step."""
    if name == "auto":
        candidates = ("cuda", "mps") if work >= _BREAK_EVEN_WORK else ()
        return next(filter(_available, map(torch.device, candidates)), torch.device("cpu"))
    device = torch.device(name)
    if not _available(device):
        raise InputError(f'This machine has no device {name!r}. Use device="auto" or "cpu".')
    return device


@contextmanager
def threads_for(work: float = 0) -> Iterator[None]:
    """One thread for small steps: on a busy machine each tiny product would wait for the others."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if work < _ONE_THREAD_WORK else threads)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _available(device: torch.device) -> bool:
    if device.type == "cuda":
        # The count alone includes GPUs whose driver is too old for this build of torch.
        return torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count()
    return device.type == "cpu" or (device.type == "mps" and torch.backends.mps.is_available())
