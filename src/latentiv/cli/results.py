"""The folder that `latentiv fit` writes to."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from latentiv import files
from latentiv.core.atomic import DRAFT, locked, remove_file, replace_together, write
from latentiv.core.locations import Place, reaching, without_secrets
from latentiv.errors import InputError
from latentiv.estimator.summary import ROWS_SHOWN, TEXT_WIDTH
from latentiv.project.runs import Run
from latentiv.storage import ARRAYS_NAME, MANIFEST

# This file lists the names in a folder that are `latentiv fit`'s. Release 0.1.0 left it empty.
_MARK = ".latentiv"
_WRITTEN_AT_FIRST = ("model", "report.html", "summary.json", "mlflow.db", "mlartifacts")
_TABLES = ("contrasts", "signature", "sensitivity", "comparison", "best_action")
_WRITTEN = (*_WRITTEN_AT_FIRST, "summary.tex", "summary.md", *(f"{name}.csv" for name in _TABLES))


def check_folder(folder: Place) -> None:
    """Other files may share the folder, but not under a name that a run would write."""
    with reaching(folder):
        present = [name for name in _WRITTEN if (folder / name).exists()]
        claimed = _claimed(folder)
    if taken := [name for name in present if name not in claimed]:
        raise InputError(
            f"{folder} holds {', '.join(taken)}, which `latentiv fit` did not write and will not "
            "replace. Choose another folder with --out."
        )


def claim_folder(folder: Place) -> None:
    if _claimed(folder) != _WRITTEN:
        write(folder / _MARK, "\n".join(_WRITTEN).encode())


def _claimed(folder: Place) -> tuple[str, ...]:
    if not (folder / _MARK).exists():
        return ()
    return tuple((folder / _MARK).read_bytes().decode().split()) or _WRITTEN_AT_FIRST


def publish(run: Run, folder: Place) -> None:
    """Make a run's model, report, tables and summary the folder's current ones."""
    saved, model = run.entries["model"].path, folder / "model"
    (arrays,) = (file for file in saved.iterdir() if ARRAYS_NAME.fullmatch(file.name))
    summary = json.loads(run.entries["summary"].path.read_bytes()) | {"version": run.version}
    tables = run.load("model").summary()
    contents = {
        model / MANIFEST: (saved / MANIFEST).read_bytes(),
        folder / "report.html": run.entries["report"].path.read_bytes(),
        **{folder / f"{name}.csv": _as_csv(run.load(name)) for name in _TABLES},
        folder / "summary.tex": tables.to_latex().encode(),
        folder / "summary.md": tables.to_markdown().encode(),
        folder / "summary.json": json.dumps(summary, indent=2).encode() + b"\n",
    }
    with locked(folder / f"{_MARK}.lock"), reaching(folder):
        superseded = _arrays_in(model)
        # A model's arrays have a name of their own, and count only once its manifest names them.
        write(model / arrays.name, arrays.read_bytes(), DRAFT)
        replace_together(folder, contents)
        for name in superseded - {arrays.name}:
            remove_file(model / name)


def _as_csv(table: pd.DataFrame) -> bytes:
    with TemporaryDirectory() as scratch:
        files.write_table(table, path := Path(scratch, "table.csv"))
        return path.read_bytes()


def _arrays_in(model: Place) -> set[str]:
    """The arrays files that a new model makes needless."""
    if isinstance(model, Path):
        return {file.name for file in model.glob("*") if ARRAYS_NAME.fullmatch(file.name)}
    # Without a lock, one that the manifest does not name may be about to become another run's.
    manifest = (model / MANIFEST).read_bytes() if (model / MANIFEST).exists() else b""
    return set(ARRAYS_NAME.findall(manifest.decode(errors="replace")))


def _contrasts_as_text(contrasts: pd.DataFrame, reference: dict[str, str]) -> list[str]:
    if contrasts.empty:
        return []
    shown = contrasts.set_index([name for name in ("outcome", "action") if name in contrasts])
    shown = shown[["total", "total_lower", "total_upper", "through", "direct", "leaky"]]
    against = f" (levels against {', '.join(reference.values())})" if reference else ""
    return [
        f"Each action's total effect, and its part through the treatment{against}",
        "-" * TEXT_WIDTH,
        shown.to_string(
            index_names=False, float_format="{:.4g}".format, na_rep="", max_rows=ROWS_SHOWN
        ),
        "",
    ]


def closing_summary(run: Run, folder: Place) -> str:
    first = run.load("summary")
    others = [f"{each['outcome']}: {each['headline']}" for each in first["other_outcomes"]]
    return "\n".join(
        [
            "",
            run.load("model").summary(),
            "",
            *_contrasts_as_text(run.load("contrasts"), first["reference"]),
            f"{first['outcome']}: " * bool(others) + first["headline"],
            *others,
            f"Report: {without_secrets(folder / 'report.html')}",
            f"Model:  {without_secrets(folder / 'model')}",
        ]
    )
