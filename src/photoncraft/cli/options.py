"""Options that several commands share, and turning them into settings."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, TypeVar

from typer import Argument, Context, Option

from photoncraft.errors import InputError
from photoncraft.networks.catalogue import SHIPPED
from photoncraft.noise.model import load_noise
from photoncraft.settings import DenoiseSettings
from photoncraft.training.patchcraft.settings import RetrainSettings

Settings = TypeVar("Settings", DenoiseSettings, RetrainSettings)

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
Align = Annotated[
    bool, Option("--align/--no-align", help="Follow the sample's motion when frames are pooled.")
]
Stabilise = Annotated[
    bool, Option("--stabilise", help="Also take the whole-frame motion out of the result.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
Dark = Annotated[
    Path | None, Option(help="A dark frame or stack, whose fixed pattern is taken off.")
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace outputs that exist. Inputs are never replaced.")
]
Seed = Annotated[int, Option(help="Seeds every random choice.")]


def settings_from(context: Context, kind: type[Settings]) -> Settings:
    """A command's settings, with the noise and dark files read."""
    from photoncraft.io.reading import read

    values = {field.name: context.params.get(field.name) for field in fields(kind)}
    if values["noise"] is not None:
        values["noise"] = load_noise(values["noise"])
    if values["dark"] is not None:
        values["dark"] = read(values["dark"])
    return kind(**{name: value for name, value in values.items() if value is not None})


def files_behind(settings: DenoiseSettings | RetrainSettings, noise: Path | None) -> list[Path]:
    """The noise file, dark frames and model file. They are inputs, and are never overwritten."""
    files = [*getattr(settings.dark, "sources", ()), *model_files(str(settings.model))]
    return files if noise is None else [*files, noise]


def model_files(model: str | None) -> list[Path]:
    """The file that a model option names, if it names one."""
    return [] if model is None or model in SHIPPED else [Path(model)]


def refuse_together(**options: object) -> None:
    """Refuse options of which one would have no effect beside another."""
    given = [f"--{name}" for name, value in options.items() if value is not None]
    if len(given) > 1:
        raise InputError(f"Give only one of {' and '.join(given)}.")
