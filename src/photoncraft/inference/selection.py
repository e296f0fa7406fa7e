"""Denoising only some frames, a region or some channels, exactly as a whole run would."""

from __future__ import annotations

import re
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import Key, LazyArray, full_key
from photoncraft.data.regions import WHOLE, Region
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.inference.prefetch import prefetched
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

ALL = slice(None)


@dataclass(frozen=True)
class Selection:
    """A part of a stack. Everything counts from 0, and a slice leaves out its end."""

    # Along time, or along depth in a stack that has no time.
    frames: slice = field(default_factory=lambda: ALL)
    region: Region = WHOLE
    channels: tuple[int, ...] | None = None  # the colours, in an image that has no other channels

    def __post_init__(self) -> None:
        _check_span(self.frames, "frames")
        for span in self.region:
            _check_span(span, "region")
        if self.channels is not None:
            is_repeated = len(set(self.channels)) < len(self.channels)
            if is_repeated or min(self.channels, default=-1) < 0:
                raise InputError(
                    f"channels must name each of some channels once, from 0, not {self.channels}."
                )

    @classmethod
    def parse(
        cls, frames: str | None = None, region: str | None = None, channels: str | None = None
    ) -> Self:
        """Read the command line's "100:200", "Y0:Y1,X0:X1" and "0,2"."""
        selection = cls()
        if frames is not None:
            (span,) = _parse_spans(frames, 1, "--frames takes START:STOP, such as 100:200")
            selection = replace(selection, frames=span)
        if region is not None:
            rows, columns = _parse_spans(region, 2, "--region takes Y0:Y1,X0:X1")
            selection = replace(selection, region=(rows, columns))
        if channels is not None:
            if not re.fullmatch(r"\d+(,\d+)*", channels.replace(" ", "")):
                raise InputError(f"--channels takes numbers from 0, such as 0,2, not {channels!r}.")
            selection = replace(selection, channels=tuple(map(int, channels.split(","))))
        return selection

    def options(self) -> dict[str, str]:
        """The arguments of `parse` that give this selection, without those that limit nothing."""
        options = {}
        if self.frames != ALL:
            options["frames"] = _span_text(self.frames)
        if self.region != WHOLE:
            options["region"] = ",".join(map(_span_text, self.region))
        if self.channels is not None:
            options["channels"] = ",".join(map(str, self.channels))
        return options

    def record(self) -> dict[str, Any]:
        """This selection's part of a result's record."""
        options = self.options()
        return {"selection": options} if options else {}

    def indices(self, layout: Layout) -> list[Sequence[int]]:
        """The indices that are taken on each axis. A part that the stack lacks is refused."""
        indices: list[Sequence[int]] = [range(length) for length in layout.shape]
        for axis, span, unit in zip(layout.image, self.region, ("rows", "columns"), strict=True):
            indices[axis] = _within(span, layout.shape[axis], unit)
        if layout.pooled_axis is not None:
            length = layout.shape[layout.pooled_axis]
            indices[layout.pooled_axis] = _within(self.frames, length, "frames")
        elif self.frames != ALL:
            raise InputError(
                f"Frames cannot be chosen, as the axes {layout} have no time or depth."
            )
        if self.channels is not None:
            channel_axis = _channel_axis(layout)
            count = layout.length(channel_axis)
            if max(self.channels) >= count:
                raise InputError(
                    f"There is no channel {max(self.channels)}: they count from 0, "
                    f"and the axes {layout} make {count}."
                )
            if channel_axis is not None:
                indices[channel_axis] = self.channels
        return indices


def _check_span(span: slice, name: str) -> None:
    start = span.start or 0
    is_empty = span.stop is not None and span.stop <= start
    if start < 0 or is_empty or span.step not in (None, 1):
        raise InputError(
            f"{name} must run from a start of 0 or more to a higher stop, not {_span_text(span)}."
        )


def _parse_spans(text: str, count: int, usage: str) -> list[slice]:
    matches = [re.fullmatch(r"\s*(\d*)\s*:\s*(\d*)\s*", part) for part in text.split(",")]
    ends = [match.groups() for match in matches if match]
    if len(matches) != count or len(ends) != count:
        raise InputError(f"{usage}, not {text!r}.")
    return [slice(*(int(end) if end else None for end in pair)) for pair in ends]


