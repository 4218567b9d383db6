"""The types of everything in `conf/*/parameters*.yml`. Checking them needs no Kedro."""

from collections.abc import Mapping
from typing import Any

from click import ClickException
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from latentiv.errors import InputError, nearest
from latentiv.options import ModelOptions
from latentiv.project.table import UserTable
from latentiv.simulation import Design
from latentiv.studies.method import Method


class RefusedRun(InputError, ClickException):
    """A run that must not start. `kedro run` prints a click error without a traceback."""

    def __init__(self, message: str) -> None:
        ClickException.__init__(self, message)


class Simulation(Design):
    seed: int = Field(0, ge=0)


class Tracking(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    enabled: bool = True
    uri: str | None = None
    experiment: str = "latentiv"
    run_name: str | None = None


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    simulation: Simulation = Simulation()
    table: UserTable = UserTable()
    model: ModelOptions = ModelOptions()
    method: Method = Method()  # of a study's cell
    tracking: Tracking = Tracking()
    progress: bool = False


def validate(given: Mapping[str, Any]) -> Parameters:
    try:
        return Parameters.model_validate(given)
    except ValidationError as error:
        raise RefusedRun(" ".join(map(_sentence, error.errors()))) from None


def _sentence(problem: Mapping[str, Any]) -> str:
    name = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"Unknown parameter {name!r}.{nearest(name, _names(Parameters()))}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    return f"{name}: {problem['msg']}; got {problem['input']!r}."


def _names(parameters: Parameters) -> list[str]:
    blocks = parameters.model_dump()
    inner = (
        f"{b}.{name}" for b, names in blocks.items() if isinstance(names, dict) for name in names
    )
    return [*blocks, *inner]
