"""Stata and SPSS files, read by ReadStat."""

from collections import Counter
from pathlib import Path

import pandas as pd
import pyreadstat

from latentiv.errors import InputError
from latentiv.files.cells import level_name
from latentiv.files.columns import is_among, name_key
from latentiv.files.options import Origin, ReadOptions


def read_survey(path: Path, options: ReadOptions) -> tuple[pd.DataFrame, Origin]:
    """A column whose values all have labels becomes categories, in the order of their codes."""
    read = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    try:
        table, details = read(str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"it is not a readable Stata or SPSS file ({error}).") from None
    table = table.mask(table == "").infer_objects()  # both store a missing word as an empty one
    labels = {}
    for name, given in details.variable_value_labels.items():
        if table[name].dtype.kind not in "iuf" or is_among(name, options.numeric):
            given = {code: text for code, text in given.items() if text in options.missing_values}
        missing = [
            c for c, text in given.items() if {level_name(c), text} & {*options.missing_values}
        ]
        named = {c: given[c] for c in given if c not in missing and not isinstance(c, str)}
        repeats = Counter(named.values())  # two villages of one name are still two
        named = {c: x if repeats[x] == 1 else f"{x} ({level_name(c)})" for c, x in named.items()}
        table[name] = column = table[name].mask(table[name].isin(missing))
        used = sorted(column.dropna().unique())
        if set(used) <= set(named):
            table[name] = pd.Categorical(column.map(named), [named[code] for code in used])
        labels[name_key(name)] = list(named.items())
    return table, Origin(labels=labels)
