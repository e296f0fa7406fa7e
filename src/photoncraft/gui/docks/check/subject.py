"""One movie of a result beside its raw data, and what can be measured on the two. Needs no Qt.

A result may be a part of the raw stack, and may be stabilised. Everything here is measured in the
raw stack's coordinates, and moved to the result's only to be shown.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.checks.traces import FrameSource, Traces, computed, dark_level, trace
from photoncraft.data.lazy import IndexableArray
from photoncraft.data.regions import Region
from photoncraft.data.stack import Movie
from photoncraft.data.units import in_microns_or_seconds
from photoncraft.gui.composite import Position
from photoncraft.gui.docks.check.regions import Roi
from photoncraft.gui.state import Provenance
from photoncraft.inference.selection import EVERYTHING
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.checks.findings import Summary
    from photoncraft.inference.denoiser import Denoiser


class Checked(NamedTuple):
    """A summary, and where its flags lie on the result."""

    summary: Summary
    places: np.ndarray  # (flag, axis of the stack)
    sizes: list[float]  # pixels


@dataclass(frozen=True)
class Subject:
    """The movie of one channel, position and depth."""

    provenance: Provenance
    position: Position  # in the raw stack, with 0 for time and for the frame's own axes

    @property
    def denoiser(self) -> Denoiser:
        """Of the whole raw stack."""
        return self.provenance.denoiser

    @property
    def movie(self) -> Movie:
        """The raw frames."""
        return self.denoiser.movie_at(self.position)

    @property
    def indices(self) -> list[Sequence[int]]:
        """Those of the raw stack that the result has, on each axis."""
        return self.provenance.selection.indices(self.denoiser.layout)

    @property
    def frames(self) -> range:
        """Those that the result has."""
        return range(len(self.movie))[self.provenance.selection.frames]

    @property
    def is_stabilised(self) -> bool:
        """Whether the result's frames have been moved off the raw ones."""
        return self.denoiser.settings.stabilise

    @property
    def has_motion(self) -> bool:
        """Whether the sample's motion is measured. Planes of a volume are no motion."""
        is_time_lapse = self.denoiser.layout.time is not None and len(self.movie) > 1
        return self.is_stabilised or (is_time_lapse and self.denoiser.settings.align)

    @property
    def seconds_per_frame(self) -> float | None:
        """None if the file does not say."""
        layout = self.denoiser.layout
        stack = self.denoiser.stack.relabelled(layout.axes)
        if layout.time is None or "T" not in stack.scale:
            return None
        interval, unit = in_microns_or_seconds(stack.scale["T"], stack.units.get("T", ""))
        return interval if unit == "s" else None

    def position_at(self, time: int) -> Position:
        """Of one of its frames."""
        axis = self.denoiser.layout.pooled_axis
        return tuple(time if at == axis else index for at, index in enumerate(self.position))

    def tracking(self, stop: int) -> Task[np.ndarray]:
        """The sample's shifts (frame, 2) before a frame. Zeros where motion is not measured."""
        if not self.has_motion:
            return np.zeros((stop, 2))
        return (yield from self.denoiser.tracking(self.movie, stop))

    def offsets(self, stop: int) -> Task[np.ndarray]:
        """How far each raw frame lies from the result's, in whole pixels (frame, 2).

        Resampling would smooth the raw noise, and so flatter the raw data.
        """
        if not self.is_stabilised:
            return np.zeros((stop, 2), int)
        shifts = yield from self.tracking(stop)
        return np.rint(shifts).astype(int)

    def mapping(self, time: int, kind: str) -> Task[np.ndarray]:
        """A frame's map (colours, Y, X), lying as the result does."""
        yield Progress("Mapping", 0, 0)
        from photoncraft.checks.maps import frame_maps

        offsets = yield from self.offsets(time + 1)
        planes = frame_maps(self.denoiser, self.position_at(time))[kind]
        return ndimage.shift(planes, (0, *-offsets[time]), order=0)

    def summarising(self) -> Task[Checked]:
        """Examine every frame of the raw movie."""
        from photoncraft.checks.summary import summarise

        summary = yield from summarise(self.denoiser, self.movie, result=self._whole_result)
        offsets = yield from self.offsets(len(self.movie))
        places = []
        sizes = []
        for time, flags in summary.flags.items():
            for flag in flags:
                place = np.array(self.position_at(time), float)
                place[list(self.denoiser.layout.image)] = (flag.row, flag.column) - offsets[time]
                places.append(place)
                sizes.append(flag.size)
        return Checked(summary, np.array(places), sizes)

    def reporting(self, path: Path) -> Task[None]:
        """Save the report on every channel."""
        from photoncraft.checks.report import reporting

        yield from reporting(self.denoiser, path, overwrite=True, result=self._whole_result)

    def tracing(self, rois: Sequence[Roi], frames: range) -> Task[Traces]:
        """Each ROI's mean as it follows the sample from the frame that it was drawn in."""
        last = max(frames[-1], *(roi.drawn_at for roi in rois))
        known = yield from self.tracking(last + 1)
        shifts = np.zeros((len(self.movie), 2))
        shifts[: len(known)] = known
        regions = {}
        for roi in rois:
            down, right = np.rint(shifts[roi.drawn_at]).astype(int)
            rows, columns = roi.pixels
            regions[roi.name] = (rows - down, columns - right)
        offsets = yield from self.offsets(last + 1)
        zero = dark_level(self.denoiser, self.movie)
        source = self._denoised_frames(offsets)
        return (yield from trace(self.movie, source, regions, frames, shifts=shifts, zero=zero))

    @property
    def _whole_result(self) -> IndexableArray | None:
        return self.provenance.values if self.provenance.selection == EVERYTHING else None

    def _denoised_frames(self, offsets: np.ndarray) -> FrameSource:
        """Reads the result where it holds a region of a raw frame, and else denoises that."""
        afresh = computed(self.denoiser, self.movie)
        stored = self._stored_movie()
        if stored is None:
            return afresh
        indices = self.indices
        origin = [indices[axis][0] for axis in self.denoiser.layout.image]
        first_frame = self.frames.start

        def read(time: int, region: Region) -> np.ndarray:
            spans = np.array([(span.start, span.stop) for span in region])
            starts, stops = spans.T - offsets[time] - origin
            if (starts < 0).any() or (stops > stored.frame_shape).any():
                return afresh(time, region)
            return stored.frame(time - first_frame)[:, *map(slice, starts, stops)]

        return read

    def _stored_movie(self) -> Movie | None:
        """This movie's part of the result, if the result has any."""
        values = self.provenance.values
        if values is None:
            return None
        movie = self.movie
        layout = self.denoiser.layout
        key = list(movie.key)
        for axis, taken in enumerate(self.indices):
            if axis == movie.colour and list(taken) != list(range(layout.shape[axis])):
                return None
            if axis not in (*self.denoiser.frame_axes, layout.pooled_axis):
                if self.position[axis] not in taken:
                    return None
                key[axis] = taken.index(self.position[axis])
        stack = replace(movie.stack, data=values)
        return Movie(stack, replace(layout, shape=values.shape), tuple(key), movie.colour)
