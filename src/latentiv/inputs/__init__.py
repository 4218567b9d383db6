"""From what a user passes to the checked arrays that the stages take."""

from latentiv.inputs.schema import Schema
from latentiv.inputs.training import InputWarning, Prepared, check_settings, prepare

__all__ = ["InputWarning", "Prepared", "Schema", "check_settings", "prepare"]
