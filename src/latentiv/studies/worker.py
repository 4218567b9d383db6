"""What a Dask worker does with a cell."""

import threading
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from latentiv.errors import InputError, NotIdentifiedError
from latentiv.project.runs import run_pipeline
from latentiv.studies.declaration import Cell

Result = dict[str, Any]

# Kedro's project settings and hooks belong to the process, so its threads take turns.
_ONE_RUN = threading.Lock()


@dataclass(frozen=True)
class Failure:
    """An error as text, which reaches the driver even if only the worker knows its class."""

    message: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


def run_cell(cell: Cell, key: str, folder: str) -> Result | Failure:
    """Run the cell's pipeline in `folder`, and return its measures, losses and whereabouts.

    The result travels back over Dask, so the workers need no storage in common with the driver.
    """
    import torch

    # Sums split over threads round differently, and results must not depend on the worker.
    with _ONE_RUN, threadpool_limits(1):
        torch.set_num_threads(1)
        try:
            if replace(cell).key != key:  # a new Cell works its key out from this worker's code
                raise InputError(
                    "The worker runs another version of latentiv or of the method's module than "
                    "the driver. Install the same one, and restart the worker."
                )
            return _run(cell, folder)
        except Exception as error:
            return Failure.of(error)


def _run(cell: Cell, folder: str) -> Result:
    start = time.process_time()
    try:
        result = _measure(cell, folder)
    except NotIdentifiedError as error:
        # A finding about the method on these rows, which another try would only repeat.
        result = {"metrics": {}, "series": {}, "losses": {}, "refusal": str(error)}
    seconds = time.process_time() - start
    return result | {"cpu_seconds": seconds, "data": str(Path(folder, "data").resolve())}


def _measure(cell: Cell, folder: str) -> Result:
    has_effects = cell.method.second_stage is not None
    pipeline = "study_cell" if has_effects else "study_cell_latents"
    settings = {"simulation": cell.simulation, "method": cell.method}
    run = run_pipeline(pipeline, folder, settings | {"tracking": {"enabled": False}})
    measures, losses = run.load("latent_measures"), run.load("encoder_losses")
    if has_effects:
        effects = run.load("effect_measures")
        measures = {kind: measures[kind] | effects[kind] for kind in measures}
        losses |= run.load("second_stage_losses")
    return measures | {"losses": losses, "version": run.version}
