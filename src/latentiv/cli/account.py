"""What `latentiv fit` read, so that a misread shows before the results do."""

from collections import defaultdict
from typing import Any

import pandas as pd

from latentiv.inputs.frames import quoted
from latentiv.project.table import Roles

_TITLES = {
    "y": "outcome",
    "instruments": "instruments",
    "controls": "controls",
    "X": "features",
    "clusters": "clusters",
    "sample_weight": "weights",
}


def account(roles: Roles) -> str:
    """The rows, and a line for each way in which a role's columns were taken."""
    rows = roles.inputs["y"].index
    lines = [
        f"Read {len(rows):,} rows of {roles.description['file']} (rows {rows[0]} to {rows[-1]})."
    ]
    for role, title in _TITLES.items():
        if (data := roles.inputs[role]) is not None:
            lines += [f"  {title:<12} {line}" for line in _lines(data)]
    return "\n".join(lines)


def _lines(data: Any) -> list[str]:
    if not isinstance(data, pd.DataFrame | pd.Series):
        kind = "images" if data.ndim > 2 else "numbers"
        return [f"{kind}, {' x '.join(map(str, data.shape[1:])) or 1} to a row"]
    table, names = pd.DataFrame(data), defaultdict(list)
    for name, dtype in table.dtypes.items():
        names["numbers" if dtype.kind in "biuf" else _kind(table[name])].append(name)
    return [f"{quoted(columns)}: {kind}" for kind, columns in names.items()]


def _kind(column: pd.Series) -> str:
    if column.dtype.kind == "M":
        return f"dates from {str(column.min())[:10]} to {str(column.max())[:10]}, as days"
    return f"{len(column.cat.categories):,} labels ({quoted(column.cat.categories)})"
