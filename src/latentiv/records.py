"""Fitted objects as trees of plain values and arrays, so that they are stored without pickle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, dataclass_transform

import numpy as np

from latentiv.errors import InputError

Maker = Callable[[str, dict[str, Any]], Any]

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def record[T](name: str) -> Callable[[type[T]], type[T]]:
    """Make a class a frozen dataclass that is stored under `name`.

    The name and the field names are the file format: renaming either needs a step in
    `storage.migrations`, while a new field with a default does not.
    Fields hold arrays, plain values, other records, and lists,
    tuples or text-keyed dicts of those.
    """

    def register(cls: type[T]) -> type[T]:
        frozen = dataclass(frozen=True, eq=False)(cls)
        _CLASSES[name], _NAMES[frozen] = frozen, name
        return frozen

    return register


def flatten(value: object) -> tuple[Any, dict[str, np.ndarray]]:
    """Split a record into a tree for JSON and the arrays that the tree names."""
    arrays: dict[str, np.ndarray] = {}
    paths: dict[int, str] = {}  # so that an array that several records share is stored once

    def walk(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray):
            if paths.setdefault(id(node), path) == path:
                arrays[path] = np.asarray(node, order="C")
            return {"array": paths[id(node)]}
        if isinstance(node, np.generic):
            return node.item()
        if node is None or isinstance(node, str | int | float):
            return node
        if type(node) in _NAMES:
            items = {f.name: walk(getattr(node, f.name), f"{path}.{f.name}") for f in fields(node)}
            return {"record": _NAMES[type(node)], "fields": items}
        if isinstance(node, list | tuple):
            parts = [walk(part, f"{path}.{index}") for index, part in enumerate(node)]
            return {"tuple": parts} if isinstance(node, tuple) else parts
        if isinstance(node, Mapping):
            keys = enumerate(node)
            return {"dict": {key: walk(node[key], f"{path}.{index}") for index, key in keys}}
        raise InputError(
            f"A {type(node).__name__} cannot be stored. Declare its class with "
            "@latentiv.records.record, with arrays and plain values as fields."
        )

    return walk(value, "root"), arrays


def rebuild(tree: Any, arrays: Mapping[str, np.ndarray], make: Maker | None = None) -> Any:
    """The inverse of `flatten`. `make` builds each record, innermost first, in place of `build`."""

    def walk(node: Any) -> Any:
        if isinstance(node, list):
            return [walk(part) for part in node]
        if not isinstance(node, dict):
            return node
        if "array" in node:
            return arrays[node["array"]]
        if "tuple" in node:
            return tuple(walk(node["tuple"]))
        if "dict" in node:
            return {key: walk(part) for key, part in node["dict"].items()}
        return (make or build)(node["record"], walk({"dict": node["fields"]}))

    return walk(tree)


def is_declared(name: str) -> bool:
    return name in _CLASSES


def build(name: str, values: dict[str, Any]) -> Any:
    """The record that is stored under `name`, with these fields."""
    if not is_declared(name):
        raise InputError(
            f"The file holds a {name!r}, which is unknown. If it is part of a method of your own, "
            "import the module that declares it first."
        )
    return _CLASSES[name](**values)
