"""Run the pipelines from Python, in any folder, with the configuration that the package ships."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from latentiv.core.locations import Location, Place, locate
from latentiv.errors import InputError

if TYPE_CHECKING:
    from latentiv.datasets import AtomicDataset

_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Run:
    """The catalog entries that a finished run read and wrote, each at the run's own version."""

    entries: Mapping[str, AtomicDataset[Any]]

    @property
    def version(self) -> str:
        return max(str(entry.resolve_load_version()) for entry in self.entries.values())

    def load(self, name: str) -> Any:
        return self.entries[name].load()


def conf_source() -> Path:
    """The `conf` folder: inside an installed package, or at the top of a checkout."""
    shipped = _PACKAGE / "conf"
    return shipped if shipped.is_dir() else _PACKAGE.parents[1] / "conf"


def run_pipeline(
    names: str | Sequence[str],
    folder: Location,
    parameters: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
) -> Run:
    """Run registered pipelines as one, keeping `data/` and the MLflow store under `folder`.

    `parameters` are laid over those of `conf/base`. Nothing else in `conf/` is read. The nodes get
    `inputs` in place of the catalog's values of those names. `folder` may be a URL.
    """
    # Kedro configures logging as it is imported, and this is the only way to have a say in it.
    os.environ.setdefault("KEDRO_LOGGING_CONFIG", str(_PACKAGE / "project/quiet_logging.yml"))
    from kedro.framework import project
    from kedro.framework.session import KedroSession
    from kedro.io import DatasetError, MemoryDataset
    from kedro.runner import SequentialRunner

    from latentiv.project.tracking import TRACKING
    from latentiv.project.versions import VERSIONS

    class Runner(SequentialRunner):
        def run(self, pipeline: Any, catalog: Any, *more: Any, **options: Any) -> Any:
            for name, value in (inputs or {}).items():
                catalog[name] = MemoryDataset(value, copy_mode="assign")
            return super().run(pipeline, catalog, *more, **options)

    names = [names] if isinstance(names, str) else list(names)
    if project.PACKAGE_NAME != "latentiv":
        project.configure_project("latentiv", preserve_logging=True)
    given = to_jsonable_python({"progress": False, **(parameters or {})})
    with _project(locate(folder), given) as (project_path, runtime):
        session = KedroSession.create(
            project_path=project_path,
            env="base",
            runtime_params=_as_text(runtime),
            conf_source=str(conf_source()),
        )
        try:
            with session:
                session.run(pipeline_names=names, runner=Runner())
        except DatasetError as error:
            raise _underlying(error) from None
        finally:
            TRACKING.finish("KILLED")  # does nothing unless an interrupt passed Kedro's hooks by
    return Run(VERSIONS.pinned)


@contextmanager
def _project(folder: Place, parameters: dict[str, Any]) -> Iterator[tuple[Path, dict[str, Any]]]:
    """The local folder that Kedro needs, and the parameters that send its results to `folder`."""
    if isinstance(folder, Path):
        folder.mkdir(parents=True, exist_ok=True)
        yield folder, parameters
        return
    tracking = parameters.get("tracking", {})
    has_store = tracking.get("uri") or os.environ.get("MLFLOW_TRACKING_URI")
    if tracking.get("enabled", True) and not has_store:
        logging.getLogger(__name__).warning(
            "This run is not logged to MLflow, whose database cannot lie at a URL. Name a store in "
            "MLFLOW_TRACKING_URI."
        )
        tracking = tracking | {"enabled": False}
    storage = {"url": str(folder), "credentials": dict(folder.storage_options)}
    with TemporaryDirectory() as scratch:
        yield Path(scratch), parameters | {"storage": storage, "tracking": tracking}


def _underlying(error: BaseException) -> BaseException:
    """The full disk or damaged file beneath Kedro's wrappings, for the caller to act on."""
    while error.__cause__ and not isinstance(error, OSError | InputError):
        error = error.__cause__
    return error


def _as_text(value: Any) -> Any:
    """Escape `${`, which OmegaConf would otherwise evaluate inside a column or file name."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
