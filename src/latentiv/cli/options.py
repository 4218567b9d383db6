"""Options that several commands share."""

import csv
from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])


class Location(click.Path):
    """A local path, which Click checks, or a URL, which is passed on as it is."""

    def convert(self, value: Any, param: Any, ctx: click.Context | None) -> Any:
        return value if "://" in str(value) else super().convert(value, param, ctx)


EXISTING = Location(exists=True, resolve_path=True)


def columns(flag: str, help: str, required: bool = False) -> Callable[[Command], Command]:
    """An option that lists columns, between commas or by being repeated."""

    def split(_context: Any, _option: Any, lists: tuple[str, ...]) -> tuple[str, ...]:
        # As a row of CSV, so that a name with a comma in it can be quoted.
        return tuple(name for row in csv.reader(lists) for name in row if name.strip())

    return click.option(
        flag, multiple=True, required=required, callback=split, metavar="COLUMNS", help=help
    )


def file_options(command: Command) -> Command:
    """How to read FILE, and where else its rows' features may be."""
    options = [
        click.option(
            "--feature-file",
            type=EXISTING,
            help="Features from a second file: a .npy array in FILE's row order, or a table "
            "joined by --id, with samples as rows or as columns.",
        ),
        click.option("--id", metavar="COLUMN", help="The column that links the two tables."),
        click.option("--sheet", help="The workbook's sheet, if several hold a table."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option("--encoding", help="The text's encoding, such as cp1251."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
