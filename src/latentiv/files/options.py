"""What a user can say about a file, and what its reader passes on to the conversions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from latentiv.errors import InputError

SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "none": "\x1f"}  # no text holds the last


@dataclass(frozen=True)
class ReadOptions:
    """Each settles what a file may leave open; docs/files.md describes them."""

    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = None
    data_rows: str | None = None
    date_format: str | None = None
    missing_values: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.separator not in (None, *SEPARATORS) and len(str(self.separator).encode()) != 1:
            raise InputError("separator must be one ASCII character, 'tab', 'space' or 'none'.")
        if not re.fullmatch("([0-9]+-[0-9]*)?", self.data_rows or ""):
            raise InputError(f"data_rows must be like 4-603, or 4-, not {self.data_rows!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is not an encoding; try 'cp1252'.") from None

    @property
    def rows(self) -> slice:
        """The numbers of the first and the last data row, or None, for `DataFrame.loc`."""
        return slice(*(int(end) if end else None for end in (self.data_rows or "-").split("-")))


AUTOMATIC = ReadOptions()


class Origin(NamedTuple):
    """What is known of a table's cells. It travels in `attrs`, which pandas stores as JSON."""

    from_file: bool = False
    untyped: bool = False  # a text table or workbook, where text may stand for anything
    decimal: str | None = None  # the mark that the user or the file's cells have shown
    usual_decimal: str | None = "."  # what a lone mark in 1.234 may be taken for without that
    date_format: str | None = None
    missing_values: Sequence[str] = ()
    numeric: Sequence[str] = ()
    labels: Mapping[str, Sequence[tuple[float, str]]] = {}  # Stata's and SPSS's, by column

    def __deepcopy__(self, _memo: Any) -> Self:
        return self  # pandas would copy every label for each column that is taken

    @classmethod
    def of(cls, data: Any) -> Self:
        return cls(*data.attrs.get("latentiv", ()))

    def attach(self, table: Any, options: ReadOptions) -> Any:
        said = options.date_format, options.missing_values, options.numeric
        known = True, self.untyped, options.decimal or self.decimal, self.usual_decimal
        table = table.copy(deep=False)
        table.attrs["latentiv"] = Origin(*known, *said, self.labels)
        return table
