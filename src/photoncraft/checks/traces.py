"""Mean brightness over time, raw beside denoised. Importing this loads no torch."""

from __future__ import annotations

import csv
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import ndimage

from photoncraft.data.regions import Region
from photoncraft.data.stack import Movie
from photoncraft.data.units import in_microns_or_seconds
from photoncraft.errors import InputError
from photoncraft.files import staged
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.data.lazy import IndexableArray
    from photoncraft.inference.denoiser import Denoiser

Pixels = tuple[np.ndarray, np.ndarray]  # rows and columns
FrameSource = Callable[[int, Region], np.ndarray]  # a region of a denoised frame (colours, Y, X)

BASELINE_PERCENTILE = 20  # of a denoised trace: its F0, which stays put while events are rare


@dataclass(frozen=True)
class Traces:
    """The mean of each region in each frame. NaN where all its pixels are missing."""

    names: list[str]
    frames: range
    raw: np.ndarray  # (frame, region)
    denoised: np.ndarray
    interval: float | None = None  # between frames
    unit: str = ""  # of the interval
    zero: float = 0.0  # the level of no light
    is_relative: bool = False

    @property
    def times(self) -> np.ndarray:
        """Of each frame, in the unit of `time_label`."""
        return np.array(self.frames) * (self.interval or 1)

    @property
    def time_label(self) -> str:
        """Seconds wherever the file gives a unit of time."""
        return f"time ({self.unit or 'unknown unit'})" if self.interval else "frame"

    @property
    def value_label(self) -> str:
        """The unit of `raw` and `denoised`."""
        return "dF/F" if self.is_relative else "counts"

    def relative(self) -> Self:
        """As dF/F. Both take their F0 from the denoised trace. NaN where that holds no light."""
        if self.is_relative:
            return self
        baseline = np.full(len(self.names), np.nan)
        is_known = np.isfinite(self.denoised).any(0)
        baseline[is_known] = np.nanpercentile(self.denoised[:, is_known], BASELINE_PERCENTILE, 0)
        light = np.where(baseline > self.zero, baseline - self.zero, np.nan)
        raw = (self.raw - baseline) / light
        return replace(self, raw=raw, denoised=(self.denoised - baseline) / light, is_relative=True)

    def save(self, path: Path, *, overwrite: bool = False) -> None:
        """As CSV. Each heading starts with a word of ours, so no name can pass for a formula."""
        unit = f" ({self.value_label})" if self.is_relative else ""
        headings = [f"{kind} {name}{unit}" for name in self.names for kind in ("raw", "denoised")]
        values = np.stack([self.raw, self.denoised], -1).reshape(len(self.frames), -1)
        if self.interval:
            headings.insert(0, self.time_label)
            values = np.column_stack([self.times, values])
        with (
            staged(path, overwrite=overwrite) as draft,
            draft.open("w", newline="", encoding="utf-8-sig") as file,
        ):
            table = csv.writer(file)
            table.writerow(["frame", *headings])
            for frame, row in zip(self.frames, values, strict=True):
                table.writerow([frame, *(f"{number:.7g}" for number in row)])


