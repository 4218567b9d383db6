"""A request to the MLflow model, read as `latentiv predict` reads a file and its options."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from latentiv.errors import InputError, MissingColumnError
from latentiv.estimator.latent_iv import LatentIV
from latentiv.files import take_columns

PARAMETERS = {"do": ("boolean", False), "level": ("double", 0.95), "given": ("string", "")}
IMAGE = "image"


def spellings(name: str) -> tuple[str, ...]:
    """MLflow drops a parameter that the signature lacks, before the model can object."""
    return name, name.title(), name.upper()


def answer(model: LatentIV, data: Any, params: Mapping[str, Any]) -> pd.DataFrame:
    table, schema = _as_table(data), model.schema_
    do, level, given = (_parameter(name, params) for name in PARAMETERS)
    if given not in ("", "controls"):
        raise InputError(f'The parameter given is "controls" or left out, not {given!r}.')
    has_controls = given or any(_has(table, name) for name in schema.controls.names)
    controls = take_columns(table, schema.controls.names) if has_controls else None
    if do:
        actions = take_columns(table, schema.instruments.names)
        return model.estimate_do(actions, controls=controls, level=level).drop(columns="distance")
    if schema.features.names:
        features = take_columns(table, schema.features.names)
    else:  # pixels, never paths: a request must not make the server open its files
        features = np.array(take_columns(table, [IMAGE])[IMAGE].tolist(), dtype=np.float32)
    return model.estimate(features, controls=controls, level=level, given=given or None)


def _as_table(data: Any) -> pd.DataFrame:
    """MLflow passes `inputs` and `instances` on as a list of rows, one row, or columns."""
    if isinstance(data, Mapping):
        data = {name: list(np.atleast_1d(values)) for name, values in data.items()}
    return pd.DataFrame(data).rename(columns=str)


def _parameter(name: str, params: Mapping[str, Any]) -> Any:
    _, default = PARAMETERS[name]
    values = {params[spelling] for spelling in spellings(name)} - {default}
    if len(values) > 1:
        raise InputError(f"The parameter {name} is given twice, with different values.")
    return values.pop() if values else default


def _has(table: pd.DataFrame, name: str) -> bool:
    try:
        take_columns(table, [name])
    except MissingColumnError:
        return False
    return True
