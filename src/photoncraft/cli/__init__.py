"""The `photoncraft` command. Heavy imports wait until a command runs, so that help is instant."""

import warnings
from typing import Annotated

import typer

from photoncraft import __version__
from photoncraft.cli import denoising, training, viewing
from photoncraft.cli.console import complain
from photoncraft.errors import describe_error

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    viewing.gui,
    denoising.denoise,
    denoising.calibrate,
    denoising.check,
    training.retrain,
    training.pretrain,
    viewing.demo,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _start(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Clean, still measurable pictures from photon-starved microscopy."""
    if version or not context.invoked_subcommand:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def main(arguments: list[str] | None = None) -> int:
    """Any failure is one line on stderr and a non-zero status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain(str(message))
            return app(arguments, prog_name="photoncraft", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception as error:
        is_usage = hasattr(error, "format_message")
        complain(f"{error.format_message()} See --help." if is_usage else describe_error(error))  # type: ignore[attr-defined]
        return 2 if is_usage else 1
