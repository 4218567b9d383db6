"""The `latentiv` command. Kedro finds `cli` here too, so `kedro fit` and the others also work.

Each command imports what it needs once its arguments are accepted, to keep help and refusals quick.
"""

import logging
from typing import Any

import click

from latentiv.cli.fit import fit
from latentiv.cli.predict import predict
from latentiv.errors import DivergenceError, InputError, NotIdentifiedError
from latentiv.studies.command import study

_INTERRUPTED = 130  # the shell's status for Ctrl-C


class _Commands(click.Group):
    """Gives whatever a user can put right as one message, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (InputError, NotIdentifiedError, DivergenceError, OSError) as error:
            raise click.ClickException(str(error)) from error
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
cli.add_command(study)


def main() -> None:
    logging.basicConfig(format="Warning: %(message)s", level=logging.WARNING)
    logging.getLogger().handlers[0].setLevel(logging.WARNING)
    cli()
