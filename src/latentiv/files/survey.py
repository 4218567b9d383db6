"""Stata and SPSS files, read by ReadStat."""

from pathlib import Path

import pandas as pd
import pyreadstat

from latentiv.errors import InputError
from latentiv.files.columns import LABEL_CODES
from latentiv.files.layout import clean_name


def read_survey(path: Path) -> pd.DataFrame:
    """Read a file, showing as labels each column whose values all have one.

    Region 1, 2, 3 is then a category as a control, and still a number as a feature or outcome.
    """
    read = pyreadstat.read_dta if path.suffix.lower() == ".dta" else pyreadstat.read_sav
    try:
        table, details = read(str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"it is not a readable Stata or SPSS file ({error}).") from None
    codes = {}
    for name, labels in details.variable_value_labels.items():
        used = table[name].dropna().unique()
        by_label = {labels.get(code): code for code in used}
        if None not in by_label and len(by_label) == len(used) and not any(map(_is_text, used)):
            table[name] = table[name].map(labels).astype("str")
            codes[clean_name(name)] = {label: float(code) for label, code in by_label.items()}
    # Both programs store a missing word as an empty one.
    table = table.infer_objects().replace("", None)
    table.attrs[LABEL_CODES] = codes
    return table


def _is_text(code: object) -> bool:
    return isinstance(code, str)
