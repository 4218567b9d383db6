"""A user's table: where it is, what each column is for, and reading it into those roles."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, ConfigDict

from latentiv.core.locations import local_copy
from latentiv.errors import InputError
from latentiv.project.sources import Sources

Columns = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class UserTable(Sources):
    """Columns are names or patterns such as `x*`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    instruments: Columns = ()
    features: Columns = ()
    outcome: str | None = None
    controls: Columns = ()
    categorical: Columns = ()
    clusters: str | None = None
    weights: str | None = None
    id: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def describe(self) -> dict[str, str]:
        """What was set, for a report that is sent to others: files by name, without folders."""
        return {
            "file" if name == "path" else name.replace("_", " "): _shown(name, value)
            for name, value in self.model_dump().items()
            if value
        }


def _shown(name: str, value: Any) -> str:
    if name in ("path", "feature_file"):
        return Path(value).name
    return value if isinstance(value, str) else ", ".join(value)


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
    from latentiv import files

    options = files.ReadOptions(source.sheet, source.decimal, source.encoding)
    place = source.locate(source.path)
    with local_copy(place) as path:
        table = files.read_table(path, options)
    categorical = files.select_columns(table, source.categorical, "categories")

    def covariates(wanted: Columns, role: str) -> Any:
        chosen = table[files.select_columns(table, wanted, role)]
        return files.as_numbers_or_labels(chosen, categorical) if wanted else None

    def single(wanted: str | None, role: str, numeric: bool = True) -> Any:
        if wanted is None:
            return None
        first, *others = files.select_columns(table, [wanted], role)
        if others:
            raise InputError(
                f"The {role} must be one column, but {wanted!r} matches {first!r} and "
                f"{others[0]!r}."
            )
        return files.as_numbers(table[[first]])[first] if numeric else table[first]

    inputs = {
        "y": single(source.outcome, "outcome"),
        "instruments": covariates(source.instruments, "instruments"),
        "controls": covariates(source.controls, "controls"),
        "clusters": single(source.clusters, "clusters", numeric=False),
        "sample_weight": single(source.weights, "weights"),
        "X": files.read_features(
            table,
            source.features,
            folder=Path(source.path).parent,
            feature_file=source.feature_file,
            id_column=source.id,
            options=options,
        ),
    }
    from_paths = inputs["X"].ndim > 2 and source.feature_file is None
    names = files.select_columns(table, source.features, "features") if from_paths else [None]
    return Roles(inputs, names[0], source.describe())
