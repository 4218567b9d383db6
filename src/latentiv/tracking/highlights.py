"""What MLflow's pages show first, among the many numbers that a run logs."""

import json
import re

# MLflow charts the metrics with a slash in sections of their own, above the rest.
KEY_METRICS = {
    **{name: f"accuracy/{name}" for name in ("latent_r2", "effect_error", "do_error")},
    **{f"answer.{name}": f"answer/{name}" for name in ("estimate", "lower", "upper")},
}

# The saved view's columns, in pixels that leave their names whole.
_COLUMNS = {
    "attributes.`Run Name`": 340,
    "tags.`verdict`": 80,
    **{f"metrics.`{key}`": 160 for key in KEY_METRICS.values()},
    "tags.`answer.term`": 120,
}
_MARKUP = re.compile(r"[\\`*_\[\]<>&#|~@:\n]")


def saved_view(created_at: int) -> dict[str, str]:
    """The experiment's tag that lists "Key results" under Views, above the table of runs."""
    order = list(_COLUMNS)
    state = json.dumps({"selectedColumns": order, "columnOrder": order, "columnWidths": _COLUMNS})
    view = {"name": "Key results", "createdAt": created_at, "state": state}
    return {"mlflow.sharedViewState.key": json.dumps(view)}


def as_markdown(text: str) -> str:
    """For a run's description, where a column's name must not become a link or an image."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", text)
