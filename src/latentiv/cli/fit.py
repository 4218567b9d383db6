"""`latentiv fit`: the analysis pipeline on one file, with its results in one folder."""

from typing import Any

import click

from latentiv.cli.options import EXISTING, Location, columns, file_options
from latentiv.core.locations import locate

_MODIFIER_WORDS = {(): None, ("auto",): "auto", ("none",): ()}


def _dimension(_context: Any, _option: Any, value: str | None) -> int | str | None:
    if value is None or value == "auto":
        return value
    if not value.isdecimal() or int(value) < 1:
        raise click.BadParameter(f"{value!r} is neither 'auto' nor a whole number from 1.")
    return int(value)


@click.command()
@click.argument("path", metavar="FILE", type=EXISTING)
@columns("--instruments", "What was randomised or set from outside: a,b.", required=True)
@columns("--features", "What was measured: names, a quoted pattern such as 'x*', or image paths.")
@columns("--outcome", "What the treatment affects. Of several, the first leads.", required=True)
@click.option(
    "--out",
    required=True,
    type=Location(file_okay=False),
    help="The folder for model, report.html, summary.json and the tables.",
)
@columns("--controls", "Covariates to hold fixed.")
@columns("--categorical", "Instruments or controls whose numbers are codes for categories.")
@columns("--clusters", "Groups of dependent rows, or time blocks; two columns for both.")
@click.option("--weights", metavar="COLUMN", help="A weight for each row.")
@click.option("--latent-dim", metavar="N", callback=_dimension, help="[default: auto]")
@click.option("--encoder", metavar="NAME", help="auto (default), linear, identity, infonce, ...")
@click.option(
    "--first-stage",
    type=click.Choice(["auto", "linear"]),
    help="With curves and products of its own choosing (default), or without.",
)
@columns("--modifiers", "Controls with which the effect varies; or auto (default), or none.")
@click.option("--second-stage", metavar="NAME", help="auto (default), linear, 2sls, ...")
@click.option(
    "--effort", type=click.Choice(["quick", "standard", "thorough"]), help="[default: standard]"
)
@click.option(
    "--missing",
    type=click.Choice(["raise", "drop", "mask"]),
    help="Refuse missing values (default), drop their rows, or mask those in the features.",
)
@click.option("--device", metavar="NAME", help="auto (default), cpu, cuda or mps.")
@click.option("--seed", "random_state", type=click.IntRange(0), metavar="N", help="[default: 0]")
@click.option("--reference", metavar="LEVEL", help="The arm that the others are compared with.")
@click.option(
    "--headline", metavar="NAME", help="The arm, instrument or treatment that leads the report."
)
@click.option(
    "--best",
    type=click.Choice(["highest", "lowest"]),
    help="Also report the action with that outcome. `latentiv best` takes limits and costs.",
)
@file_options
@click.option("--scheduler", metavar="ADDRESS", help="Read large features on a Dask cluster.")
@click.option("--no-mlflow", is_flag=True, help="Do not log the run to MLflow.")
@click.option("--quiet", is_flag=True, help="Print only warnings and errors.")
def fit(out: str, scheduler: str | None, no_mlflow: bool, quiet: bool, **given: Any) -> None:
    """Fit a model to the table in FILE and write a report.

    FILE is CSV or TSV (also compressed), Parquet, Excel, Stata, SPSS or AnnData. Fitting again into
    the same folder replaces the results, and keeps the earlier ones as versions under data/.
    """
    if not (given["features"] or given["feature_file"] or given["path"].lower().endswith(".h5ad")):
        raise click.UsageError("Missing option '--features' (or '--feature-file').")

    from latentiv.cli import results
    from latentiv.cli.account import account
    from latentiv.project.parameters import Report, validate
    from latentiv.project.runs import run_pipeline
    from latentiv.project.table import UserTable, read_roles

    table = {name: given.pop(name) for name in UserTable.model_fields if name in given}
    report, aim = {name: given.pop(name) for name in Report.model_fields}, given.pop("best")
    given["modifiers"] = _MODIFIER_WORDS.get(given["modifiers"], given["modifiers"])
    model = {name: value for name, value in given.items() if value is not None}
    tracking = {"enabled": not no_mlflow}
    parameters: dict[str, Any] = {
        "table": table,
        "model": model,
        "report": report,
        "best": {"search": True, "maximize": aim == "highest"} if aim else {},
        "tracking": tracking,
        "progress": not quiet,
    }
    parameters["scheduler"] = scheduler
    checked = validate(parameters)
    folder = locate(out)
    results.check_folder(folder)
    roles = read_roles(checked.table)  # here, so that a mistake waits for no import of Kedro
    if not quiet:
        click.echo(account(roles))
    results.claim_folder(folder)
    run = run_pipeline("analysis", folder, parameters, {"params:table": roles})
    results.publish(run, folder)
    if not quiet:
        click.echo(results.closing_summary(run, folder))
