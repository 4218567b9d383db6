"""`latentiv best`: the setting of the instruments that a saved model recommends."""

import csv
import json
import math
from collections.abc import Collection
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import click

from latentiv.cli.options import EXISTING, Location, level_option
from latentiv.core.locations import locate, without_secrets

if TYPE_CHECKING:
    from latentiv import LatentIV

_SUFFIXES = (".json", ".csv", ".tsv", ".parquet", ".xlsx")


def _pairs(*flags: str, metavar: str, help: str) -> Any:
    def check(_context: Any, _option: Any, pairs: tuple[str, ...]) -> tuple[str, ...]:
        if not all("=" in pair for pair in pairs):
            raise click.BadParameter(f"write {metavar}.")
        return pairs

    return click.option(*flags, multiple=True, callback=check, metavar=metavar, help=help)


@click.command()
@click.argument("folder", metavar="MODEL", type=EXISTING)
@_pairs(
    "--bounds",
    "--bound",
    metavar="NAME=VALUES",
    help="A range (dose=0,4), a fixed value (heat=1) or a category's allowed levels (arm=a,c). "
    "Instruments without one keep to their training range.",
)
@click.option(
    "--constraints",
    "--constraint",
    multiple=True,
    metavar="TEXT",
    help='A linear constraint: "dose + 2 * heat <= 3". A level, such as arm[b], counts as 0 or 1.',
)
@_pairs(
    "--cost",
    metavar="NAME=AMOUNT",
    help="In the outcome's units, for each unit (dose=0.2) or for a level (arm[b]=1.5).",
)
@click.option("--outcome", metavar="NAME", help="Which one, if the model has several.")
@click.option("--minimize/--maximize", help="Seek the lowest outcome, or by default the highest.")
@_pairs(
    "--controls",
    "--control",
    metavar="NAME=VALUE",
    help="Choose for these controls (age=40), giving each, instead of averaging over them.",
)
@level_option("Of the interval, whose pessimistic end is optimised.")
@click.option(
    "--out",
    type=Location(dir_okay=False, resolve_path=True),
    help="Also write the answer to a .json, .csv, .tsv, .parquet or .xlsx file.",
)
def best(folder: str, minimize: bool, level: float, out: str | None, **given: Any) -> None:
    """Find the action whose pessimistic outcome, net of its cost, is best.

    MODEL is the `model` folder of `latentiv fit` or of `LatentIV.save`. Repeat an option for each
    bound, constraint, cost or control.
    """
    if out and locate(out).suffix.lower() not in _SUFFIXES:
        raise click.UsageError(f"--out must end in one of {', '.join(_SUFFIXES)}.")
    if out and PurePath(out).is_relative_to(folder):
        raise click.UsageError(f"--out would write into the model: {without_secrets(out)}.")
    prices = (pair.rpartition("=") for pair in given["cost"])
    cost = _unique([(name.strip(), click.FLOAT(price)) for name, _, price in prices], "--cost")

    from latentiv import LatentIV

    model = LatentIV.load(folder)
    if given["outcome"] is None and len(model.outcomes_) > 1:
        raise click.UsageError(f"Choose with --outcome among {', '.join(model.outcomes_)}.")
    model = model.for_outcome(given["outcome"] or model.outcomes_[0])
    schema = model.schema_
    bounds = _by_name(given["bounds"], schema.instruments.given, "--bounds")
    controls = _by_name(given["controls"], schema.controls.given, "--controls")
    goal = {
        "bounds": {name: _values(text) for name, text in bounds.items()},
        "constraints": given["constraints"],
        "cost": cost,
        "maximize": not minimize,
        "controls": controls or None,
        "level": level,
    }
    action, results = _answer(model, goal)
    click.echo(_readable(schema.outcome.name, action, results, goal))
    if out:
        _write(out, action, results, {"outcome": schema.outcome.name, **goal})
        click.echo(f"Wrote the answer to {without_secrets(out)}", err=True)


def _by_name(pairs: tuple[str, ...], known: Collection[str], flag: str) -> dict[str, str]:
    """Split at the first equals sign, unless a column's name holds it."""
    found = []
    for pair in pairs:
        names = (name for name in known if pair.startswith(f"{name}="))
        name = max(names, key=len, default=pair.partition("=")[0])
        found.append((name if name in known else name.strip(), pair[len(name) + 1 :].strip()))
    return _unique(found, flag)


def _unique[T](pairs: list[tuple[str, T]], flag: str) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, value in pairs:
        if name in found:
            raise click.UsageError(f"{flag} names {name!r} twice.")
        found[name] = value
    return found


def _values(text: str) -> list[str]:
    """As a row of CSV, so that a level with a comma in it can be quoted."""
    return [cell for row in csv.reader(text.splitlines(), skipinitialspace=True) for cell in row]


def _answer(model: LatentIV, goal: dict[str, Any]) -> tuple[dict[str, Any], dict[str, float]]:
    """The value of each instrument that the model uses, and the numbers that go with them."""
    found, instruments = model.best_action(**goal), model.schema_.instruments
    names = instruments.names if instruments.named else instruments.given
    values = dict(zip(names, found.action.tolist(), strict=True))
    results = dict(zip(found._fields[1:], found[1:], strict=True)) | {"cost": found.cost}
    return {name: values[name] for name in instruments.names}, results


def _readable(
    outcome: str, action: dict[str, Any], results: dict[str, float], goal: dict[str, Any]
) -> str:
    aim, width = "highest" if goal["maximize"] else "lowest", max(map(len, action))
    lines = [f"Best action for the {aim} {outcome}{', net of its cost' * bool(goal['cost'])}:"]
    for name, value in action.items():
        lines.append(f"  {name:<{width}}  {value if isinstance(value, str) else f'{value:.7g}'}")
    estimate, lower, upper, distance, cost = results.values()
    lines += [
        "",
        f"Mean {outcome}: {estimate:.5g} ({100 * goal['level']:g}% interval {lower:.5g} to "
        f"{upper:.5g}, allowing for the choice)",
    ]
    if goal["cost"]:
        net = estimate - cost if goal["maximize"] else estimate + cost
        lines.append(f"Cost: {cost:.5g}, which makes it {net:.5g}")
    if distance:
        lines.append(f"It lies {distance:.2g} standard deviations outside the training actions.")
    if math.isinf(lower if goal["maximize"] else upper):
        lines.append("No action has a finite pessimistic bound, so this choice is arbitrary.")
    return "\n".join(lines)


def _write(
    out: str, action: dict[str, Any], results: dict[str, float], question: dict[str, Any]
) -> None:
    import pandas as pd

    from latentiv import files
    from latentiv.core.atomic import write

    if locate(out).suffix.lower() == ".json":
        finite = {name: v if math.isfinite(v) else None for name, v in results.items()}
        answer = {"action": action, **finite, "question": question}
        write(out, json.dumps(answer, indent=2).encode() + b"\n")
    else:
        # The instruments keep their names, so that `latentiv predict --do` reads the row.
        prefix = "" if action.keys().isdisjoint(results) else "best_"
        row = action | {f"{prefix}{name}": value for name, value in results.items()}
        files.write_table(pd.DataFrame([row]), out)
