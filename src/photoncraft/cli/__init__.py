"""The `photoncraft` command. Heavy imports wait until a command runs, so that help is instant."""

import logging
import sys
from typing import Annotated

import typer

from photoncraft import __version__
from photoncraft.cli import denoising, doctor, training, viewing, watching
from photoncraft.cli.console import complain, complain_of, messages_on_stderr
from photoncraft.errors import describe_error, is_bug

DEBUG_FLAG = "--debug"
# Exit statuses, as shells know them.
FAILED = 1
MISUSED = 2
INTERRUPTED = 130

log = logging.getLogger(__name__)

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    viewing.gui,
    denoising.denoise,
    watching.watch,
    denoising.calibrate,
    denoising.check,
    training.retrain,
    training.pretrain,
    viewing.demo,
    doctor.doctor,
):
    app.command(epilog=f"{DEBUG_FLAG} prints the traceback of any failure.")(command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
    # Only for the help: `main` takes it from anywhere on the line.
    debug: Annotated[bool, typer.Option(DEBUG_FLAG, help="Print failures' tracebacks.")] = False,
) -> None:
    """Clean, still measurable pictures from photon-starved microscopy."""
    if version:
        print(__version__)
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())


def main(arguments: list[str] | None = None) -> int:
    """Run a command line, and return its exit status. Any failure is one line on stderr."""
    arguments = sys.argv[1:] if arguments is None else arguments
    others = [argument for argument in arguments if argument != DEBUG_FLAG]
    with messages_on_stderr(with_tracebacks=DEBUG_FLAG in arguments):
        try:
            return app(others, prog_name="photoncraft", standalone_mode=False) or 0
        except (KeyboardInterrupt, typer.Abort):
            return INTERRUPTED
        except typer.TyperException as error:
            complain(f"{error.format_message()} See --help.")
            return MISUSED
        except Exception as error:
            level = logging.ERROR if is_bug(error) else logging.DEBUG
            log.log(level, "The command failed.", exc_info=error)
            complain_of(error, describe_error(error))
            return FAILED
