"""What a user who sees only a model's answers must still hear of."""

import warnings
from pathlib import Path

import numpy as np

from latentiv.core.sample import Array
from latentiv.encoders.identity import IdentityEncoder
from latentiv.errors import FailedCheckWarning, UnfamiliarFeaturesWarning
from latentiv.estimator.fitted import Fitted

_FAR = 1.0  # twice as far out as any training row
_BY_CHANCE = 10  # times the share of new rows that lie a little outside when nothing has changed
_HERE = (str(Path(__file__).parents[1]),)  # so that a warning names the line that asked the model


def warn_of_failed_checks(fitted: Fitted) -> None:
    for name, each in fitted.by_outcome.items():
        if each.checks is not None and each.checks.verdict == "fail":
            message = f"{each.checks.headline} The model's summary says why."
            message = f"For {name!r}: {message}" if fitted.others else message
            warnings.warn(message, FailedCheckWarning, skip_file_prefixes=_HERE)


def warn_of_unfamiliar_rows(fitted: Fitted, distance: Array | None) -> None:
    if distance is None:
        return
    is_read = not isinstance(fitted.model.encoder, IdentityEncoder)
    outside = int(np.count_nonzero(distance > (0 if is_read else _FAR)))
    expected = len(distance) / fitted.schema.rows
    if (distance > _FAR).any() or outside > _BY_CHANCE * max(expected, 0.5):
        message = UnfamiliarFeaturesWarning(outside, len(distance))
        warnings.warn(message, skip_file_prefixes=_HERE)
