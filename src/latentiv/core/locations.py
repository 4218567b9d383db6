"""Where a file or folder lies: on this machine, or at an fsspec URL such as `s3://bucket/key`."""

import errno
import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

from latentiv.errors import InputError

if TYPE_CHECKING:
    from upath import UPath

# A local place is always a plain `Path`, so `isinstance(place, Path)` tells the two apart.
type Place = Path | UPath
type Location = str | os.PathLike[str] | UPath

_URL = re.compile(r"[A-Za-z][\w+]+(::\w+)*://")
_PASSWORD = re.compile(r"(://[^/:@\s]*):[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*")


def is_url(location: Location) -> bool:
    return not isinstance(location, os.PathLike) and bool(_URL.match(str(location)))


def locate(location: Location, /, **storage_options: Any) -> Place:
    """The path or URL as an object with pathlib's methods. The options go to fsspec's driver."""
    if not is_url(location):
        return Path(os.path.expanduser(location))  # type: ignore[arg-type]
    from upath import UPath  # here, so that local work never waits for fsspec

    try:
        place = UPath(location, **storage_options)
        place.fs.invalidate_cache()  # its listings are kept per process, whatever others write
    except (ImportError, ValueError) as error:  # fsspec's message names the package to install
        raise InputError(without_secrets(f"Cannot open {location}: {error}")) from None
    return Path(place.path) if place.protocol in ("file", "local") else place


def without_secrets(text: object) -> str:
    """A location or a message, less the passwords and signed queries of any URLs in it."""
    return _QUERY.sub(r"\1", _PASSWORD.sub(r"\1@", str(text)))


@contextmanager
def reaching(place: Place) -> Iterator[None]:
    """Gives a driver's failure as an `OSError` that names the place, as a local one would be."""
    try:
        yield
    except Exception as error:  # each driver has its own for a dead server or missing keys
        if isinstance(place, Path) or isinstance(error, InputError | MemoryError):
            raise
        code = errno.ENOENT if isinstance(error, FileNotFoundError) else errno.EIO
        cause = getattr(error, "strerror", None) or str(error)
        cause = os.strerror(code) if code == errno.ENOENT and "/" in cause else cause
        raise OSError(code, without_secrets(cause), without_secrets(place)) from None


def files_under(place: Place) -> dict[str, Place]:
    """A folder's files at any depth, by their paths within it. A file is its own, under ''."""
    if place.is_file():
        return {"": place}
    if isinstance(place, Path):
        return {f.relative_to(place).as_posix(): f for f in place.rglob("*") if f.is_file()}
    # A key that ends in a slash is a console's stand-in for a folder.
    keys = (key for key in place.fs.find(place.path) if not key.endswith("/"))
    return {(name := key.removeprefix(place.path).lstrip("/")): place / name for key in keys}


def fingerprint(place: Place) -> str | None:
    """A text that changes when any part of a file or folder does; None if there is none."""
    with reaching(place):
        parts = {
            part: _stamp(file)
            for part, file in files_under(place).items()
            if not Path(part).name.startswith(".")  # such as a file browser's notes
        }
    if not parts:
        return None
    digest = hashlib.sha256(repr(sorted(parts.items())).encode()).hexdigest()
    return parts.get("") or f"{len(parts)} files, digest {digest[:16]}"


def _stamp(file: Place) -> str:
    if isinstance(file, Path):
        return f"{file.stat().st_size} bytes, modified at {file.stat().st_mtime}"
    return f"checksum {file.fs.checksum(file.path):x}"


@contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """A local file or folder itself; a remote one downloaded under its name, for the block."""
    place = locate(location)
    if isinstance(place, Path):
        yield place
        return
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        copy = Path(scratch, without_secrets(place).rstrip("/").rpartition("/")[2])
        with reaching(place):
            if not (files := files_under(place)):
                place.stat()  # raises the reason: no such key, or no right to see it
            for name, file in files.items():
                if ".." in Path(name).parts:  # a key may hold what a file's name cannot
                    raise InputError(f"{without_secrets(place)} holds the name {name!r}.")
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                place.fs.get_file(cast("UPath", file).path, str(copy / name))
        yield copy
