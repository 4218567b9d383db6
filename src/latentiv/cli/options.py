"""Options that several commands share."""

import csv
from collections.abc import Callable
from typing import Any

import click

from latentiv.core.locations import is_url


class Location(click.Path):
    """A local path, which Click checks, or a URL, which is passed on as it is."""

    def convert(self, value: Any, param: Any, ctx: click.Context | None) -> Any:
        return value if is_url(value) else super().convert(value, param, ctx)


EXISTING = Location(exists=True, resolve_path=True)


def columns[Command: Callable[..., Any]](
    flag: str, help: str, metavar: str = "COLUMNS", required: bool = False
) -> Callable[[Command], Command]:
    """An option that lists columns, between commas or by being repeated."""

    def split(_context: Any, _option: Any, lists: tuple[str, ...]) -> tuple[str, ...]:
        # As a row of CSV, so that a name with a comma in it can be quoted.
        return tuple(name for row in csv.reader(lists) for name in row if name.strip())

    return click.option(
        flag, multiple=True, required=required, callback=split, metavar=metavar, help=help
    )


def level_option[Command: Callable[..., Any]](help: str) -> Callable[[Command], Command]:
    share = click.FloatRange(0, 1, min_open=True, max_open=True)
    return click.option("--level", type=share, default=0.95, show_default=True, help=help)


def _settings(_context: Any, _option: Any, pairs: tuple[str, ...]) -> dict[str, str] | None:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write NAME=VALUE, such as header-row=3.")
    found = (pair.split("=", 1) for pair in pairs)
    return {name.strip("-").replace("-", "_"): value for name, value in found} or None


def file_options[Command: Callable[..., Any]](command: Command) -> Command:
    """How to read FILE, and where else its rows' features may be."""
    options = [
        click.option(
            "--feature-file",
            type=EXISTING,
            help="Features from a second file: a .npy array in FILE's row order, or a table "
            "joined by --id, with samples as rows or as columns.",
        ),
        click.option("--id", metavar="COLUMN", help="The column that links the two tables."),
        click.option("--layer", metavar="NAME", help="The layer of an .h5ad file, in place of X."),
        click.option("--sheet", help="The workbook's sheet, if several hold a table."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option("--encoding", help="The text's encoding, such as cp1251."),
        click.option("--separator", help="Between cells: a character, tab, space or none."),
        click.option(
            "--header-row",
            type=click.IntRange(0),
            metavar="N",
            help="The row of column names; 0 if there is none.",
        ),
        click.option("--data-rows", metavar="FIRST-LAST", help="The rows that hold data: 4-603."),
        click.option("--date-format", metavar="FORMAT", help="How dates are written: %d/%m/%Y."),
        columns(
            "--missing-values", "Cells or value labels that mean missing: NA,-99,Refused.", "WORDS"
        ),
        columns("--numeric", "Columns that are amounts, though they look like codes: 007."),
        click.option(
            "--feature-options",
            multiple=True,
            callback=_settings,
            metavar="NAME=VALUE",
            help="One of the options above for the feature file alone: header-row=3.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command
