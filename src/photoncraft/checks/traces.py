"""Mean brightness over time, raw beside denoised."""

import csv
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import ndimage

from photoncraft.data.stack import Movie
from photoncraft.errors import InputError
from photoncraft.files import staged
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

Region = tuple[slice, slice]
Pixels = tuple[np.ndarray, np.ndarray]  # rows and columns


@dataclass(frozen=True)
class Traces:
    names: list[str]
    frames: range
    raw: np.ndarray  # (frame, region)
    denoised: np.ndarray
    interval: float | None = None
    unit: str = ""

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """As CSV. Each heading starts with a word of ours, so that no name can be taken for a formula."""
        headings = [f"{kind} {name}" for name in self.names for kind in ("raw", "denoised")]
        times = [f"time ({self.unit or 'unknown unit'})"] if self.interval else []
        values = np.stack([self.raw, self.denoised], -1).reshape(len(self.frames), -1)
        with (
            staged(path, overwrite=overwrite) as draft,
            draft.open("w", newline="", encoding="utf-8-sig") as file,
        ):
            table = csv.writer(file)
            table.writerow(["frame", *times, *headings])
            for frame, row in zip(self.frames, values, strict=True):
                numbers = [frame * self.interval, *row] if self.interval else row
                table.writerow([frame, *(f"{number:.7g}" for number in numbers)])


def labelled_regions(labels: np.ndarray, frame_shape: tuple[int, int]) -> dict[str, Pixels]:
    if labels.shape != frame_shape or labels.dtype.kind not in "biu":
        raise InputError(
            f"Labels must be one plane of whole numbers, {frame_shape} as the frames are."
        )
    found = ndimage.value_indices(labels.astype(np.int64), ignore_value=0)
    return {f"label {value}": pixels for value, pixels in found.items()}


def bounds(regions: Iterable[Pixels]) -> Region:
    rows, columns = map(np.concatenate, zip(*regions, strict=True))
    return slice(int(rows.min()), int(rows.max()) + 1), slice(
        int(columns.min()), int(columns.max()) + 1
    )


def computed(denoiser: "Denoiser", movie: Movie) -> Callable[[int, Region], np.ndarray]:
    """Denoised frames for `trace`, where no finished result holds them."""
    engine = denoiser.engine(movie)
    return lambda time, box: engine.frame(time, box).values


def stored(result: Any, movie: Movie) -> Callable[[int, Region], np.ndarray]:
    """Denoised frames for `trace`, from a finished result."""
    finished = replace(movie, stack=replace(movie.stack, data=result))
    return lambda time, box: finished.frame(time)[:, *box]


def trace(
    movie: Movie,
    denoised: Callable[[int, Region], np.ndarray],
    regions: dict[str, Pixels],
    frames: range | None = None,
) -> Task[Traces]:
    """`denoised(time, box)` gives that part of a denoised frame. Colours are averaged, and missing pixels left out."""
    if not regions:
        raise InputError("There are no regions on the image. Draw a shape or paint a label first.")
    box, frames, colours = (
        bounds(regions.values()),
        frames or range(len(movie)),
        len(movie.channels),
    )
    means = np.empty((2, len(frames), len(regions)))
    for row, time in enumerate(frames):
        both = np.array([movie.frame(time)[:colours, *box], denoised(time, box)[:colours]], "f8")
        for column, (rows, columns) in enumerate(regions.values()):
            values = np.ma.masked_invalid(
                both[..., rows - box[0].start, columns - box[1].start].reshape(2, -1)
            )
            means[:, row, column] = values.mean(1).filled(np.nan)
        yield Progress("Tracing", row + 1, len(frames))
    stack = movie.stack.relabelled(movie.layout.axes)
    interval = stack.scale.get("T") if movie.layout.pooled_axis == movie.layout.find("T") else None
    return Traces(list(regions), frames, means[0], means[1], interval, stack.units.get("T", ""))
