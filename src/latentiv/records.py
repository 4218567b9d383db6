"""Fitted objects as trees of plain values and arrays, so that they are stored without pickle."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from importlib import import_module
from typing import Any, TypeVar, dataclass_transform

import numpy as np

from latentiv.errors import InputError

T = TypeVar("T")

_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def record(name: str) -> Callable[[type[T]], type[T]]:
    """Make a class a frozen dataclass that is stored under `name`.

    The name and the field names are the file format: renaming either needs a migration, while a
    new field with a default does not. Fields hold arrays, plain values, other records, and lists,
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

    def walk(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[path] = np.asarray(node, order="C")
            return {"array": path}
        if isinstance(node, np.generic):
            return node.item()
        if node is None or isinstance(node, str | int | float):
            return node
        if type(node) in _NAMES:
            items = {f.name: walk(getattr(node, f.name), f"{path}.{f.name}") for f in fields(node)}
            return {"record": _NAMES[type(node)], "module": type(node).__module__, "fields": items}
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


def rebuild(tree: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `flatten`."""
    if isinstance(tree, list):
        return [rebuild(part, arrays) for part in tree]
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        return arrays[tree["array"]]
    if "tuple" in tree:
        return tuple(rebuild(tree["tuple"], arrays))
    if "dict" in tree:
        return {key: rebuild(part, arrays) for key, part in tree["dict"].items()}
    values = {key: rebuild(part, arrays) for key, part in tree["fields"].items()}
    return _class_of(tree["record"], tree["module"])(**values)


def _class_of(name: str, module: str) -> type:
    # A file may only cause imports of latentiv's own modules, never run anyone else's code.
    if name not in _CLASSES and module.startswith("latentiv.") and "__" not in module:
        import_module(module)
    if name not in _CLASSES:
        raise InputError(f"The file holds a {name!r}, which is unknown. Import {module} first.")
    return _CLASSES[name]
