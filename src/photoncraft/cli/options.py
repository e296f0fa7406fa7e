"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Inputs = Annotated[list[Path], Argument(help="Files, OME-Zarrs or folders.", show_default=False)]
Input = Annotated[
    Path, Argument(help="A file, an OME-Zarr or a folder of numbered frames.", show_default=False)
]
Axes = Annotated[
    str | None, Option(help="A letter for each axis, such as TCYX. By default from the file.")
]
ModelName = Annotated[str, Option(help="A shipped model's name, or a model file.")]
Noise = Annotated[
    Path | None, Option(help="The JSON that `calibrate --json` writes. By default measured.")
]
Strength = Annotated[float, Option(help="Multiplies the assumed noise variance.")]
Pool = Annotated[str, Option(help="The neighbouring frames to use: both, past or none.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dark = Annotated[
    Path | None, Option(help="A dark frame or stack, whose fixed pattern is taken off.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace outputs that exist. Inputs are never replaced.")
]
Seed = Annotated[int, Option(help="Seeds every random choice.")]


def loaded(**options: Any) -> dict[str, Any]:
    """The Python options, with the noise and dark files read."""
    from photoncraft.io.reading import read
    from photoncraft.noise.model import load_noise

    readers: dict[str, Any] = {"noise": load_noise, "dark": read}
    return {
        name: readers[name](value) if name in readers and value else value
        for name, value in options.items()
    }
