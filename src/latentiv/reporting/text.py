"""Numbers and settings as a reader sees them."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress


def number(value: float) -> str:
    """Three significant digits, or the whole number; an exponent only at the extremes."""
    if math.isnan(value):
        return "n/a"
    whole = abs(value) < 1e9 and (abs(value) >= 100 or value == round(value))
    text = f"{value:z,.0f}" if whole else f"{value:#.3g}".rstrip(".")
    return text.replace("inf", "∞").replace("-", "\u2212")


def beside(value: float, width: float) -> str:
    """With the decimals that give its interval's `width` two digits."""
    if not (math.isfinite(value) and 1e-4 < width < 1e9):
        return number(value)
    return f"{value:z,.{max(1 - math.floor(math.log10(width)), 0)}f}".replace("-", "\u2212")


def probability(value: float) -> str:
    return "<\u00a00.001" if value < 0.001 else "n/a" if math.isnan(value) else f"{value:.3f}"


def share(value: float) -> str:
    """Of a size, whatever its sign."""
    return "n/a" if math.isnan(value) else "over 1,000%" if abs(value) > 10 else f"{abs(value):.0%}"


def in_words(value: object) -> str:
    """A setting without braces or quotes, also if it comes as the text of a JSON object."""
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, Mapping):
        rest = {key: own for key, own in value.items() if key != "name"}
        each = "; ".join(f"{key}: {in_words(own)}" for key, own in rest.items())
        if "name" not in value:
            return each or "none"
        return f"{value['name']} ({each})" if each else str(value["name"])
    if isinstance(value, list | tuple):
        return ", ".join(map(in_words, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "none" if value is None else str(value)
