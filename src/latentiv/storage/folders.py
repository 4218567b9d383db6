"""Records in a folder: JSON and safetensors with a format version, saved atomically, never pickle.

A folder holds `latentiv.json` and the one arrays file that it names. A save writes a new arrays
file and then replaces the JSON in one step, so a reader sees the old record or the new one whole,
whenever the writer is killed. Other files in the folder are never touched.
"""

import json
import re
import secrets
import shutil
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from latentiv import __version__
from latentiv.core.atomic import remove_file, replacing
from latentiv.core.locations import Location, Place, local_copy, locate, reaching
from latentiv.errors import InputError
from latentiv.records import flatten, rebuild
from latentiv.storage.migrations import FORMAT_VERSION, upgrade_record

MANIFEST = "latentiv.json"
ARRAYS_NAME = re.compile(r"arrays-[0-9a-f]{16}\.safetensors")


def save_record(value: object, folder: Location) -> None:
    """Store `value` in `folder`, in place of any record that is there."""
    tree, arrays = flatten(value)
    with reaching(place := locate(folder)):
        _save(tree, arrays, place)


def load_record(folder: Location) -> Any:
    """The record in `folder`. A missing, damaged or newer one is an `InputError`."""
    with reaching(place := locate(folder)):
        return _load(place)


def _save(tree: Any, arrays: dict[str, np.ndarray], folder: Place) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. A model is saved as a folder: choose another name.")
    if not folder.exists():
        try:
            with replacing(folder, marker=MANIFEST) as temporary:
                temporary.mkdir()
                _write(tree, arrays, temporary)
            return
        except OSError:
            if not folder.is_dir():  # otherwise another process made it first
                raise
    earlier = _earlier_arrays(folder)
    _write(tree, arrays, folder)
    if earlier:
        remove_file(folder / earlier)


def _load(folder: Place) -> Any:
    try:
        (folder / MANIFEST).stat()  # `is_file` would also say no for a store that refuses us
    except FileNotFoundError, NotADirectoryError:
        inner = f" Did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
        raise InputError(
            f"{folder} is not a saved latentiv model: it has no {MANIFEST}.{inner}"
        ) from None
    try:
        manifest, arrays = _read(folder)
        if _checksum(manifest["content"], arrays) != manifest["crc32"]:
            raise ValueError("its checksum differs")
        return rebuild(
            manifest["content"], arrays, partial(upgrade_record, manifest["format_version"])
        )
    except InputError:
        raise
    except (SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"The model in {folder} is damaged or incomplete ({error}). Copy the whole folder "
            "again, or fit the model anew."
        ) from error


def _write(tree: Any, arrays: dict[str, np.ndarray], folder: Place) -> None:
    # A fresh name each time, so that saves running at once never share an arrays file.
    arrays_file = folder / f"arrays-{secrets.token_hex(8)}.safetensors"
    manifest = {
        "format_version": FORMAT_VERSION,
        "written_by": f"latentiv {__version__}",
        "arrays": arrays_file.name,
        "crc32": _checksum(tree, arrays),
        "content": tree,
    }
    try:
        with replacing(folder / MANIFEST) as temporary:
            temporary.write_text(json.dumps(manifest), encoding="utf-8")
            with replacing(arrays_file) as draft:
                save_file(arrays, draft)
                shutil.copymode(temporary, draft)  # safetensors makes its files private
    except (OSError, SafetensorError) as error:
        if isinstance(arrays_file, Path):  # an upload may have arrived although its answer did not
            remove_file(arrays_file)
        if isinstance(error, OSError):
            raise
        raise OSError(f"Could not write to {folder}: {error}") from error


def _read(folder: Place) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    manifest = _manifest(folder)
    while True:
        try:
            with local_copy(folder / manifest["arrays"]) as file:
                return manifest, load_file(file)
        except FileNotFoundError:
            # A save may have replaced the record between the two reads.
            stale, manifest = manifest, _manifest(folder)
            if manifest["arrays"] == stale["arrays"]:
                raise


def _manifest(folder: Place) -> dict[str, Any]:
    manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"The model in {folder} has the newer format {manifest['format_version']}, and "
            f"latentiv {__version__} reads up to format {FORMAT_VERSION}. Upgrade latentiv."
        )
    if not ARRAYS_NAME.fullmatch(manifest["arrays"]):
        raise ValueError("it names no arrays file of its own")
    return manifest


def _earlier_arrays(folder: Place) -> str | None:
    """The arrays file of the record that a save replaces. Refuses what latentiv didn't write."""
    if not (folder / MANIFEST).exists():
        return None
    try:
        return str(_manifest(folder)["arrays"])
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{folder / MANIFEST} is damaged or was not written by latentiv, so it is not "
            "replaced. Remove it, or choose another folder."
        ) from error


def _checksum(tree: Any, arrays: Mapping[str, np.ndarray]) -> int:
    total = zlib.crc32(json.dumps(tree, sort_keys=True).encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].reshape(-1).data, total)
    return total
