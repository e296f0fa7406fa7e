"""A stack's whole-frame motion as CSV."""

import csv
from pathlib import Path

from photoncraft.data.axes import MEANINGS
from photoncraft.files import staged
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.selection import EVERYTHING, Selection
from photoncraft.progress import Task

DECIMALS = 3  # of a pixel, which is finer than any shift is known


def saving_shifts(
    denoiser: Denoiser, path: Path, selection: Selection = EVERYTHING, *, overwrite: bool = False
) -> Task[None]:
    """Write a row for each chosen frame of each position and depth. Channels share one motion."""
    layout = denoiser.layout
    channel_axis = layout.find("C")
    within_row = (layout.pooled_axis, channel_axis, *denoiser.frame_axes)
    place_axes = [
        axis for axis, length in enumerate(layout.shape) if length > 1 and axis not in within_row
    ]
    headings = [MEANINGS.get(layout.axes[axis], "position") for axis in place_axes]
    if headings.count("position") > 1:
        headings = [f"{heading}_{number}" for number, heading in enumerate(headings)]
    frames = [0] if layout.pooled_axis is None else selection.indices(layout)[layout.pooled_axis]
    movies = {tuple(movie.key[axis] for axis in place_axes): movie for movie in denoiser.movies()}

    with (
        staged(path, overwrite=overwrite, inputs=denoiser.sources) as draft,
        draft.open("w", newline="", encoding="utf-8") as file,
    ):
        table = csv.writer(file)
        table.writerow([*headings, "frame", "y", "x"])
        for place, movie in movies.items():
            shifts = yield from denoiser.tracking(movie, frames[-1] + 1)
            for frame in frames:
                down_and_right = (f"{shift:z.{DECIMALS}f}" for shift in shifts[frame])
                table.writerow([*place, frame, *down_and_right])
