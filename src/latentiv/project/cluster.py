"""A connection to Dask, for studies and for predictions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from distributed import Client

from latentiv.errors import InputError

_CONNECT_SECONDS = 10


@contextmanager
def connect(scheduler: str | None, workers: int | None = None) -> Iterator[Client]:
    """The cluster at that address, or single-threaded worker processes on this machine."""
    logging.getLogger("distributed").setLevel(logging.ERROR)  # it narrates every connection
    if scheduler is None:
        client = Client(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",  # None would still take port 8787
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        )
    else:
        try:
            client = Client(scheduler, timeout=_CONNECT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {scheduler}: {error}") from error
    with client:
        yield client
