"""Numbers written as text, with either decimal mark."""

import re
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from latentiv.files.options import Origin

_THOUSANDS = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}
# 1,234 and 1.234 are each a small number in some countries and a large one in others.
_AMBIGUOUS = r"^[-+−]?[1-9][0-9]{0,2}[.,][0-9]{3}$"


def _pattern(mark: str) -> str:
    whole = rf"([0-9]+|[1-9][0-9]{{0,2}}({_THOUSANDS[mark]}[0-9]{{3}})+)"
    digits = rf"({whole}([{mark}][0-9]*)?|[{mark}][0-9]+)"
    return rf"^[-+−]?({digits}([eE][-+−]?[0-9]+)?|[iI]nf(inity)?)$"


_NUMBER = {mark: _pattern(mark) for mark in ".,"}
is_number = re.compile("|".join(_NUMBER.values())).match


def decimal_mark(text: pa.Array) -> str | None:
    """The mark that the cells show; None if none of them tells, or if they disagree."""
    text = text.filter(pc.invert(pc.match_substring_regex(text, _AMBIGUOUS)))
    point, comma = (pc.match_substring_regex(text, _NUMBER[mark]) for mark in ".,")
    told = pc.unique(point.filter(pc.xor(point, comma))).to_pylist()
    return None if len(told) != 1 else "." if told[0] else ","


def plain_numbers(text: pa.Array, origin: Origin) -> pa.Array | None:
    """The numbers, if no cell needs the patterns, which are ten times slower."""
    mark = origin.decimal or origin.usual_decimal
    with suppress(pa.ArrowInvalid):
        if mark == ".":
            return text.cast(pa.float64())
        if mark and not pc.any(pc.match_substring(text, ".")).as_py():
            return pc.replace_substring(text, ",", ".").cast(pa.float64())
    return None


def parse_numbers(text: pa.Array, origin: Origin) -> pa.Array:
    """Each cell's number, or null. The column's own cells outrank the rest of its file."""
    shown = decimal_mark(text) or origin.decimal
    mark = shown or origin.usual_decimal or "."
    readable = pc.match_substring_regex(text, _NUMBER[mark])
    if not shown:
        unclear = "[.,]".replace(origin.usual_decimal or " ", "")
        readable = pc.and_not(readable, pc.match_substring_regex(text, unclear))
    text = pc.replace_substring_regex(pc.if_else(readable, text, None), _THOUSANDS[mark], "")
    return pc.replace_substring(pc.replace_substring(text, "−", "-"), ",", ".").cast(pa.float64())


def spells_codes(text: pa.Array) -> bool:
    """Whether numbers would lose what sets these cells apart: 007, 17 digits, 1.1 beside 1.10."""
    padded = pc.ascii_rtrim(text.filter(pc.ends_with(text, "0")), "0")
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        return bool(pc.any(pc.match_substring_regex(text, r"^0\d|\d{16}")).as_py())
    padded = padded.filter(pc.match_substring_regex(padded, r"[.,]\d+$")) if len(padded) else padded
    return len(padded) > 0 and bool(pc.any(pc.is_in(text, pc.unique(padded))).as_py())
