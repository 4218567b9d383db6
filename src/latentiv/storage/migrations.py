"""How what an earlier release stored becomes today's records. Nothing else knows of old formats.

Each format has one function, which takes a record's name and fields to those of the next format.
The fields' own records are already today's. Constants that a format left in the code are written
out here, so that a stored model keeps its answers when the code's constants change.

The names of catalog entries, nodes and parameters are stored too, in `lineage.json`. None has
changed, and `tests/storage` continues a run from a stored catalog to keep it so.
"""

from collections.abc import Callable
from typing import Any

from latentiv.inference.variance import ErrorFactors
from latentiv.stages.covariance import Covariance
from latentiv.stages.links import IDENTITY, LOGIT
from latentiv.storage.registry import make_record

FORMAT_VERSION = 2

Fields = dict[str, Any]

_NAMES_OF_1 = {
    "allowances": "variance_components",
    "population": "reference_sample",
    "ridge_basis": "random_feature_basis",
    "ridges": "random_features",
}
_FIELDS_OF_1 = {
    "allowances": {"bend": "curvature"},
    "causal_model": {"population": "reference", "allowances": "components"},
    "member": {"bend": "residual"},
    "schema": {"masks_gaps": "masks_missing"},
}
_CONSTANTS_OF_1: dict[str, Fields] = {
    "allowances": {
        "factors": ErrorFactors(
            typical=0.9, shape=0.55, curve_beyond=0.5, trend_beyond=0.03, disagreement=1.5
        )
    },
    "factors": {"outlier_sd": 4.5},
    "straightener": {"edge": 3.0},
    "stretch": {"onset": 4.0, "trust": 0.3},
}


def _from_1(name: str, fields: Fields) -> tuple[str, Fields]:
    renamed = _FIELDS_OF_1.get(name, {})
    fields = {renamed.get(field, field): value for field, value in fields.items()}
    if name == "first_stage":
        fields["controls"] = len(fields["coef"]) - fields["instruments"] - 1
    if name == "outcome_model":
        fields["link"] = LOGIT if fields.pop("logistic") else IDENTITY
        if fields["covariance"] is not None:
            fields["covariance"] = Covariance(fields["covariance"])
    return _NAMES_OF_1.get(name, name), fields | _CONSTANTS_OF_1.get(name, {})


_STEPS: dict[int, Callable[[str, Fields], tuple[str, Fields]]] = {1: _from_1}


def upgrade_record(version: int, name: str, fields: Fields) -> Any:
    for step in range(version, FORMAT_VERSION):
        name, fields = _STEPS[step](name, fields)
    return make_record(name, fields)
