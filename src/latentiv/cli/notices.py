"""The warnings of many batches, gathered wherever they arise and shown once."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

# Python's warning filters belong to the process, and a worker answers on several threads. So the
# first thread to listen changes them for all, and the last one puts them back.
_lock, _filters = threading.Lock(), ExitStack()
_listeners: dict[int, list[Notice]] = {}


class Notice(NamedTuple):
    """A warning as plain values, which can travel from a worker."""

    category: type[Warning]
    message: str
    outside: int  # the rows that it counts, if it is an UnfamiliarFeaturesWarning


@contextmanager
def gathering() -> Iterator[list[Notice]]:
    """Yields the list that receives this thread's warnings."""
    with _lock:
        if not _listeners:
            _filters.enter_context(warnings.catch_warnings())
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = _router(warnings.showwarning)
        notices = _listeners[threading.get_ident()] = []
    try:
        yield notices
    finally:
        with _lock:
            del _listeners[threading.get_ident()]
            if not _listeners:
                _filters.close()


def _router(show: Any) -> Any:
    def route(warning: Any, category: type[Warning], *where: Any) -> None:
        notices = _listeners.get(threading.get_ident())
        if notices is None:
            show(warning, category, *where)
        else:
            notices.append(Notice(category, str(warning), getattr(warning, "outside", 0)))

    return route
