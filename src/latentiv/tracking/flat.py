"""Nested settings as flat names, the form in which `--params` and MLflow spell them."""

import re
import zlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

_REFUSED_IN_KEYS = re.compile(r"[^\w. -]")
_IN_WORDS = str.maketrans({"<": "lt ", ">": "gt ", "≤": "le ", "≥": "ge "})


def flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`, with values that JSON can hold.

    A method's `name` stands where a bare name would, so that runs line up in MLflow either way.
    """
    tree = to_jsonable_python(tree)
    if not isinstance(tree, Mapping):
        return {prefix: tree}
    flat: dict[str, Any] = {}
    for key, branch in tree.items():
        inner = prefix if key == "name" else f"{prefix}.{key}"
        flat |= flatten(branch, inner if prefix else key)
    return flat


def distinct_keys(names: Collection[str], longest: int) -> list[str]:
    """Names, which hold users' columns and levels, in the few characters that MLflow allows.

    Those that would then be the same, such as of the levels "A+" and "A*", get a checksum before
    their last part. Some databases ignore letter case.
    """
    plain = [_REFUSED_IN_KEYS.sub("_", name.translate(_IN_WORDS)) for name in names]
    uses = Counter(key.casefold() for key in plain)
    keys = []
    for name, key in zip(names, plain, strict=True):
        if uses[key.casefold()] > 1 or len(key) > longest:
            stem, dot, last = key.rpartition(".")
            end = f" {zlib.crc32(name.removesuffix(dot + last).encode()):08x}{dot}{last[:50]}"
            key = stem[: longest - len(end)] + end
        keys.append(key)
    return keys
