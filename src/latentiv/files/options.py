"""What a user can say about a file that the file does not say itself."""

import codecs
from dataclasses import dataclass

from latentiv.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """Each is worked out from the file when left as None.

    Attributes:
        sheet: The name of the workbook's sheet that holds the table.
        decimal: The decimal mark of numbers written as text, "." or ",".
        encoding: The encoding of a text file, such as "cp1251".
    """

    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is not an encoding; try 'cp1252'.") from None


AUTOMATIC = ReadOptions()
