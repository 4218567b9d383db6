"""Where the tasks of a pass over the features run: on threads, or on the active Dask cluster."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from tqdm import tqdm

from latentiv.core.parallel import ONE_BLAS_THREAD, thread_count

SHOWS_PROGRESS = ContextVar("shows_progress", default=True)  # on a terminal

_TASKS_PER_THREAD = 4  # at a time: enough to keep them busy, without results piling up


class Task(NamedTuple):
    run: Callable[..., Any]
    needs: tuple[Any, ...]


def run_tasks(tasks: Sequence[Task], title: str, in_memory: bool) -> Iterator[Any]:
    """The results in order, so that no sum depends on the number of workers."""
    if len(tasks) == 1 and not tasks[0].needs and (in_memory or _cluster() is None):
        yield tasks[0].run()
        return
    import dask

    client = None if in_memory else _cluster()
    threads = sum(client.nthreads().values()) if client else thread_count()
    where = {"scheduler": client} if client else {"scheduler": "threads", "num_workers": threads}
    size = _TASKS_PER_THREAD * max(threads, 1)
    hidden = None if SHOWS_PROGRESS.get() else True
    with tqdm(desc=title, total=len(tasks), unit="part", leave=False, disable=hidden) as bar:
        for start in range(0, len(tasks), size):
            some = [dask.delayed(task.run)(*task.needs) for task in tasks[start : start + size]]
            with ONE_BLAS_THREAD:
                results = dask.compute(*some, **where)
            bar.update(len(results))
            yield from results


def _cluster() -> Any:
    if (distributed := sys.modules.get("distributed")) is None:
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None
