"""Nested settings as flat names, the form in which `--params` and MLflow spell them."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python


def flatten(tree: Any, prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`, with values that JSON can hold.

    A method's `name` stands where a bare name would, so that runs line up in MLflow either way.
    """
    tree = to_jsonable_python(tree)
    if not isinstance(tree, Mapping):
        return {prefix: tree}
    flat: dict[str, Any] = {}
    for key, branch in tree.items():
        flat |= flatten(
            branch, prefix if prefix and key == "name" else f"{prefix}.{key}".strip(".")
        )
    return flat
