"""What a catalog version was made from."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

_DESCRIPTIONS = {
    "settings": "{}",
    "versions": "the version of '{}'",
    "makers": "the source of '{}'",
}


class Lineage(BaseModel):
    """Everything upstream of a version, however far: the settings, and by entry name the
    version and the node that made it."""

    settings: dict[str, Any] = {}
    versions: dict[str, str] = {}
    makers: dict[str, str] = {}

    def __or__(self, other: Lineage) -> Lineage:
        return Lineage(**{part: ours | getattr(other, part) for part, ours in self})

    def conflicts(self, other: Lineage) -> Iterator[tuple[str, Any, Any]]:
        """Each thing that the two disagree on, with this one's value and the other's."""
        for part, ours in self:
            theirs = getattr(other, part)
            for name, value in ours.items():
                if theirs.get(name, value) != value:
                    yield _DESCRIPTIONS[part].format(name), value, theirs[name]
