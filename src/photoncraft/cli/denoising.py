"""The commands denoise, calibrate and check."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Context, Exit, Option

from photoncraft.cli import options as shared
from photoncraft.cli.console import complain, complain_of, say, show_table, with_bar
from photoncraft.errors import InputError
from photoncraft.files import unchanged
from photoncraft.io.formats import FORMATS, stem
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings

Output = Annotated[
    Path, Option("--output", "-o", help=f"A folder, or a file: {', '.join(FORMATS.values())}.")
]
SharedNoise = Annotated[
    bool, Option("--shared-noise", help="Measure one noise model on all files.")
]
Frames = Annotated[
    str | None, Option(metavar="START:STOP", help="Only these frames, from 0 and without STOP.")
]
Region = Annotated[str | None, Option(metavar="Y0:Y1,X0:X1", help="Only these rows and columns.")]
Channels = Annotated[str | None, Option(metavar="0,2", help="Only these channels, from 0.")]
Dtype = Annotated[
    str, Option(help="float32, input, or a type such as uint16 (rounded and clipped).")
]
Format = Annotated[str, Option(help=f"For a folder of results: auto, {', '.join(FORMATS)}.")]
Report = Annotated[
    bool,
    Option("--report", help="Write an HTML report beside each result, or to a .html named next."),
]
Shifts = Annotated[
    Path | None, Option(help="Save each frame's shift: to a .csv, or to a folder of them.")
]
Scheduler = Annotated[str | None, Option(help="The address of a dask.distributed scheduler.")]


def denoise(
    context: Context,
    inputs: shared.Inputs,
    output: Output,
    axes: shared.Axes = None,
    model: shared.ModelName = DEFAULT_MODEL,
    noise: shared.Noise = None,
    shared_noise: SharedNoise = False,
    strength: shared.Strength = 1.0,
    pool: shared.Pool = "both",
    align: shared.Align = True,
    stabilise: shared.Stabilise = False,
    device: shared.Device = "auto",
    dark: shared.Dark = None,
    frames: Frames = None,
    region: Region = None,
    channels: Channels = None,
    dtype: Dtype = "float32",
    format: Format = "auto",
    report: Report = False,
    shifts: Shifts = None,
    scheduler: Scheduler = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Denoise files. A rerun into the same folder skips those that are finished."""
    from photoncraft.batch.run import FileBatch
    from photoncraft.batch.summary import table, totals
    from photoncraft.devices import choose_device
    from photoncraft.inference.selection import Selection

    # A flag cannot take an optional value, so the page that follows --report arrives as an input.
    page = next((path for path in inputs if report and path.suffix.lower() == ".html"), None)
    settings = shared.settings_from(context, DenoiseSettings)
    batch = FileBatch(
        [path for path in inputs if path != page],
        output,
        settings,
        shared_noise=shared_noise,
        dtype=dtype,
        format=format,
        overwrite=overwrite,
        report=page or report,
        shifts=shifts,
        scheduler=scheduler,
        selection=Selection.parse(frames, region, channels),
        protected=tuple(shared.files_behind(settings, noise)),
    )
    outcomes = with_bar(batch.run())
    failures = [outcome for outcome in outcomes if outcome.status == "failed"]
    if len(outcomes) > 1 or not failures:
        show_table(table(outcomes))
        say(f"{totals(outcomes)} Device: {scheduler or choose_device(device)}")
    for outcome in failures:
        complain_of(outcome.error, outcome.note)
    raise Exit(1 if failures else 0)


def calibrate(
    input: shared.Input,
    axes: shared.Axes = None,
    dark: shared.Dark = None,
    series: Annotated[int | None, Option(help="Which series, in a file with several.")] = None,
    json: Annotated[bool, Option("--json", help="Print the JSON that --noise takes.")] = False,
) -> None:
    """Measure each channel's noise."""
    from photoncraft.io.reading import read
    from photoncraft.noise.model import to_json
    from photoncraft.sensor.detector import characterise

    stack = read(input, series=series)
    settings = DenoiseSettings(axes=axes, dark=None if dark is None else read(dark))
    layout = stack.layout(axes)
    detector = characterise(stack, layout, settings)
    remarks = [f"{stack.name} {note}." for note in stack.notes] + detector.corrections()
    if json:
        if layout.guess:
            complain(layout.caution)
        for remark in remarks:
            complain(remark)
        print(to_json(list(detector.noise)))
        return
    say(f"Axes {layout}, shape {layout.shape}", *remarks)
    for number, noise in enumerate(detector.noise, 1):
        say(f"Channel {number}: gain {noise.gain:.4g}, zero level {noise.zero:.5g}; {noise}")


def check(
    context: Context,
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
    align: shared.Align = True,
    stabilise: shared.Stabilise = False,
    device: shared.Device = "auto",
    dark: shared.Dark = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Say what denoising with these settings does to a raw file."""
    from photoncraft.checks.export import checking
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.io.reading import read, read_all

    if labels and not output:
        raise InputError("The traces of --labels need a folder to go to: add -o FOLDER.")
    settings = shared.settings_from(context, DenoiseSettings)
    protected = shared.files_behind(settings, noise)
    regions = None
    if labels:
        protected.append(labels)
        regions = read(labels)[...].squeeze()
    stacks = read_all(input)
    for number, stack in enumerate(stacks):
        stack = replace(stack, sources=(*stack.sources, *protected))
        denoiser = Denoiser.from_settings(stack, settings)
        for caution in denoiser.cautions():
            complain(str(caution))
        say(*denoiser.detector.corrections())
        name = stem(input) if len(stacks) == 1 else f"{stem(input)}_series{number}"
        prefix = output / name if output else None
        task = checking(denoiser, prefix, regions, overwrite)
        for title, summary in with_bar(unchanged(task, stack.sources)).items():
            say(f"{stack.name}, {title}", f"  {summary}", f"  {summary.flag_sentence}")
