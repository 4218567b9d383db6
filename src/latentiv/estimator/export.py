"""Titled tables as LaTeX, Markdown and CSV, in which users' names stay text."""

import re
from collections.abc import Mapping

import pandas as pd

from latentiv.files.writing import defused

Tables = Mapping[str, pd.DataFrame]

_MARKDOWN_SIGNS = re.compile(r"[\\`*_\[\]<>|$&~#]")
_LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # A row's first character must not continue the line break before it.
    "[": "{[}",
    "*": "{*}",
    "\n": " ",
}


def as_latex(tables: Tables) -> str:
    """It needs the package booktabs."""

    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    parts = []
    for title, table in tables.items():
        cells = table.map(escaped).rename(columns=escaped)
        numbers = "l" + "r" * (table.shape[1] - 1)
        parts.append(cells.to_latex(index=False, caption=escaped(title), column_format=numbers))
    return "\n".join(parts)


def as_markdown(tables: Tables) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN_SIGNS.sub(r"\\\g<0>", text).replace("\n", " ")

    parts = []
    for title, table in tables.items():
        header, *rows = ([*map(escaped, row)] for row in (table.columns, *table.to_numpy()))
        rule = ["---", *["---:"] * (len(header) - 1)]
        lines = (f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
        parts.append(f"**{escaped(title)}**\n\n{''.join(lines)}")
    return "\n".join(parts)


def as_csv(tables: Tables) -> str:
    """One table, whose first column tells them apart."""
    return str(defused(pd.concat(tables, names=["table"]).reset_index(0)).to_csv(index=False))
