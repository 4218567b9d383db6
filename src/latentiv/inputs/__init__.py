"""From what a user passes to the checked arrays that the stages take."""

from latentiv.inputs.schema import Schema
from latentiv.inputs.training import InputWarning, Missing, Prepared, prepare

__all__ = ["InputWarning", "Missing", "Prepared", "Schema", "prepare"]
