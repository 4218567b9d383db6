"""Replace several files in one step, so that even a killed process leaves all old or all new.

A rename changes one name. So each file first becomes a link to a copy of itself, by way of one
shared link; turning that link changes them all; and then each becomes a plain file again.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from latentiv.core.atomic import replacing

_SCRATCH = ".swap"


def replace_together(folder: Path, contents: Mapping[Path, bytes]) -> None:
    """The files lie under `folder`, for which the caller holds a lock."""
    scratch = folder.resolve() / _SCRATCH
    _settle(contents, scratch)  # whatever a killed run left
    try:
        for target, content in contents.items():
            _write(scratch / "new" / target.name, content)
            if target.exists():
                _write(scratch / "old" / target.name, target.read_bytes())
        try:
            (scratch / "current").symlink_to("old")
        except OSError:  # a file system without links: one rename after another is all there is
            for target in contents:
                (scratch / "new" / target.name).replace(target)
            return
        for target in contents:
            _link(target, scratch / "current" / target.name)
        _link(scratch / "current", scratch / "new")
    finally:
        _settle(contents, scratch)


def _write(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def _link(path: Path, destination: Path) -> None:
    with replacing(path) as temporary:
        temporary.symlink_to(os.path.relpath(destination, path.parent.resolve()))


def _settle(targets: Collection[Path], scratch: Path) -> None:
    for target in targets:
        if target.is_symlink() and target.resolve().is_relative_to(scratch):
            if target.exists():
                target.resolve().replace(target)
            else:
                target.unlink()
    shutil.rmtree(scratch, ignore_errors=True)
