"""The errors that latentiv raises for a user to act on."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The data or settings cannot be used as given."""


class MissingColumnError(InputError):
    """A table lacks a column that is needed."""


class NotIdentifiedError(ValueError):
    """The instruments do not pin down the effect that was asked for."""


class DivergenceError(RuntimeError):
    """A fit did not converge, or produced numbers that are not finite."""


class FailedCheckWarning(UserWarning):
    """An answer comes from a model that failed a check of its assumptions."""


class UnfamiliarFeaturesWarning(UserWarning):
    """Some of the rows that were asked about lie outside the training features."""

    def __init__(self, outside: int, rows: int) -> None:
        super().__init__(outside, rows)
        self.outside, self.rows = outside, rows

    def __str__(self) -> str:
        return (
            f"{self.outside:,} of {self.rows:,} rows have features unlike any in training. Look "
            "for another device, other units, dead sensors or outliers; `feature_distance` shows "
            "which rows. Their intervals allow for it."
        )


def nearest(name: object, known: Iterable[object]) -> str:
    """A sentence, led by a space, that suggests the closest known name; empty if none is close."""
    by_lower_case = {str(other).lower(): other for other in known}
    matches = get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0.5)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""
