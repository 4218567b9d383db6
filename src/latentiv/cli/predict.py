"""`latentiv predict`: a saved model's answers for each row of a file."""

from pathlib import PurePath
from typing import Any

import click

from latentiv.cli.options import EXISTING, Location, columns, file_options, level_option
from latentiv.core.locations import without_secrets


@click.command()
@click.argument("model", type=EXISTING)
@click.argument("path", metavar="FILE", type=EXISTING)
@click.option(
    "--out",
    required=True,
    type=Location(dir_okay=False, resolve_path=True),
    help="A .csv, .tsv, .parquet or .xlsx file for the columns estimate, lower and upper.",
)
@click.option("--do", is_flag=True, help="Predict the outcome of setting each row's instruments.")
@click.option(
    "--given",
    type=click.Choice(["controls", "features"]),
    multiple=True,
    help="Hold these at each row's values instead of averaging over them; features needs --do.",
)
@click.option("--distance", is_flag=True, help="Add each row's distance from the training data.")
@level_option("Of the intervals.")
@columns("--keep", "Columns of FILE to copy beside the predictions, such as an id.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread a Parquet file over a Dask cluster.")
@file_options
def predict(model: str, out: str, scheduler: str | None, **given: Any) -> None:
    """Predict, with intervals, from each row's features or with --do from its instruments.

    MODEL is the `model` folder of `latentiv fit` or of `LatentIV.save`. Parquet is streamed, so it
    may be larger than memory.
    """
    if not given["do"] and "features" in given["given"]:
        raise click.UsageError("--given features describes actions, and needs --do.")
    sources = filter(None, (given["path"], given["feature_file"]))
    if any(PurePath(out).is_relative_to(source) for source in sources):
        raise click.UsageError(
            f"--out would write over the input: {without_secrets(out)}. Name another file."
        )

    from latentiv import LatentIV, files
    from latentiv.cli.batches import Question, answers
    from latentiv.project.parameters import validate
    from latentiv.project.table import UserTable

    table = {name: given.pop(name) for name in UserTable.model_fields if name in given}
    source = validate({"table": table}).table
    question = Question(LatentIV.load(model), source, **given)
    rows = files.write_table(answers(question, scheduler), out)
    click.echo(f"Wrote {rows:,} predictions to {without_secrets(out)}", err=True)
