"""Where the studies are declared. Light to import, so that a misspelt name is refused at once."""

from pathlib import Path

from latentiv.errors import InputError, nearest
from latentiv.project.runs import conf_source


def declared_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(conf_source().glob("base/studies/*.yml"))}


def find_study(name_or_path: str | Path) -> Path:
    """A study of the project by name, or any YAML file."""
    known = declared_studies()
    path = known.get(str(name_or_path), Path(name_or_path))
    if not path.is_file():
        raise InputError(
            f"There is no study {str(name_or_path)!r}.{nearest(name_or_path, known)} "
            f"Give a YAML file, or one of {', '.join(known)}."
        )
    return path
