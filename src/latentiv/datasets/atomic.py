"""The base of every catalog entry: a version appears whole or not at all."""

from abc import abstractmethod
from pathlib import Path, PurePosixPath
from typing import Any, Generic, TypeVar

from filelock import FileLock
from kedro.io import AbstractVersionedDataset, Version

from latentiv.core.atomic import DRAFT, replacing
from latentiv.datasets.lineage import Lineage

T = TypeVar("T")

_LINEAGE_FILE = "lineage.json"


class AtomicDataset(AbstractVersionedDataset[T, T], Generic[T]):
    """Keeps Kedro's layout, `<filepath>/<version>/<name>`, with the lineage beside the data.

    Subclasses say only how to read and write one path.
    """

    def __init__(
        self, filepath: str, version: Version, metadata: dict[str, Any] | None = None
    ) -> None:
        super().__init__(PurePosixPath(filepath), version, glob_function=self._saved_paths)
        self.metadata = metadata or {}
        self._lineage: Lineage | None = None
        self._just_saved: T | None = None

    @abstractmethod
    def read(self, path: Path) -> T: ...

    @abstractmethod
    def write(self, data: T, path: Path) -> None: ...

    @property
    def path(self) -> Path:
        """Where the version that `load` gives lies."""
        return Path(self._get_load_path())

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
        return self.read(self.path) if self._just_saved is None else self._just_saved

    def save(self, data: T) -> None:
        target = Path(self._get_save_path())
        folder = Path(self._filepath)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"), replacing(target.parent, DRAFT) as draft:
            draft.mkdir()
            self.write(data, draft / target.name)
            lineage = self._lineage or Lineage()
            (draft / _LINEAGE_FILE).write_text(lineage.model_dump_json(), "utf-8")
        self._just_saved = data

    def _saved_paths(self, _pattern: str) -> list[str]:
        # Kedro's own glob would read a bracket in the user's folder name as a pattern.
        versions = Path(self._filepath).glob("[!.]*")
        return [str(version / self._filepath.name) for version in versions]

    def _exists(self) -> bool:
        return self.path.exists()

    def _release(self) -> None:
        super()._release()
        self._just_saved = None

    def _copy(self, **overwrite_params: Any) -> "AtomicDataset[T]":
        # Kedro copies a dataset to load another version, which the saved object is not.
        version: Any = overwrite_params.get("_version", self._version)
        return type(self)(str(self._filepath), version, self.metadata)

    def _describe(self) -> dict[str, Any]:
        return {"filepath": self._filepath, "version": self._version}
