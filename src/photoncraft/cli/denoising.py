"""denoise, calibrate and check."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from photoncraft.cli import options as shared
from photoncraft.cli.console import complain, say, show_table, with_bar
from photoncraft.errors import InputError
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings


def denoise(
    inputs: shared.Inputs,
    output: Annotated[
        Path, Option("--output", "-o", help="A .tif, .ome.tif or .ome.zarr, or a folder.")
    ],
    axes: shared.Axes = None,
    model: shared.ModelName = DEFAULT_MODEL,
    noise: shared.Noise = None,
    shared_noise: Annotated[
        bool, Option("--shared-noise", help="Measure one noise model on all files.")
    ] = False,
    strength: shared.Strength = 1.0,
    pool: shared.Pool = "both",
    device: shared.Device = "auto",
    dark: shared.Dark = None,
    dtype: Annotated[
        str, Option(help="float32, input, or a type such as uint16 (rounded and clipped).")
    ] = "float32",
    format: Annotated[str, Option(help="In a folder: auto, tiff, ome-tiff or ome-zarr.")] = "auto",
    report: Annotated[
        bool,
        Option(
            "--report", help="Write an HTML report beside each result, or to a .html named next."
        ),
    ] = False,
    scheduler: Annotated[
        str | None, Option(help="The address of a dask.distributed scheduler.")
    ] = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Denoise files. A rerun into the same folder skips those that are finished."""
    from photoncraft.batch.run import FileBatch
    from photoncraft.batch.summary import table, totals
    from photoncraft.devices import choose_device

    page = next((path for path in inputs if report and path.suffix.lower() == ".html"), None)
    options = shared.loaded(
        axes=axes, model=model, noise=noise, strength=strength, pool=pool, dark=dark
    )
    where = device if scheduler else choose_device(device)
    files = [path for path in inputs if path != page]
    batch = FileBatch(
        files,
        output,
        DenoiseSettings(**options, device=device),
        shared_noise,
        dtype,
        format,
        overwrite,
        page or report,
        scheduler,
    )
    outcomes = with_bar(batch.run())
    failures = [outcome for outcome in outcomes if outcome.status == "failed"]
    if len(outcomes) > 1 or not failures:
        show_table(table(outcomes))
        say(f"{totals(outcomes)} Device: {scheduler or where}")
    for outcome in failures:
        complain(outcome.note)
    raise Exit(bool(failures))


def calibrate(
    input: shared.Input,
    axes: shared.Axes = None,
    series: Annotated[int | None, Option(help="Which series, in a file with several.")] = None,
    json: Annotated[bool, Option("--json", help="Print the JSON that --noise takes.")] = False,
) -> None:
    """Measure each channel's noise."""
    from photoncraft.io.reading import read
    from photoncraft.noise.calibration import calibrate_channels
    from photoncraft.noise.model import to_json

    stack = read(input, series=series)
    channels = calibrate_channels(stack, layout := stack.layout(axes))
    if json:
        print(to_json(channels))
        return
    say(f"Axes {layout}, shape {layout.shape}")
    for number, noise in enumerate(channels, 1):
        say(f"Channel {number}: gain {noise.gain:.4g}, zero level {noise.zero:.5g}; {noise}")


def check(
    input: shared.Input,
    output: Annotated[
        Path | None, Option("--output", "-o", help="A folder for the removed and pooled stacks.")
    ] = None,
    labels: Annotated[
        Path | None, Option(help="A label image, whose regions' traces go to the folder as CSV.")
    ] = None,
    axes: shared.Axes = None,
    model: shared.ModelName = DEFAULT_MODEL,
    noise: shared.Noise = None,
    strength: shared.Strength = 1.0,
    pool: shared.Pool = "both",
    device: shared.Device = "auto",
    dark: shared.Dark = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Say what denoising with these settings does to a raw file."""
    from photoncraft.checks.export import exporting
    from photoncraft.checks.summary import channel_movies, summarise
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.io.formats import stem
    from photoncraft.io.reading import read, read_all

    if labels and not output:
        raise InputError("Traces need a folder to go to: add -o FOLDER.")
    options = shared.loaded(
        axes=axes, model=model, noise=noise, strength=strength, pool=pool, device=device, dark=dark
    )
    stacks = read_all(input)
    for number, stack in enumerate(stacks):
        denoiser = Denoiser(stack, **options)
        for title, movie in channel_movies(denoiser).items():
            summary = with_bar(summarise(denoiser, movie))
            say(f"{stack.name}, {title}\n  {summary}\n  {summary.flag_sentence}")
        if output:
            prefix = output / (stem(input) + f"_series{number}" * (len(stacks) > 1))
            with_bar(
                exporting(
                    denoiser, prefix, read(labels)[...].squeeze() if labels else None, overwrite
                )
            )
