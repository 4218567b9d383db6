"""Causal effects of hidden treatments, learned from features and instruments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentiv.errors import (
    DivergenceError,
    FailedCheckWarning,
    InputError,
    NotIdentifiedError,
    UnfamiliarFeaturesWarning,
)

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV
    from latentiv.inputs import InputWarning

__version__ = "0.2.0"
__all__ = [
    "DivergenceError",
    "FailedCheckWarning",
    "InputError",
    "InputWarning",
    "LatentIV",
    "NotIdentifiedError",
    "UnfamiliarFeaturesWarning",
]

# Imported on first use, so that the command line starts without pandas or scikit-learn.
_LAZY = {"LatentIV": "latentiv.estimator.latent_iv", "InputWarning": "latentiv.inputs"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'latentiv' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
