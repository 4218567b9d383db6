"""The settings of a fit, checked in one place for the library, pipelines and command line."""

import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import is_dataclass
from inspect import signature
from numbers import Integral
from pkgutil import resolve_name
from textwrap import shorten
from typing import Any, Literal, get_args

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    FieldSerializationInfo,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
)

from latentiv.core.sample import Context, Effort
from latentiv.core.validation import explain
from latentiv.errors import InputError, nearest
from latentiv.estimator import methods
from latentiv.inputs import Missing, Schema
from latentiv.stages.auto import AutoStage

FirstStageKind = Literal["auto", "linear"]
_CHOICES = {"effort": Effort, "missing": Missing, "first_stage": FirstStageKind}
DEVICES = ("auto", "cpu", "cuda", "mps")
METHOD_TABLES = {"encoder": methods.ENCODERS, "second_stage": methods.SECOND_STAGES}


class ModelOptions(BaseModel):
    """The settings of `LatentIV`.

    A method is a name, an object with a `fit` method, or a name with that method's own settings,
    such as `{"name": "infonce", "epochs": 20}`, which becomes that object.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    latent_dim: int | Literal["auto"] = "auto"
    encoder: Any = "auto"
    second_stage: Any = "auto"
    effort: Effort = "standard"
    missing: Missing = "raise"
    device: str = "auto"
    random_state: int = 0
    first_stage: FirstStageKind = "auto"
    modifiers: Literal["auto"] | tuple[str, ...] = "auto"

    @classmethod
    def parse(cls, **settings: Any) -> ModelOptions:
        """Like the constructor, but a mistake is an `InputError` of a sentence or two."""
        for name in settings:
            require_choice(name, list(cls.model_fields), "setting")
        try:
            return cls(**settings)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    def context(self, progress: bool = False, schema: Schema | None = None) -> Context:
        latent_dim = None if self.latent_dim == "auto" else self.latent_dim
        bars = progress and sys.stderr is not None and sys.stderr.isatty()  # never into a log file
        is_default = self.second_stage == "auto" or isinstance(self.second_stage, AutoStage)
        modifiers = None if self.modifiers == "auto" else self.modifiers
        if modifiers and not is_default:
            raise InputError('Only second_stage="auto" lets the effect vary: leave modifiers out.')
        if modifiers and schema:
            modifiers = schema.controls.find(modifiers, "modifier")
        return Context(
            latent_dim,
            self.effort,
            self.device,
            self.random_state,
            bars,
            chooses_terms=is_default and self.first_stage == "auto",
            modifiers=modifiers,
            variables=schema.variables if schema else (),
        )

    def plain(self) -> dict[str, Any]:
        """The settings as JSON values. A user's own method is known by its class's name alone."""
        return self.model_dump()

    @field_serializer("encoder", "second_stage")
    def _by_name(self, choice: Any, info: FieldSerializationInfo) -> Any:
        return _describe(choice, info.field_name)

    @field_validator("latent_dim", "random_state", mode="before")
    @classmethod
    def _whole_number(cls, value: Any, info: ValidationInfo) -> Any:
        is_seed = info.field_name == "random_state"
        if not is_seed and isinstance(value, str) and value == "auto":
            return value
        number = int(value) if isinstance(value, str) and value.isdecimal() else value
        if (
            isinstance(number, bool)
            or not isinstance(number, Integral)
            or int(number) < 1 - is_seed
        ):
            wanted = "a whole number from 0" if is_seed else 'a whole number from 1, or "auto"'
            raise InputError(f"{info.field_name} must be {wanted}; got {value!r}.")
        return int(number)

    @field_validator("effort", "missing", "first_stage", "device", mode="before")
    @classmethod
    def _one_of(cls, value: Any, info: ValidationInfo) -> Any:
        setting = str(info.field_name)
        if setting != "device":
            require_choice(value, get_args(_CHOICES[setting]), setting)
        elif not re.fullmatch(r"cuda:\d+", str(value)):
            require_choice(str(value), DEVICES, setting)
        return str(value)

    @field_validator("modifiers", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        if isinstance(value, str):
            return value if value == "auto" else (value,)
        if not np.iterable(value):
            raise InputError(f'modifiers must be "auto" or a list of controls; got {value!r}.')
        return tuple(map(str, value))

    @field_validator("encoder", "second_stage")
    @classmethod
    def _method(cls, choice: Any, info: ValidationInfo) -> Any:
        setting = str(info.field_name)
        if isinstance(choice, str):  # checked without importing the method, which may need torch
            require_choice(choice, list(METHOD_TABLES[setting]), setting)
        elif isinstance(choice, Mapping):
            return _build(dict(choice), setting)
        elif isinstance(choice, type) or not hasattr(choice, "fit"):
            raise InputError(f"{setting} must be a name or an object with `fit`; got {choice!r}.")
        return choice


def require_choice(value: Any, known: Collection[str], what: str) -> None:
    if not isinstance(value, str) or value not in known:
        choices = shorten(", ".join(known), 300, placeholder=" and more")
        raise InputError(f"Unknown {what} {value!r}.{nearest(value, known)} Choose from {choices}.")


def _build(settings: dict[str, Any], setting: str) -> Any:
    name = settings.pop("name", None)
    require_choice(name, list(METHOD_TABLES[setting]), f"{setting} name")
    method = resolve_name(METHOD_TABLES[setting][name])
    for key in settings:
        require_choice(key, ["name", *signature(method).parameters], f"setting of {name}:")
    return method(**settings)


def _describe(choice: Any, setting: str) -> Any:
    if isinstance(choice, str | Mapping):
        return choice
    path = f"{type(choice).__module__}:{type(choice).__qualname__}"
    names = [name for name, target in METHOD_TABLES[setting].items() if target == path]
    if not names:
        return path
    if isinstance(choice, BaseModel):
        return {"name": names[-1], **choice.model_dump(mode="json")}
    return {"name": names[-1], **(vars(choice) if is_dataclass(choice) else {})}
