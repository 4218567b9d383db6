"""Runs a study's unfinished cells on Dask, then writes its tables and figures."""

from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from distributed import Client, Future, KilledWorker, as_completed
from tqdm.auto import tqdm

from latentiv.core.atomic import write
from latentiv.estimator.options import require_choice
from latentiv.files import write_table
from latentiv.project.cluster import connect
from latentiv.reporting.style import png
from latentiv.studies.declaration import Cell, Study
from latentiv.studies.figures import draw
from latentiv.studies.results import Results, summarise, tidy
from latentiv.studies.tracking import StudyTracker
from latentiv.studies.worker import Failure, Result, run_cell

STUDIES = Path("data", "studies")


@dataclass(frozen=True)
class Outcome:
    """How a run of a study went. `refusals` and `failures` say why cells have no numbers."""

    summary: pd.DataFrame
    files: list[Path]
    ran: int
    reused: int
    refusals: dict[str, str]
    failures: dict[str, Failure]
    tracking_failure: str | None


def run_study(
    study: Study,
    folder: Path = Path(),
    scheduler: str | None = None,
    workers: int | None = None,
    skip: Collection[str] = (),
    redo: Collection[str] = (),
) -> Outcome:
    """Run what is missing, leaving out the methods in `skip` and repeating those in `redo`.

    Everything is kept under `folder`. Workers resolve a relative one in their own working folder.
    """
    for label in (*skip, *redo):
        require_choice(label, study.methods, "method")
    cells, results = study.cells(), Results(folder / STUDIES / "results")
    results.forget(cell for cell in cells if cell.label in redo)
    done = results.finished(cells)
    wanted = [cell for cell in cells if cell.key not in done and cell.label not in skip]
    reused = [cell for cell in cells if cell.key in done]

    failures: dict[str, Failure] = {}
    files: list[Path] = []
    tracker, status = StudyTracker(study, folder), "FAILED"
    try:
        for cell in reused:
            tracker.log_cell(cell, done[cell.key], reused=True)
        total = len(reused) + len(wanted)
        with (
            tqdm(desc=study.name, total=total, initial=len(reused), unit="cell") as bar,
            closing(_compute(wanted, folder, scheduler, workers)) as finishing,
        ):
            for cell, result in finishing:
                if isinstance(result, Failure):
                    failures[cell.name] = result
                    bar.set_postfix(failed=len(failures), refresh=False)
                else:
                    results.save(cell, result)
                    done[cell.key] = result
                tracker.log_cell(cell, result)
                bar.update()
        summary, files = publish(study, tidy(cells, done), folder / STUDIES / study.name)
        files += _write_failures(failures, folder / STUDIES / study.name / "failures.txt")
        status = "FAILED" if failures else "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        tracker.end(status, files)
    ran = len(wanted) - len(failures)
    refusals = {c.name: done[c.key]["refusal"] for c in cells if "refusal" in done.get(c.key, ())}
    return Outcome(summary, files, ran, len(reused), refusals, failures, tracker.failure)


def publish(study: Study, table: pd.DataFrame, folder: Path) -> tuple[pd.DataFrame, list[Path]]:
    """Write the numbers and the figures; return the summary and the files."""
    summary = summarise(study, table)
    files = [folder / "summary.csv", folder / "measures.csv"]
    for rows, path in zip((summary, table), files, strict=True):
        write_table(rows, path)
    for name, chart in study.figures.items():
        path, figure = folder / f"{name}.png", draw(study, chart, table)
        if figure is None:
            path.unlink(missing_ok=True)  # an earlier run's would not match the tables beside it
            continue
        write(path, png(figure, dpi=110))
        files.append(path)
    return summary, files


def _write_failures(failures: dict[str, Failure], path: Path) -> list[Path]:
    if not failures:
        path.unlink(missing_ok=True)
        return []
    path.write_text("\n".join(f"{name}\n{f.traceback}" for name, f in failures.items()), "utf-8")
    return [path]


def _compute(
    cells: list[Cell], folder: Path, scheduler: str | None, workers: int | None
) -> Generator[tuple[Cell, Result | Failure]]:
    if not cells:
        return
    with connect(scheduler, workers) as client:
        rounds = [cells]
        for together in rounds:
            for cell, result in _gather(client, together, folder):
                if isinstance(result, KilledWorker) and len(together) > 1:
                    # Dask blames every cell that a dying worker held, so each gets a turn alone.
                    rounds.append([cell])
                else:
                    yield cell, Failure.of(result) if isinstance(result, BaseException) else result


def _gather(
    client: Client, cells: list[Cell], folder: Path
) -> Iterator[tuple[Cell, Result | Failure | BaseException]]:
    waiting: dict[Future, Cell] = {}
    for position, cell in enumerate(cells):
        place = str(folder / STUDIES / "cells" / cell.key)
        future = client.submit(run_cell, cell, cell.key, place, pure=False, priority=-position)
        waiting[future] = cell
    for future, result in as_completed(list(waiting), with_results=True, raise_errors=False):
        # Dask gives an error as (type, error, traceback).
        yield waiting.pop(future), result[1] if isinstance(result, tuple) else result
        future.release()  # or it would be computed again if its worker died
