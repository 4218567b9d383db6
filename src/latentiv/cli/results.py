"""The folder that `latentiv fit` writes to."""

import json
from pathlib import Path

from filelock import FileLock

from latentiv.core.atomic import DRAFT, replace_together, write
from latentiv.errors import InputError
from latentiv.project.runs import Run
from latentiv.storage import ARRAYS_NAME, MANIFEST

# This file marks a folder that `latentiv fit` has written to.
_MARK = ".latentiv"
_WRITTEN = ("model", "report.html", "summary.json", "mlflow.db", "mlartifacts")


def check_folder(folder: Path) -> None:
    """Other files may share the folder, but not under a name that a run would write."""
    taken = [name for name in _WRITTEN if (folder / name).exists()]
    if taken and not (folder / _MARK).exists():
        raise InputError(
            f"{folder} holds {', '.join(taken)}, which `latentiv fit` did not write and will not "
            "replace. Choose another folder with --out."
        )


def claim_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()


def publish(run: Run, folder: Path) -> None:
    """Make a run's model, report and summary the folder's current ones."""
    saved, model = run.entries["model"].path, folder / "model"
    (arrays,) = (file for file in saved.iterdir() if ARRAYS_NAME.fullmatch(file.name))
    summary = json.loads(run.entries["summary"].path.read_bytes()) | {"version": run.version}
    contents = {
        model / MANIFEST: (saved / MANIFEST).read_bytes(),
        folder / "report.html": run.entries["report"].path.read_bytes(),
        folder / "summary.json": json.dumps(summary, indent=2).encode() + b"\n",
    }
    with FileLock(folder / f"{_MARK}.lock"):
        # A model's arrays have a name of their own, and count only once its manifest names them.
        write(model / arrays.name, arrays.read_bytes(), DRAFT)
        replace_together(folder, contents)
        for file in model.iterdir():
            if ARRAYS_NAME.fullmatch(file.name) and file.name != arrays.name:
                file.unlink()


def closing_summary(run: Run, folder: Path) -> str:
    return "\n".join(
        [
            "",
            run.load("model").summary(),
            "",
            run.load("summary")["headline"],
            f"Report: {folder / 'report.html'}",
            f"Model:  {folder / 'model'}",
        ]
    )