def _span_text(span: slice) -> str:
    return ":".join("" if end is None else str(end) for end in (span.start, span.stop))


def _within(span: slice, length: int, unit: str) -> range:
    if (span.start or 0) >= length or (span.stop or 0) > length:
        raise InputError(f"The {unit} {_span_text(span)} reach past the {length} that there are.")
    return range(length)[span]


def _channel_axis(layout: Layout) -> int | None:
    axis = layout.find("C")
    return layout.find("S") if layout.length(axis) == 1 < layout.colours else axis


EVERYTHING = Selection()


class SelectedArray(LazyArray):
    """Part of a denoiser's result. Frames and pixels beyond it still serve as neighbours."""

    def __init__(self, denoiser: Denoiser, indices: list[Sequence[int]]) -> None:
        shape = [len(taken) for taken in indices]
        super().__init__(shape, "f4", denoiser.frame_axes, self._frame)
        self.denoiser = denoiser
        self._indices = indices
        rows, columns = (indices[axis] for axis in denoiser.layout.image)
        self._region = (slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1))

    def _frame(self, index: tuple[int, ...]) -> np.ndarray:
        place = full_key(index, self.whole, 0)
        position = [taken[at] for taken, at in zip(self._indices, place, strict=True)]
        values = self.denoiser.frame(position, self._region).values
        return self._chosen_colours(self.denoiser.movie_at(position).in_stack_order(values))

    def _chosen_colours(self, frame: np.ndarray) -> np.ndarray:
        axis = self.denoiser.colour_axis
        return frame if axis is None else frame.take(self._indices[axis], self.whole.index(axis))

    def planes(self) -> Generator[tuple[Key, np.ndarray]]:
        """The next frames are computed while the caller writes these."""
        time_axis = self.denoiser.layout.pooled_axis
        times = None
        if time_axis is not None:
            times = range(self._indices[time_axis][0], self._indices[time_axis][-1] + 1)
        others = [axis for axis in range(self.ndim) if axis not in (time_axis, *self.whole)]
        movies = [
            movie
            for movie in self.denoiser.movies()
            if all(movie.key[axis] in self._indices[axis] for axis in others)
        ]
        planes = self.denoiser.planes(times, self._region, movies)
        with closing(planes), closing(prefetched(planes, depth=2)) as ready:
            for key, values in ready:
                yield self._own_key(key), self._chosen_colours(values)

    def _own_key(self, key: Key) -> Key:
        """Where a frame of the whole stack lies in this part."""
        return tuple(
            ALL if axis in self.whole else self._indices[axis].index(part)
            for axis, part in enumerate(key)
        )


def selected_result(denoiser: Denoiser, selection: Selection) -> Stack:
    """Part of a denoiser's result, with its calibration, channels and record. It is lazy."""
    whole = denoiser.result()
    if selection == EVERYTHING:
        return whole
    layout = denoiser.layout
    data = SelectedArray(denoiser, selection.indices(layout))
    part = replace(whole, data=data, record=whole.record | selection.record())
    axis = _channel_axis(layout)
    if selection.channels is None or axis is None:
        return part
    if layout.axes[axis] == "C":
        return part.describing_channels(selection.channels)
    if selection.channels == tuple(range(layout.shape[axis])):
        return part
    return _colours_as_channels(part, selection.channels)


def _colours_as_channels(stack: Stack, colours: Sequence[int]) -> Stack:
    """Some of an image's colours are no RGB image, so each becomes a channel in its own colour."""
    looks = {0: ("Red", "#FF0000"), 1: ("Green", "#00FF00"), 2: ("Blue", "#0000FF")}
    names, shades = zip(
        *(looks.get(colour, ("Alpha", "#FFFFFF")) for colour in colours), strict=True
    )
    stack = stack.describing_channels([]).relabelled(stack.axes.replace("C", "Q").replace("S", "C"))
    return replace(stack, channel_names=names, channel_colours=shades)


def computing(result: Stack) -> Task[Stack]:
    """Denoise a lazy result into memory, with progress."""
    assert isinstance(result.data, LazyArray)
    clean = np.empty(result.shape, "f4")
    done = 0
    with closing(result.data.planes()) as planes:
        for key, values in planes:
            clean[key] = values
            done += values.size
            yield Progress("Denoising", done, clean.size)
    return replace(result, data=clean)
