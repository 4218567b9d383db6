"""Runs pieces of NumPy work on the machine's cores, with results that don't depend on their number.

The caller cuts the pieces, and gets their results in order. BLAS keeps to one thread in each.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import ContextVar, copy_context
from functools import cached_property
from importlib import import_module
from threading import Event, Lock

from threadpoolctl import ThreadpoolController

_MOST_THREADS = 8  # each holds a block, and they share the memory's bandwidth
_SHARE = ContextVar("share", default=_MOST_THREADS)  # of the threads, for the piece that is running
_ABANDONED: ContextVar[Event | None] = ContextVar("abandoned", default=None)


def thread_count() -> int:
    """The cores that this process may use. Schedulers and joblib set `OMP_NUM_THREADS`."""
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    limit = int(allowed) if allowed.isdecimal() and int(allowed) else _MOST_THREADS
    return min(os.process_cpu_count() or 1, limit, _SHARE.get())


class _OneBlasThread:
    """BLAS's thread count is the process's, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self.lock, self.inside, self.limits = Lock(), 0, ExitStack()

    @cached_property
    def libraries(self) -> ThreadpoolController:
        """Kept, since looking for them takes milliseconds."""
        import_module("scipy.linalg")  # which brings a BLAS of its own
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.limits.enter_context(self.libraries.limit(limits=1, user_api="blas"))
            self.inside += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.limits.close()


ONE_BLAS_THREAD = _OneBlasThread()


def in_parallel[T, R](
    work: Callable[[T], R], pieces: Iterable[T], most: int = _MOST_THREADS
) -> Iterator[R]:
    """`map` on at most `most` threads. Calls from inside the pieces share the other cores."""
    pieces = list(pieces)
    if len(pieces) <= 1:
        yield from map(work, pieces)
        return
    threads = min(thread_count(), most, len(pieces))
    share, abandoned = thread_count() // threads, Event()

    def run(piece: T) -> R:
        _SHARE.set(share)
        _ABANDONED.set(abandoned)
        return work(piece)

    waiting: deque[Future[R]] = deque()
    with ONE_BLAS_THREAD, ThreadPoolExecutor(threads) as pool:
        if threads == 1:
            yield from map(work, pieces)
            return
        try:
            for piece in pieces:
                waiting.append(pool.submit(copy_context().run, run, piece))
                if len(waiting) > threads:  # so that results don't pile up
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
        finally:
            abandoned.set()


def stop_if_abandoned() -> None:
    """For long pieces, so that Ctrl-C or another piece's error need not wait for them."""
    if (abandoned := _ABANDONED.get()) is not None and abandoned.is_set():
        raise CancelledError
