"""The commands gui and demo."""

import itertools
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from photoncraft.cli.console import say, with_bar
from photoncraft.errors import InputError
from photoncraft.files import staged

DEMO_PICTURE = Path("photoncraft-demo.png")


def gui(
    files: Annotated[
        list[Path] | None, Argument(help="By default a simulated sample.", show_default=False)
    ] = None,
) -> None:
    """Open napari with the docks."""
    from photoncraft.io.reading import read_all
    from photoncraft.samples import dim_cells

    stacks = [stack for path in files or () for stack in read_all(path)]
    if not _has_display():
        raise InputError(
            "There is no display to open napari on (`photoncraft denoise` needs none)."
        )
    from photoncraft.gui.launch import launch

    launch(stacks or [dim_cells()])


def demo(
    picture: Annotated[
        Path | None,
        Option(help=f"Save a before-and-after picture here. With no display, {DEMO_PICTURE}."),
    ] = None,
) -> None:
    """Denoise the simulated sample, and show it in napari or else in a picture."""
    from photoncraft.checks.figures import before_and_after
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.samples import dim_cells

    sample = dim_cells()
    denoiser = Denoiser(sample)
    clean = with_bar(denoiser.run())
    if picture or not _has_display():
        path = _free_name(picture or DEMO_PICTURE)
        middle = [len(sample) // 2]
        with staged(path, overwrite=False) as draft:
            draft.write_bytes(before_and_after(sample[middle], clean[middle]))
        say(f"A before-and-after picture was saved to {path}")
    if _has_display():
        from photoncraft.gui.launch import launch

        launch([sample], (denoiser, clean))
    else:
        say("There is no display to open napari on.")


def _has_display() -> bool:
    names = ("DISPLAY", "WAYLAND_DISPLAY")
    return sys.platform != "linux" or any(os.environ.get(name) for name in names)


def _free_name(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(name for name in itertools.chain([path], numbered) if not name.exists())
