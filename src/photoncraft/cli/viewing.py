"""gui and demo."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from photoncraft.cli.console import say, with_bar
from photoncraft.errors import InputError
from photoncraft.files import staged


def _has_display() -> bool:
    return sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )


def gui(
    files: Annotated[
        list[Path] | None, Argument(help="By default a simulated sample.", show_default=False)
    ] = None,
) -> None:
    """Open napari with the docks."""
    from photoncraft.io.reading import read_all
    from photoncraft.samples import dim_cells

    stacks = [stack for path in files or () for stack in read_all(path)] or [dim_cells()]
    if not _has_display():
        raise InputError("There is no display to open napari on. `photoncraft denoise` needs none.")
    from photoncraft.gui.launch import launch

    launch(stacks)


def demo(
    picture: Annotated[Path, Option(help="Where the picture goes.")] = Path("photoncraft-demo.png"),
) -> None:
    """Denoise the simulated sample and open it in napari. With no display, save a before-and-after picture."""
    from photoncraft.checks.figures import before_and_after
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.samples import dim_cells

    denoiser = Denoiser(sample := dim_cells())
    clean = with_bar(denoiser.run())
    if _has_display():
        from photoncraft.gui.launch import launch

        launch([sample], (denoiser, clean))
        return
    names = (
        picture.with_stem(f"{picture.stem}-{number}") if number > 1 else picture
        for number in range(1, sys.maxsize)
    )
    free = next(name for name in names if not name.exists())
    with staged(free, overwrite=False) as draft:
        draft.write_bytes(before_and_after(sample[30:31], clean[30:31]))
    say(f"There is no display, so a before-and-after picture was saved to {free}")
