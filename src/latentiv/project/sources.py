"""Parameters that name input files: how they are opened, shown and told apart over time."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, PlainSerializer, PrivateAttr

from latentiv.core.locations import Place, fingerprint, is_url, locate, without_secrets
from latentiv.errors import InputError, nearest


def _as_text(location: Any) -> Any:
    """With one spelling of a local path, so that `./a.csv` continues a run on `a.csv`."""
    is_local = isinstance(location, str | os.PathLike) and not is_url(location)
    return str(Path(location)) if is_local else location


# A path or a URL. What is dumped reaches lineage and MLflow, so it holds no password.
Source = Annotated[str, BeforeValidator(_as_text), PlainSerializer(without_secrets)]


class Sources(BaseModel):
    """A table and its feature file. `credentials` names an entry of Kedro's `credentials.yml`."""

    path: Source | None = None
    feature_file: Source | None = None
    credentials: str | None = Field(None, exclude=True)
    _storage_options: dict[str, Any] = PrivateAttr(default_factory=dict)

    def locate(self, source: str) -> Place:
        return locate(source, **self._storage_options)

    def signed_in(self, known: Mapping[str, Any]) -> Self:
        """A copy that opens its URLs with the named one of the `known` credentials."""
        if self.credentials is None or self.credentials not in known:
            raise InputError(
                "table.credentials names no entry of conf/local/credentials.yml."
                + nearest(self.credentials, known)
            )
        copy = self.model_copy()
        copy._storage_options = dict(known[self.credentials])
        return copy

    def stamps(self) -> dict[str, str]:
        """For each file or folder that exists, a text that changes when any part of it does."""
        sources = {name: getattr(self, name) for name in ("path", "feature_file")}
        found = {name: fingerprint(self.locate(path)) for name, path in sources.items() if path}
        return {name: stamp for name, stamp in found.items() if stamp}
