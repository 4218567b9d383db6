"""The folder that `latentiv fit` writes to."""

import json
from pathlib import Path

from latentiv.core.atomic import DRAFT, locked, remove_file, replace_together, write
from latentiv.core.locations import Place, reaching, without_secrets
from latentiv.errors import InputError
from latentiv.project.runs import Run
from latentiv.storage import ARRAYS_NAME, MANIFEST

# This file marks a folder that `latentiv fit` has written to.
_MARK = ".latentiv"
_WRITTEN = ("model", "report.html", "summary.json", "mlflow.db", "mlartifacts")


def check_folder(folder: Place) -> None:
    """Other files may share the folder, but not under a name that a run would write."""
    with reaching(folder):
        taken = [name for name in _WRITTEN if (folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise InputError(
            f"{folder} holds {', '.join(taken)}, which `latentiv fit` did not write and will not "
            "replace. Choose another folder with --out."
        )


def claim_folder(folder: Place) -> None:
    if not (folder / _MARK).exists():
        write(folder / _MARK, b"")


def publish(run: Run, folder: Place) -> None:
    """Make a run's model, report and summary the folder's current ones."""
    saved, model = run.entries["model"].path, folder / "model"
    (arrays,) = (file for file in saved.iterdir() if ARRAYS_NAME.fullmatch(file.name))
    summary = json.loads(run.entries["summary"].path.read_bytes()) | {"version": run.version}
    contents = {
        model / MANIFEST: (saved / MANIFEST).read_bytes(),
        folder / "report.html": run.entries["report"].path.read_bytes(),
        folder / "summary.json": json.dumps(summary, indent=2).encode() + b"\n",
    }
    with locked(folder / f"{_MARK}.lock"), reaching(folder):
        superseded = _arrays_in(model)
        # A model's arrays have a name of their own, and count only once its manifest names them.
        write(model / arrays.name, arrays.read_bytes(), DRAFT)
        replace_together(folder, contents)
        for name in superseded - {arrays.name}:
            remove_file(model / name)


def _arrays_in(model: Place) -> set[str]:
    """The arrays files that a new model makes needless."""
    if isinstance(model, Path):
        return {file.name for file in model.glob("*") if ARRAYS_NAME.fullmatch(file.name)}
    # Without a lock, one that the manifest does not name may be about to become another run's.
    manifest = (model / MANIFEST).read_bytes() if (model / MANIFEST).exists() else b""
    return set(ARRAYS_NAME.findall(manifest.decode(errors="replace")))


def closing_summary(run: Run, folder: Place) -> str:
    return "\n".join(
        [
            "",
            run.load("model").summary(),
            "",
            run.load("summary")["headline"],
            f"Report: {without_secrets(folder / 'report.html')}",
            f"Model:  {without_secrets(folder / 'model')}",
        ]
    )
