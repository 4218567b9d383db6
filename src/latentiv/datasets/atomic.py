"""The base of every catalog entry: a version appears whole or not at all."""

from abc import abstractmethod
from pathlib import Path, PurePosixPath
from typing import Any

from kedro.io import AbstractVersionedDataset, DatasetError, Version

from latentiv.core.atomic import DRAFT, locked, replacing
from latentiv.core.locations import Place, local_copy, locate, reaching, without_secrets
from latentiv.datasets.lineage import Lineage

_LINEAGE_FILE = "lineage.json"


class AtomicDataset[T](AbstractVersionedDataset[T, T]):
    """Keeps Kedro's layout, `<filepath>/<version>/<name>`, with the lineage beside the data.

    `filepath` may be an fsspec URL, whose driver gets `credentials` and `fs_args`, as in Kedro's
    own datasets. The lineage is written last, and a version without it does not count.
    Subclasses say only how to read and write one local path.
    """

    def __init__(
        self,
        filepath: str,
        version: Version,
        metadata: dict[str, Any] | None = None,
        credentials: dict[str, Any] | None = None,
        fs_args: dict[str, Any] | None = None,
    ) -> None:
        shown = PurePosixPath(without_secrets(filepath).rpartition("://")[2])
        super().__init__(shown, version, self._is_whole, self._saved_paths)
        self._location = filepath
        self._storage_options = (credentials or {}) | (fs_args or {})
        self.metadata = metadata or {}
        self._lineage: Lineage | None = None
        self._just_saved: T | None = None

    @abstractmethod
    def read(self, path: Path) -> T: ...

    @abstractmethod
    def write(self, data: T, path: Path) -> None: ...

    @property
    def folder(self) -> Place:
        """Where the versions lie."""
        return locate(self._location, **self._storage_options)

    @property
    def path(self) -> Place:
        """Where the version that `load` gives lies."""
        return self._place(self._get_load_path())

    def lineage(self) -> Lineage:
        """What that version was, or is about to be, made from."""
        if self._lineage is not None:
            return self._lineage
        return Lineage.model_validate_json((self.path.parent / _LINEAGE_FILE).read_bytes())

    def pin(self, version: str, lineage: Lineage) -> None:
        """Load and save this version alone, whatever other runs write meanwhile."""
        self._version = Version(load=version, save=version)
        self._lineage = lineage

    def load(self) -> T:
        # Later nodes of the same run share the saved object, so a large sample is held once.
        if self._just_saved is not None:
            return self._just_saved
        if not self._exists():
            raise DatasetError(f"No whole version is saved at {without_secrets(self.path)}.")
        with local_copy(self.path) as path:
            return self.read(path)

    def save(self, data: T) -> None:
        target, lineage = self._place(self._get_save_path()), self._lineage or Lineage()
        writing = replacing(target.parent, DRAFT, marker=_LINEAGE_FILE)
        try:
            with locked(self.folder / ".lock"), writing as draft:
                draft.mkdir()
                self.write(data, draft / target.name)
                (draft / _LINEAGE_FILE).write_text(lineage.model_dump_json(), "utf-8")
        except FileNotFoundError as error:  # no such bucket; Kedro would blame a clash of names
            raise DatasetError(str(error)) from error
        self._just_saved = data

    def _place(self, versioned: str | PurePosixPath) -> Place:
        """Where Kedro's name for a version, which has no protocol, points."""
        return self.folder.joinpath(*PurePosixPath(versioned).parts[-2:])

    def _saved_paths(self, _pattern: str) -> list[str]:
        # Kedro's own glob would read a bracket in the user's folder name as a pattern.
        folder = self.folder
        names = [version.name for version in folder.iterdir()] if folder.is_dir() else []
        return [str(self._get_versioned_path(name)) for name in names if not name.startswith(".")]

    def _is_whole(self, versioned: str) -> bool:
        with reaching(place := self._place(versioned)):
            return (place.parent / _LINEAGE_FILE).exists() and place.exists()

    def _exists(self) -> bool:
        return self._is_whole(str(self._get_load_path()))

    def _release(self) -> None:
        super()._release()
        self._just_saved = None

    def _copy(self, **overwrite_params: Any) -> AtomicDataset[T]:
        # Kedro copies a dataset to load another version, which the saved object is not.
        version: Any = overwrite_params.get("_version", self._version)
        return type(self)(self._location, version, self.metadata, self._storage_options)

    def _describe(self) -> dict[str, Any]:
        return {"filepath": without_secrets(self._location), "version": self._version}
