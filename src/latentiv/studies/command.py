"""`latentiv study`: rerun an experiment of the papers, or one of your own."""

from pathlib import Path
from typing import Any

import click

from latentiv.core.locations import is_url

_MOST_COLUMNS = 5  # of a printed table; one with more is turned on its side


@click.command()
@click.argument("name")
@click.option("--quick", is_flag=True, help="The same figure from fewer rows, epochs and seeds.")
@click.option("--repetitions", type=click.IntRange(1), help="In place of the study's own number.")
@click.option("--scheduler", metavar="ADDRESS", help="A Dask cluster, in place of a local one.")
@click.option("--workers", type=click.IntRange(1), help="Of the local cluster; one for each core.")
@click.option("--skip", metavar="METHOD", multiple=True, help="Run no new cells of this method.")
@click.option("--redo", metavar="METHOD", multiple=True, help="Run this method's cells again.")
@click.option(
    "--out",
    "folder",
    type=click.Path(file_okay=False),
    default=".",
    help="The folder that gets data/studies and mlflow.db; the current one.",
)
def study(name: str, quick: bool, repetitions: int | None, folder: str, **running: Any) -> None:
    """Run a study on Dask, or resume it, and draw its figures.

    NAME is a YAML file of your own, or one of: infoiv-recovery, infoiv-shift, infoiv-curves,
    rep4ex-unmixing, rep4ex-penalty, rep4ex-extrapolation, rep4ex-multi, ordinary.
    """
    if running["scheduler"] and running["workers"]:
        raise click.UsageError("--workers sizes a local cluster, and --scheduler names another.")
    if is_url(folder):
        raise click.UsageError("--out must be a local folder: a study keeps a database in it.")

    from latentiv.studies.catalogue import find_study

    path = find_study(name)

    from latentiv.evaluation.measures import LABELS
    from latentiv.studies.declaration import load_study
    from latentiv.studies.results import as_text

    declared = load_study(path).roughly() if quick else load_study(path)
    if repetitions:
        declared = declared.model_copy(update={"repetitions": repetitions})

    from latentiv.studies.runner import run_study

    outcome = run_study(declared, Path(folder), **running)
    for measure, table in as_text(declared, outcome.summary).items():
        table = table.T if len(table.columns) > _MOST_COLUMNS else table
        click.echo(f"\n{LABELS[measure]}: median (range) over repetitions\n{table.to_string()}")
    for cell, reason in outcome.refusals.items():
        click.echo(f"Not identified, and so left out: {cell}. {reason}")
    click.echo(f"\nRan {outcome.ran} cells and reused {outcome.reused}. Wrote:")
    click.echo("\n".join(f"  {path}" for path in outcome.files))
    if outcome.tracking_failure:
        message = f"The results are saved, but logging to MLflow failed: {outcome.tracking_failure}"
        click.echo(f"Warning: {message}", err=True)
    if outcome.failures:
        lines = [f"  {cell}: {failure.message}" for cell, failure in outcome.failures.items()]
        heading = f"{len(lines)} of the cells failed; the same command tries them again."
        raise click.ClickException("\n".join([heading, *lines]))
