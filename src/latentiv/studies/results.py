"""The finished cells on the driver's disk, and their numbers as tables."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from latentiv.core.atomic import write
from latentiv.studies.declaration import Cell, Study
from latentiv.studies.worker import Result


class Results:
    """One file for each finished cell, named by its settings: all that resuming needs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def save(self, cell: Cell, result: Result) -> None:
        text = json.dumps(result | {"settings": cell.settings}, default=str)
        write(self._path(cell), text.encode())

    def forget(self, cells: Iterable[Cell]) -> None:
        """So that a rerun which is cut short resumes, instead of mixing old results with new."""
        for cell in cells:
            self._path(cell).unlink(missing_ok=True)

    def finished(self, cells: Iterable[Cell]) -> dict[str, Result]:
        """Results by key. A cell whose file is damaged counts as not finished."""
        found = {}
        for cell in cells:
            try:
                found[cell.key] = json.loads(self._path(cell).read_bytes())
            except FileNotFoundError, ValueError:
                continue
        return found

    def _path(self, cell: Cell) -> Path:
        return self.folder / f"{cell.key}.json"


def tidy(cells: Iterable[Cell], results: Mapping[str, Result]) -> pd.DataFrame:
    """A row for each number. `x` is a series' own axis, or else the swept value."""
    rows: list[tuple[object, ...]] = []
    for cell in (cell for cell in cells if cell.key in results):
        result, where = results[cell.key], (cell.panel, cell.swept, cell.label, cell.seed)
        rows += [(*where, name, cell.swept, value) for name, value in result["metrics"].items()]
        rows += [
            (*where, name, *pair) for name, pairs in result["series"].items() for pair in pairs
        ]
    table = pd.DataFrame(
        rows, columns=["panel", "swept", "method", "seed", "measure", "x", "value"]
    )
    return table.astype({"swept": float, "x": float, "value": float})


def mean_and_interval(table: pd.DataFrame, by: list[str], log: bool = False) -> pd.DataFrame:
    """The mean over repetitions, geometric if `log`, with its 95% Student interval."""
    values = np.log(table["value"]) if log else table["value"]
    groups = values.groupby([table[name] for name in by], sort=False, dropna=False)
    mean, margin = groups.mean(), groups.sem() * stdtrit(groups.count() - 1, 0.975)
    bands = pd.DataFrame({"mean": mean, "lower": mean - margin, "upper": mean + margin})
    return (np.exp(bands) if log else bands).assign(repetitions=groups.count()).reset_index()


def summarise(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """The study's headline measures over the repetitions."""
    chosen, by = table[table["measure"].isin(study.table)], ["measure", "panel", "x", "method"]
    given = [label for label, method in study.methods.items() if method.features != "observed"]
    # A method that is handed its latents has recovered none.
    chosen = chosen[~(chosen["method"].isin(given) & chosen["measure"].eq("latent_r2"))]
    spread = chosen.groupby(by, sort=False, dropna=False)["value"].agg(["median", "min", "max"])
    return mean_and_interval(chosen, by).merge(spread.reset_index(), on=by)


def as_text(study: Study, summary: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each measure, a table of "median (least to most)" with a row for each method.

    An entry from fewer repetitions than the study's says how many it has.
    """
    axis = study.sweep.parameter if study.sweep else "shift"
    tables = {}
    for measure, rows in summary.groupby("measure", sort=False):
        cells: dict[str, dict[str, str]] = {}
        for row in rows.itertuples():
            place = [row.panel, "" if np.isnan(row.x) else f"{axis} {row.x:g}"]
            column = cells.setdefault(", ".join(filter(None, place)), {})
            column[row.method] = f"{_short(row.median)} ({_short(row.min)} to {_short(row.max)})"
            if row.repetitions < study.repetitions:
                column[row.method] += f", n = {row.repetitions}"
        methods = [label for label in study.methods if label in set(rows["method"])]
        tables[str(measure)] = pd.DataFrame(cells).reindex(methods).fillna("")
    return tables


def _short(value: float) -> str:
    digits = 3 if value >= 0.1 else 2
    return np.format_float_positional(value, digits, fractional=False, trim="-")
