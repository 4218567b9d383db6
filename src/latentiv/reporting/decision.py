"""What to do: the caller's best action, or the best in both directions where that is cheap."""

import math
from typing import TYPE_CHECKING, Any

import pandas as pd

from latentiv.estimator.best_action import BestAction, find_best_action

if TYPE_CHECKING:
    from latentiv.estimator.latent_iv import LatentIV

_MOST_SETTINGS = 20_000  # which are all tried in a blink, whereas a search takes seconds


def recommendations(fitted: LatentIV, best: BestAction | None) -> dict[str, BestAction]:
    """By direction: "highest" and "lowest", or "given" for the caller's own goal."""
    if best is not None:
        return {"given": best}
    columns = fitted.schema_.instruments.columns
    counts = [len(c.levels) if c.levels else 2 if c.binary else math.inf for c in columns]
    if math.prod(map(float, counts)) > _MOST_SETTINGS:
        return {}
    return {
        direction: find_best_action(fitted._parts, None, direction == "highest", 0.95, None)
        for direction in ("highest", "lowest")
    }


def setting_of(fitted: LatentIV, best: BestAction) -> dict[str, Any]:
    """Each instrument's value, with exclusive indicators as the one level that is on."""
    instruments, action = fitted.schema_.instruments, best.action
    action = action if isinstance(action, pd.Series) else pd.Series(action, instruments.given)

    def value(column: Any) -> Any:
        if not column.indicators:
            return action[column.name]
        return next((name for name in column.indicators if action[name] == 1), column.levels[0])

    return {column.name: value(column) for column in instruments.columns}
