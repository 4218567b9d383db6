"""Files and folders that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

Location = str | os.PathLike[str]

DRAFT = ".saving"


@contextmanager
def replacing(path: Location, draft: str | None = None) -> Iterator[Path]:
    """Yield a sibling to write a file or a new folder to; success renames it to `path`.

    A caller that holds a lock names the `draft`, so that the next write removes a killed one's.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # A random name ends like the target's, since writers choose a format by the suffix.
    temporary = target.with_name(draft or f".{secrets.token_hex(8)}.{target.name}")
    _remove(temporary)
    try:
        yield temporary
        if temporary.is_file():
            flush(temporary)
        os.replace(temporary, target)
    finally:
        _remove(temporary)


def replace_together(folder: Path, contents: Mapping[Path, bytes]) -> None:
    """Replace files under `folder`, which the caller has locked: a kill leaves all old or all new.

    A rename changes one name. So each file first becomes a link to a copy of itself, by way of one
    shared link; turning that link changes them all; and then each becomes a plain file again.
    """
    scratch = folder.resolve() / ".swap"
    _settle(contents, scratch)  # whatever a killed run left
    try:
        for target, content in contents.items():
            write(scratch / "new" / target.name, content)
            if target.exists():
                write(scratch / "old" / target.name, target.read_bytes())
        try:
            (scratch / "current").symlink_to("old")
        except OSError:  # a file system without links: one rename after another is all there is
            for target in contents:
                (scratch / "new" / target.name).replace(target)
            return
        links = {target: scratch / "current" / target.name for target in contents}
        for link, destination in [*links.items(), (scratch / "current", scratch / "new")]:
            with replacing(link, DRAFT) as temporary:
                temporary.symlink_to(os.path.relpath(destination, link.parent.resolve()))
    finally:
        _settle(contents, scratch)


def write(path: Path, content: bytes, draft: str | None = None) -> None:
    with replacing(path, draft) as temporary:
        temporary.write_bytes(content)


def flush(file: Path) -> None:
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
