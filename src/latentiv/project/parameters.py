"""The types of everything in `conf/*/parameters*.yml`. Checking them needs no Kedro."""

from collections.abc import Mapping
from typing import Any

from click import ClickException
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from latentiv.core.validation import explain
from latentiv.errors import InputError
from latentiv.estimator.best_action import Goal
from latentiv.estimator.options import ModelOptions
from latentiv.project.method import Method
from latentiv.project.sources import Source
from latentiv.project.table import UserTable
from latentiv.simulation import Design


class RefusedRun(InputError, ClickException):
    """A run that must not start. `kedro run` prints a click error without a traceback."""

    def __init__(self, message: str) -> None:
        ClickException.__init__(self, message)


class Simulation(Design):
    seed: int = Field(0, ge=0)


class Report(BaseModel):
    """`reference` is that of `LatentIV.contrasts`, and `headline` names the effect that leads."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    reference: str | dict[str, str] | None = None
    headline: str | None = None


class Best(Goal):
    """Unless `search` says, the best action is sought if any other field is set."""

    search: bool | None = None

    @property
    def is_wanted(self) -> bool:
        return self != Best() if self.search is None else self.search


class Storage(BaseModel):
    """Where the catalog's relative paths lead, if not into the project.

    `credentials` are the driver's options, or the name of an entry of `credentials.yml`.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    url: Source | None = None
    credentials: str | dict[str, Any] | None = Field(None, exclude=True, repr=False)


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
    report: Report = Report()
    best: Best = Best()
    method: Method = Method()  # of a study's cell
    storage: Storage = Storage()
    tracking: Tracking = Tracking()
    progress: bool = False
    scheduler: str | None = None


def validate(given: Mapping[str, Any]) -> Parameters:
    try:
        return Parameters.model_validate(given)
    except ValidationError as error:
        raise RefusedRun(explain(error, _names())) from None


def _names() -> list[str]:
    defaults = Parameters()
    blocks = {name: type(block) for name, block in defaults if isinstance(block, BaseModel)}
    inner = [f"{name}.{field}" for name, block in blocks.items() for field in block.model_fields]
    return [*Parameters.model_fields, *inner]
