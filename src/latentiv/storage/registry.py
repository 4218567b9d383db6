"""Finds the class behind a stored name, so that files say nothing of the package's layout."""

from importlib import import_module
from typing import Any

from latentiv.records import build, is_declared

# Between them these import every record of the package. A file can cause no other import.
_MODULES = (
    "latentiv.estimator.fitted",
    "latentiv.diagnostics.verdicts",
    "latentiv.estimator.steps",
    "latentiv.storage.retired",
    "latentiv.encoders.linear",
    "latentiv.encoders.neural",
    "latentiv.stages.neural",
    "latentiv.simulation",
    "latentiv.files.h5ad",
    "latentiv.encoders.preprocessing.images",  # last, since it alone needs torch
)


def make_record(name: str, values: dict[str, Any]) -> Any:
    for module in _MODULES:
        if is_declared(name):
            break
        import_module(module)
    return build(name, values)
