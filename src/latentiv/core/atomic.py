"""Files and folders that appear whole or not at all, here or in an object store."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from latentiv.core.locations import Location, Place, files_under, locate, reaching

if TYPE_CHECKING:
    from upath import UPath

DRAFT = ".saving"


def replacing(
    path: Location, draft: str | None = None, marker: str | None = None
) -> AbstractContextManager[Path]:
    """Yield a local name to write a file or a new folder to; success moves it to `path`.

    A caller that holds a lock names the `draft`, so that the next write removes a killed one's.
    An object store renames no folder, so there the file named `marker` arrives last, and readers
    take a folder without it as absent.
    """
    target = locate(path)
    return _renaming(target, draft) if isinstance(target, Path) else _uploading(target, marker)


def write(path: Location, content: bytes, draft: str | None = None) -> None:
    with replacing(path, draft) as temporary:
        temporary.write_bytes(content)


def remove_file(file: Place) -> None:
    """If it exists. A URL's own `unlink` would read a bracket or a star as a pattern."""
    with suppress(FileNotFoundError):
        if isinstance(file, Path):
            file.unlink()
        else:
            file.fs.rm_file(file.path)


def locked(file: Place) -> AbstractContextManager[Any]:
    """One local process at a time. Object stores have no locks, and their drafts are not shared."""
    from filelock import FileLock

    if not isinstance(file, Path):
        return nullcontext()
    file.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(file)


def replace_together(folder: Place, contents: Mapping[Any, bytes]) -> None:
    """Replace files under `folder`, which the caller has locked: a kill leaves all old or all new.

    A rename changes one name. So each file first becomes a link to a copy of itself, by way of one
    shared link; turning that link changes them all; and then each becomes a plain file again.
    Without such links (Windows, FAT, an object store) each is replaced whole, in the order given.
    """
    if not isinstance(folder, Path):
        for target, content in contents.items():
            write(target, content)
        return
    scratch = folder.resolve() / ".swap"
    _settle(contents, scratch)  # whatever a killed run left
    try:
        for target, content in contents.items():
            write(scratch / "new" / target.name, content)
            if target.exists():
                write(scratch / "old" / target.name, target.read_bytes())
        try:
            for _ in range(2):  # Windows may make a link to a folder, but never replaces one
                _link(scratch / "current", scratch / "old", is_folder=True)
        except OSError:
            for target in contents:
                (scratch / "new" / target.name).replace(target)
            return
        for target in contents:
            _link(target, scratch / "current" / target.name)
        _link(scratch / "current", scratch / "new", is_folder=True)
    finally:
        _settle(contents, scratch)


@contextmanager
def _renaming(target: Path, draft: str | None) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    # A random name ends like the target's, since writers choose a format by the suffix.
    temporary = target.with_name(draft or f".{secrets.token_hex(8)}.{target.name}")
    _remove(temporary)
    try:
        yield temporary
        if temporary.is_file():
            _flush(temporary)
        os.replace(temporary, target)
    finally:
        _remove(temporary)


@contextmanager
def _uploading(target: UPath, marker: str | None) -> Iterator[Path]:
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        yield (temporary := Path(scratch, target.name))
        files = files_under(temporary)
        with reaching(target):
            for name in sorted(files, key=lambda name: (name == marker, name)):
                target.fs.put_file(str(files[name]), (target / name if name else target).path)


def _link(link: Path, destination: Path, is_folder: bool = False) -> None:
    with _renaming(link, DRAFT) as temporary:
        temporary.symlink_to(os.path.relpath(destination, link.parent.resolve()), is_folder)


def _flush(file: Path) -> None:
    with file.open("r+b") as handle:
        os.fsync(handle.fileno())


def _settle(targets: Collection[Path], scratch: Path) -> None:
    """Turn the links into `scratch` back into plain files, and remove it."""
    for target in targets:
        if target.is_symlink() and target.resolve().is_relative_to(scratch):
            if target.exists():
                target.resolve().replace(target)
            else:
                target.unlink()
    _remove(scratch)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
