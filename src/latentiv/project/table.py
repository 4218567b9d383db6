"""A user's table: where it is, what each column is for, and reading it into those roles."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from latentiv import files
from latentiv.core.locations import Place
from latentiv.core.matrix import Matrix
from latentiv.errors import InputError
from latentiv.files.columns import name_key
from latentiv.files.reading import is_parquet
from latentiv.inputs import frames, roles
from latentiv.project.sources import Sources

Columns = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str | int | float) else v)
]
# These describe a file's layout, so a feature file does not inherit them.
_LAYOUT = {"sheet", "separator", "header_row", "data_rows"}


class Reading(BaseModel):
    """The fields of `files.ReadOptions`, as parameters."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header_row: int | None = Field(None, ge=0)
    data_rows: str | None = None
    date_format: str | None = None
    missing_values: Columns = ()
    numeric: Columns = ()


class UserTable(Reading, Sources):
    """Columns are names or patterns such as `x*`."""

    instruments: Columns = ()
    features: Columns = ()
    outcome: str | tuple[str, ...] | None = None
    controls: Columns = ()
    categorical: Columns = ()
    clusters: str | tuple[str, ...] | None = None
    weights: str | None = None
    id: str | None = None
    layer: str | None = None
    feature_options: Reading | None = None

    @field_validator("outcome", "clusters")
    @classmethod
    def _one_as_text(cls, names: Any) -> Any:
        """So that `plot` and `[plot]` are one setting in a version's lineage."""
        return names[0] if isinstance(names, tuple) and len(names) == 1 else names or None

    def place(self) -> Place:
        assert self.path is not None
        return self.locate(self.path)

    def options(self) -> files.ReadOptions:
        return files.ReadOptions(**self.model_dump(include=set(Reading.model_fields)))

    def read(self, without: Collection[str] = ()) -> pd.DataFrame:
        return files.read_cells(self.place(), self.options(), without=without)

    def open_features(self, wanted: Sequence[str]) -> Matrix | None:
        """The table's own features, if they stay in the file."""
        is_annotated = self.place().suffix.lower() == ".h5ad"
        if self.feature_file or (self.missing_values and not is_annotated):
            return None
        return files.open_features(self.place(), wanted, self.layer)

    def read_features(self, table: pd.DataFrame, wanted: Sequence[str]) -> Any:
        shared = self.model_dump(include=set(Reading.model_fields) - _LAYOUT)
        own = (self.feature_options or Reading()).model_dump(exclude_defaults=True)
        return files.read_features(
            table,
            wanted,
            folder=self.place().parent,
            feature_file=self.locate(self.feature_file) if self.feature_file else None,
            id_column=self.id,
            options=files.ReadOptions(**shared | own),
        )

    def describe(self) -> dict[str, str]:
        """What was set, for a report that is sent to others: files by name, without folders."""
        given = self.model_dump(exclude_defaults=True)
        return {
            "file" if name == "path" else name.replace("_", " "): _shown(name, value)
            for name, value in given.items()
        }


def _shown(name: str, value: Any) -> str:
    if name in ("path", "feature_file"):
        return Path(value).name
    if isinstance(value, dict):
        return "; ".join(f"{key}: {_shown(key, item)}" for key, item in value.items())
    return ", ".join(value) if isinstance(value, tuple) else str(value)


class Roles(NamedTuple):
    """A table as read: the arguments of `LatentIV.fit`, and the column of images if it has one."""

    inputs: dict[str, Any]
    image_column: str | None
    description: dict[str, str]


def read_roles(source: UserTable) -> Roles:
    if source.path is None or not source.instruments or source.outcome is None:
        raise InputError(
            "Name the table and its columns: table.path, table.instruments, table.features and "
            "table.outcome in conf/local/parameters.yml."
        )
    stored = source.open_features(source.features)
    table = source.read(without=stored.names or () if stored else ())
    if source.feature_file is None:  # or they may be that file's columns
        files.select_columns(table, source.numeric, "`numeric` option")
    categorical = files.select_columns(table, source.categorical, "categories")

    is_table = stored is not None and is_parquet(source.place())
    every = [*table, *(stored.names or () if stored and is_table else ())]

    def take(wanted: Sequence[str] | None, role: str, title: str = "", most: int = 0) -> Any:
        if not wanted:
            return None
        patterns = [wanted] if isinstance(wanted, str) else wanted
        names = files.select_columns(pd.DataFrame(columns=every), patterns, title or role)
        if shared := [name for name in names if name not in table]:
            raise InputError(
                f"Column {shared[0]!r} is in both X and {role}, and a column can have one role "
                "only. Take it out of one of them, or narrow the pattern that matches it."
            )
        if 0 < most < len(names):
            raise InputError(
                f"The {title or role} must be one column{' or two' * (most == 2)}, "
                f"but {wanted!r} matches {frames.quoted(names)}."
            )
        chosen = table[names].copy(deep=False)
        for name in set(names) & set(categorical if role in ("instruments", "controls") else ()):
            chosen[name] = files.as_labels(chosen[name])
        chosen = roles.convert(chosen, role)
        return chosen.iloc[:, 0] if (most or role == "y") and len(names) == 1 else chosen

    outcome = source.outcome
    if not isinstance(outcome, str) and name_key(whole := ",".join(outcome)) in map(
        name_key, table
    ):
        outcome = whole  # one name with a comma in it
    inputs = {
        "y": take(outcome, "y", "outcome"),
        "instruments": take(source.instruments, "instruments"),
        "controls": take(source.controls, "controls"),
        "clusters": take(source.clusters, "clusters", most=2),
        "sample_weight": take(source.weights, "sample_weight", "weights", most=1),
        "X": source.read_features(table, source.features)
        if stored is None
        else stored[table.index - 1],
    }
    from_paths = inputs["X"].ndim > 2 and source.feature_file is None
    names = files.select_columns(table, source.features, "features") if from_paths else [None]
    return Roles(inputs, names[0], source.describe())