class Tracer:
    """Averages regions in the frames that it is shown. Colours are averaged too.

    With `shifts`, the sample's displacement (rows, columns) in each frame of the movie, the
    regions move with it from where they were in frame `drawn_at`. They move by whole pixels, so
    that raw values are never resampled.
    """

    def __init__(
        self,
        movie: Movie,
        regions: dict[str, Pixels],
        frames: range | None = None,
        shifts: np.ndarray | None = None,
        drawn_at: int = 0,
    ) -> None:
        if not regions:
            raise InputError("There are no regions on the image: draw a shape or paint a label.")
        self.frames = frames or range(len(movie))
        self.movie = movie
        self._names = list(regions)
        self._pixels = np.concatenate([np.transpose(pixels) for pixels in regions.values()])
        sizes = [len(rows) for rows, _ in regions.values()]
        self._region_of_pixel = np.repeat(np.arange(len(regions)), sizes)
        self._moves = np.zeros((len(movie), 2), int)
        if shifts is not None:
            self._moves[:] = np.rint(shifts - shifts[drawn_at])
        self._means = np.full((2, len(self.frames), len(regions)), np.nan)

    def see(self, time: int, denoised: np.ndarray) -> None:
        """Average one whole denoised frame (colours, Y, X)."""
        self.read(time, lambda _, region: denoised[:, *region])

    def read(self, time: int, denoised: FrameSource) -> None:
        """Average one frame. Pixels that are missing or have left the image are left out."""
        pixels = self._pixels + self._moves[time]
        is_inside = ((pixels >= 0) & (pixels < self.movie.frame_shape)).all(1)
        if not is_inside.any():
            return
        pixels = pixels[is_inside]
        corner = pixels.min(0)
        rows, columns = map(slice, corner.tolist(), (pixels.max(0) + 1).tolist())
        parts = (self.movie.frame(time)[:, rows, columns], denoised(time, (rows, columns)))
        for means, part in zip(self._means, parts, strict=True):
            values = part[: len(self.movie.channels), *(pixels - corner).T].mean(0, dtype="f8")
            is_known = np.isfinite(values)
            regions = self._region_of_pixel[is_inside][is_known]
            sums = np.bincount(regions, values[is_known], len(self._names))
            counts = np.bincount(regions, minlength=len(self._names))
            np.divide(sums, counts, out=means[self.frames.index(time)], where=counts > 0)

    def traces(self, zero: float = 0.0) -> Traces:
        """What has been seen, given the level of no light."""
        layout = self.movie.layout
        stack = self.movie.stack.relabelled(layout.axes)
        interval = None
        unit = None
        if layout.time is not None and "T" in stack.scale:
            interval, unit = in_microns_or_seconds(stack.scale["T"], stack.units.get("T", ""))
        raw, denoised = self._means
        return Traces(self._names, self.frames, raw, denoised, interval, unit or "", zero)


def trace(
    movie: Movie,
    denoised: FrameSource,
    regions: dict[str, Pixels],
    frames: range | None = None,
    *,
    shifts: np.ndarray | None = None,
    drawn_at: int = 0,
    zero: float = 0.0,
) -> Task[Traces]:
    """Run a `Tracer` over some frames, by default all."""
    tracer = Tracer(movie, regions, frames, shifts, drawn_at)
    for done, time in enumerate(tracer.frames, 1):
        tracer.read(time, denoised)
        yield Progress("Tracing", done, len(tracer.frames))
    return tracer.traces(zero)


def labelled_regions(labels: np.ndarray, frame_shape: tuple[int, int]) -> dict[str, Pixels]:
    """The pixels of each label but 0."""
    if labels.shape != frame_shape or labels.dtype.kind not in "biu":
        raise InputError(
            f"Labels must be one plane of whole numbers, {frame_shape} as the frames are."
        )
    found = ndimage.value_indices(labels.astype(np.int64), ignore_value=0)
    return {f"label {value}": pixels for value, pixels in found.items()}


def dark_level(denoiser: Denoiser, movie: Movie) -> float:
    """The counts that no light gives, or 0 where the noise does not show that."""
    noise = [denoiser.noise[channel] for channel in movie.channels]
    return float(np.mean([model.offset if model.depends_on_brightness else 0 for model in noise]))


def computed(denoiser: Denoiser, movie: Movie) -> FrameSource:
    """Denoised frames, where no finished result holds them."""
    engine = denoiser.engine(movie)
    return lambda time, region: engine.frame(time, region).values


def stored(result: IndexableArray, movie: Movie) -> FrameSource:
    """Denoised frames from a finished result."""
    finished = replace(movie, stack=replace(movie.stack, data=result))
    return lambda time, region: finished.frame(time)[:, *region]
