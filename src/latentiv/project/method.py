"""One line of a study's figure: an encoder and a second stage, and what they are shown."""

import hashlib
import inspect
from dataclasses import is_dataclass
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from latentiv.core.sample import Effort
from latentiv.encoders.mmr import MMR
from latentiv.errors import InputError
from latentiv.estimator.options import ModelOptions
from latentiv.nn.settings import Training

Choice = str | dict[str, Any]
Stage = Literal["encoder", "second_stage"]


class Method(BaseModel):
    """A stage is a name, or a `name` with settings; `module:Class` names one of the user's own.

    Without a second stage only the latents are scored. `features` other than the observed ones
    make the papers' oracles and their regression of Y on A, with the identity encoder.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    encoder: Choice = "auto"
    second_stage: Choice | None = "auto"
    effort: Effort = "standard"
    features: Literal["observed", "true_latents", "instruments"] = "observed"
    oracle_start: bool = Field(False, description="Start MMR from the true latents")
    epoch_share: float = Field(1.0, gt=0, description="Multiplies the papers' methods' epochs")

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        self.build("second_stage")
        if not isinstance(self.build("encoder"), MMR) and self.oracle_start:
            raise InputError("oracle_start needs the encoder mmr.")
        return self

    def build(self, stage: Stage) -> Any:
        """The object that fits `stage`, or None."""
        choice = getattr(self, stage)
        if choice is None:
            return None
        settings = {"name": choice} if isinstance(choice, str) else choice
        if ":" in str(settings.get("name")):
            settings = _users_own(**settings)
        method = getattr(ModelOptions.parse(**{stage: settings}), stage)
        if isinstance(method, Training):
            epochs = max(1, round(method.epochs * self.epoch_share))
            return method.model_copy(update={"epochs": epochs})
        return method

    def describe(self) -> dict[str, Any]:
        """Every setting with its defaults spelt out, so that a change to any of them shows."""
        return self.model_dump(exclude={"epoch_share"}) | {
            "encoder": self._describe("encoder"),
            "second_stage": self._describe("second_stage"),
        }

    def _describe(self, stage: Stage) -> dict[str, Any] | None:
        choice, method = getattr(self, stage), self.build(stage)
        if method is None:
            return None
        settings = {"name": choice} if isinstance(choice, str) else choice
        if ":" in settings["name"]:
            # A method under development changes more often than its settings do.
            kind: type = type(method)
            return settings | {"source": _source_hash(kind)}
        if isinstance(method, BaseModel):
            return settings | method.model_dump(mode="json")
        return settings | (vars(method) if is_dataclass(method) else {})


@cache
def _source_hash(cls: type) -> str:
    """Cached, since a process keeps running the code that it imported, whatever the file says."""
    return hashlib.sha256(Path(inspect.getfile(cls)).read_bytes()).hexdigest()[:12]


def _users_own(name: str, **settings: Any) -> Any:
    try:
        return resolve_name(name)(**settings)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot import {name}: {error}. Install its package, or add its folder to PYTHONPATH."
        ) from error
    except TypeError as error:
        raise InputError(f"Cannot make {name} from its settings: {error}") from error
