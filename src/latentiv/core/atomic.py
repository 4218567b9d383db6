"""Files and folders that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

Location = str | os.PathLike[str]


@contextmanager
def replacing(path: Location) -> Iterator[Path]:
    """Yield a hidden sibling to write a file or a new folder to; success renames it to `path`."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    # The name ends like the target's, since writers choose a format by the suffix.
    temporary = target.with_name(f".{secrets.token_hex(8)}.{target.name}")
    try:
        yield temporary
        if temporary.is_file():
            flush(temporary)
        os.replace(temporary, target)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary, ignore_errors=True)
        else:
            temporary.unlink(missing_ok=True)


def flush(file: Path) -> None:
    with file.open("r+b") as handle:
        os.fsync(handle.fileno())
