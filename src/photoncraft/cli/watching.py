"""The command watch."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from photoncraft.batch import SETTLE_SECONDS
from photoncraft.batch.summary import Outcome, table, totals
from photoncraft.cli import denoising
from photoncraft.cli import options as shared
from photoncraft.cli.console import complain_of, say, show_table, with_bar
from photoncraft.progress import Progress, relayed
from photoncraft.settings import DEFAULT_MODEL, DenoiseSettings

GROWTH_LINE_SECONDS = 10  # between two lines about one growing input

Folder = Annotated[
    Path, Argument(help="The folder that the microscope writes to.", show_default=False)
]
Output = Annotated[Path, Option("--output", "-o", help="A folder for the results.")]
Report = Annotated[bool, Option("--report", help="Write an HTML report beside each result.")]
Shifts = Annotated[Path | None, Option(help="A folder for each result's shifts, as CSV.")]
Settle = Annotated[
    float, Option(metavar="SECONDS", help="A file counts as finished when it is quiet this long.")
]
UntilQuiet = Annotated[
    float | None,
    Option(metavar="SECONDS", help="Finish and exit when nothing has changed for this long."),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace results of other settings or of other data.")
]


def watch(
    context: Context,
    folder: Folder,
    output: Output,
    axes: shared.Axes = None,
    model: shared.ModelName = DEFAULT_MODEL,
    noise: shared.Noise = None,
    strength: shared.Strength = 1.0,
    pool: shared.Pool = "both",
    align: shared.Align = True,
    stabilise: shared.Stabilise = False,
    device: shared.Device = "auto",
    dark: shared.Dark = None,
    region: denoising.Region = None,
    channels: denoising.Channels = None,
    dtype: denoising.Dtype = "float32",
    format: denoising.Format = "auto",
    report: Report = False,
    shifts: Shifts = None,
    settle: Settle = SETTLE_SECONDS,
    until_quiet: UntilQuiet = None,
    overwrite: Overwrite = False,
) -> None:
    """Denoise files as they appear in a folder, and follow those that grow. Ctrl-C stops it."""
    from photoncraft.batch.run import FileBatch
    from photoncraft.batch.watch import FolderWatch
    from photoncraft.inference.selection import Selection

    settings = shared.settings_from(context, DenoiseSettings)
    batch = FileBatch(
        [folder],
        output,
        settings,
        dtype=dtype,
        format=format,
        overwrite=overwrite,
        report=report,
        shifts=shifts,
        selection=Selection.parse(None, region, channels),
        protected=tuple(shared.files_behind(settings, noise)),
    )
    watching = FolderWatch(batch, settle, until_quiet)
    say(f"Watching {folder}. Results go to {output}. Ctrl-C stops.")
    try:
        outcomes = with_bar(relayed(watching.run(), _Log().note))
    except KeyboardInterrupt:
        say(f"Stopped: {totals(watching.outcomes)} The same command goes on from here.")
        raise
    if outcomes:
        show_table(table(outcomes))
    say(totals(outcomes))
    raise Exit(1 if any(outcome.status == "failed" for outcome in outcomes) else 0)


class _Log:
    """Prints a line for each thing that happens."""

    def __init__(self) -> None:
        self._growth_told: dict[str, float] = {}

    def note(self, progress: Progress) -> Progress:
        for outcome in progress.detail.outcomes if progress.detail else ():
            self._tell(outcome)
        return progress

    def _tell(self, outcome: Outcome) -> None:
        if outcome.status == "failed":
            complain_of(outcome.error, outcome.note)
            return
        if outcome.status == "growing":
            told = self._growth_told.get(outcome.name)
            if told is not None and time.monotonic() - told < GROWTH_LINE_SECONDS:
                return
            self._growth_told[outcome.name] = time.monotonic()
        result = f" -> {outcome.output}" if outcome.output else ""
        note = f" ({outcome.note})" if outcome.note else ""
        say(f"{time.strftime('%H:%M:%S')} {outcome.status}: {outcome.name}{result}{note}")
