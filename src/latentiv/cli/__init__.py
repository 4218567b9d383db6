"""The `latentiv` command. Kedro finds `cli` here too, so `kedro fit` and the others also work.

Each command imports what it needs once its arguments are accepted, to keep help and refusals quick.
"""

import atexit
import gc
import logging
import re
import sys
import warnings
from io import TextIOWrapper
from typing import Any

import click

from latentiv.cli.best import best
from latentiv.cli.fit import fit
from latentiv.cli.predict import predict
from latentiv.errors import DivergenceError, InputError, NotIdentifiedError
from latentiv.studies.command import study

_INTERRUPTED = 130  # the shell's status for Ctrl-C
# The library's advice, such as missing="drop", has another spelling here.
_KEYWORD = re.compile(r'\b(missing|device|effort|encoder|first_stage|second_stage)="(\w+)"')
_FILE_OPTION = re.compile(
    "`(categorical|data_rows|date_format|decimal|encoding|feature_options|header_row|id"
    "|missing_values|numeric|separator|sheet)`"
)

# Only commands import this module. Their libraries leave a million objects that are never garbage,
# which the collector would walk many times during the imports and again at exit.
gc.set_threshold(100_000)
atexit.register(gc.freeze)


def _in_command_words(message: str) -> str:
    message = message.replace("`feature_distance`", "`--distance`")
    message = _KEYWORD.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2]}", message)
    return _FILE_OPTION.sub(lambda found: f"`--{found[1].replace('_', '-')}`", message)


class _Commands(click.Group):
    """Gives whatever a user can put right as one message, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (InputError, NotIdentifiedError, DivergenceError) as error:
            raise click.ClickException(_in_command_words(str(error))) from error
        except OSError as error:
            place = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{place}") from error
        except MemoryError as error:
            raise click.ClickException(f"Out of memory. {error}") from error
        except KeyboardInterrupt:
            click.echo("\nInterrupted. Earlier results are unchanged.", err=True)
            context.exit(_INTERRUPTED)


@click.group("latentiv", _Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="latentiv")
def cli() -> None:
    """Causal effects of a hidden treatment, from features and instruments."""


cli.add_command(fit)
cli.add_command(predict)
cli.add_command(best)
cli.add_command(study)


def _show_warning(message: Warning | str, *_where: Any, **_more: Any) -> None:
    logging.warning("%s", _in_command_words(str(message)))


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # a column's name may not be in its code page
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="Warning: %(message)s")
    warnings.showwarning = _show_warning
    cli(windows_expand_args=False)  # a pattern such as gene_* names columns, never files
