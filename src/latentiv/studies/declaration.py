"""A study as its YAML file declares it, and the cells that it is made of."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, model_validator

from latentiv.core.validation import explain
from latentiv.errors import InputError
from latentiv.estimator.options import require_choice
from latentiv.evaluation.measures import Measure
from latentiv.project.method import Method
from latentiv.project.parameters import Simulation
from latentiv.studies.catalogue import find_study


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Sweep(_Section):
    """A parameter of the world that runs along the figures' horizontal axis."""

    parameter: str
    values: tuple[float, ...] = Field(min_length=1)


class Chart(_Section):
    """A figure: one box per method, one line per method, or estimated against true latents."""

    kind: Literal["boxes", "lines", "latents"]
    title: str = ""
    measures: tuple[Measure, ...] = ()
    methods: tuple[str, ...] = Field((), description="All of them unless given")
    x_label: str = ""
    log: bool = False

    @model_validator(mode="after")
    def _check_measures(self) -> Self:
        if (self.kind == "latents") == bool(self.measures):
            raise InputError("A figure of boxes or lines needs measures; one of latents has none.")
        return self


class Quick(_Section):
    """What `--quick` changes. It also gives every method the effort "quick"."""

    repetitions: PositiveInt = 3
    rows: PositiveInt = 2_000
    epoch_share: float = 0.2


@dataclass(frozen=True)
class Cell:
    """One method on one draw of one world."""

    panel: str
    swept: float | None
    label: str
    simulation: Simulation
    method: Method

    @property
    def name(self) -> str:
        swept = "" if self.swept is None else f"at {self.swept:g}"
        return ", ".join(filter(None, [self.label, self.panel, swept, f"seed {self.seed}"]))

    @property
    def seed(self) -> int:
        return self.simulation.seed

    @cached_property
    def settings(self) -> dict[str, Any]:
        """All that the result depends on. Labels are no part of it, so studies share cells."""
        return {
            "simulation": self.simulation.model_dump(mode="json"),
            "method": self.method.describe(),
            "version": version("latentiv"),
        }

    @cached_property
    def key(self) -> str:
        text = json.dumps(self.settings, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:20]


class Study(_Section):
    """Each of the `methods` on each panel's world, at each swept value, once for each seed."""

    name: str
    repetitions: PositiveInt
    world: dict[str, Any] = {}
    panels: dict[str, dict[str, Any]] = Field({"": {}}, min_length=1)
    sweep: Sweep | None = None
    methods: dict[str, Method] = Field(min_length=1)
    table: tuple[Measure, ...] = ("latent_r2",)
    figures: dict[str, Chart] = {}
    quick: Quick = Quick()

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name, chart in self.figures.items():
            if Path(name).name != name:
                raise InputError(f"A figure's name is a file's name, and {name!r} cannot be one.")
            for label in chart.methods:
                require_choice(label, self.methods, "method")
        swept = {self.sweep.parameter: None} if self.sweep else {}
        for parameters in (self.world, swept, *self.panels.values()):
            for name in parameters:
                require_choice(name, [*Simulation.model_fields.keys() - {"seed"}], "parameter")
        self._worlds()
        return self

    def roughly(self) -> Study:
        """The same study with fewer rows, epochs and repetitions."""
        changes = {"effort": "quick", "epoch_share": self.quick.epoch_share}
        return self.model_copy(
            update={
                "name": f"{self.name}-quick",
                "repetitions": self.quick.repetitions,
                "world": self.world | {"rows": self.quick.rows},
                "methods": {
                    label: m.model_copy(update=changes) for label, m in self.methods.items()
                },
            }
        )

    def cells(self) -> list[Cell]:
        """Seed by seed, so that a study which is cut short still has whole repetitions."""
        grid = product(range(self.repetitions), self._worlds(), self.methods.items())
        return [
            Cell(panel, swept, label, world.model_copy(update={"seed": seed}), method)
            for seed, (panel, swept, world), (label, method) in grid
        ]

    def _worlds(self) -> list[tuple[str, float | None, Simulation]]:
        steps: dict[float | None, dict[str, float]] = {None: {}}
        if self.sweep:
            steps = {value: {self.sweep.parameter: value} for value in self.sweep.values}
        return [
            (panel, value, Simulation(**self.world | changes | step))
            for (panel, changes), (value, step) in product(self.panels.items(), steps.items())
        ]


def load_study(name_or_path: str | Path) -> Study:
    path = find_study(name_or_path)
    try:
        declared = yaml.safe_load(path.read_bytes())
        if not isinstance(declared, dict):
            raise InputError(f"{path} does not declare a study: it holds no settings.")
        return Study.model_validate(declared | {"name": path.stem})
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    except ValidationError as error:
        known = [key for kind in (Study, Method, Chart, Sweep, Quick) for key in kind.model_fields]
        raise InputError(f"{path}: {explain(error, known)}") from None
