"""The frames of a stream, as a movie that has no end and remembers only its last frames."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import Stack, as_stack
from photoncraft.errors import InputError

if TYPE_CHECKING:
    from photoncraft.sensor.detector import Detector

ENDLESS = 2**40  # frames: 35 years at 1,000 a second


class RecentFrames:
    """Frames by their time. One that has been forgotten reads as blank, so it is never pooled.

    Parameters
    ----------
    example : Stack
        The first frame, which sets the shape and the type. It is not taken in.
    axes : str or None
        The axes of a frame, with or without a T that the frame lacks.
    """

    def __init__(self, example: Stack, axes: str | None) -> None:
        own = _frame_layout(example, axes)
        self.layout = Layout("T" + own.axes, (ENDLESS, *own.shape), own.guess)
        self._blank = np.broadcast_to(np.zeros((), example.dtype.newbyteorder("=")), own.shape)
        self._held: dict[int, np.ndarray] = {}

    def checked(self, frame: Stack) -> np.ndarray:
        """A copy of a frame, since a camera's driver fills the same buffer again."""
        if frame.shape != self._blank.shape:
            raise InputError(
                f"This frame's shape is {frame.shape} and the stream's is {self._blank.shape}: "
                "start a new Stream for another region or binning."
            )
        if not np.can_cast(frame.dtype, self._blank.dtype):
            raise InputError(
                f"This frame holds {frame.dtype} and the stream holds {self._blank.dtype}: "
                "start a new Stream for another type."
            )
        return np.array(frame[...], self._blank.dtype, order="C")

    def put(self, time: int, frame: np.ndarray) -> None:
        """Take in a frame that is `checked`."""
        self._held[time] = frame

    def forget_before(self, time: int) -> None:
        """Free the frames before this one."""
        self._held = {other: frame for other, frame in self._held.items() if other >= time}

    def part(self, times: range) -> tuple[Stack, Layout]:
        """Some consecutive frames."""

        def fetch(index: tuple[int, ...]) -> np.ndarray:
            return self._held.get(times[index[0]], self._blank)

        shape = (len(times), *self._blank.shape)
        data = LazyArray(shape, self._blank.dtype, range(1, len(shape)), fetch)
        return Stack(data, self.layout.axes), replace(self.layout, shape=shape)

    def at(self, time: int) -> tuple[Stack, Layout]:
        """One frame, with its time axis."""
        return self.part(range(time, time + 1))


class EndlessMovie:
    """All frames, past and to come, less what a detector added. It is indexed a frame at a time."""

    def __init__(self, frames: RecentFrames, detector: Detector) -> None:
        self._frames = frames
        self._detector = detector
        self.shape = frames.layout.shape
        self.dtype = detector.corrected(*frames.at(0)).dtype

    def __getitem__(self, key: tuple[int, *tuple[int | slice, ...]]) -> np.ndarray:
        return self._detector.corrected(*self._frames.at(key[0]))[0, *key[1:]]


def as_frame(frame: ArrayLike) -> Stack:
    """Wrap what was pushed."""
    try:
        return as_stack(frame)
    except ValueError as error:
        raise InputError("A frame must be an array, with rows of one length.") from error


def is_one_frame(layout: Layout) -> bool:
    """Whether an array holds one time point of one position."""
    lengths = zip(layout.axes, layout.shape, strict=True)
    return all(letter in "CZYXS" or length == 1 for letter, length in lengths)


def _frame_layout(frame: Stack, axes: str | None) -> Layout:
    if axes is not None and len(axes) > frame.ndim:
        axes = axes.upper().replace("T", "", 1)
    layout = frame.layout(axes, shortest_time=ENDLESS)
    if not is_one_frame(layout):
        is_guessed = axes is None
        advice = ", or give axes= if these are planes or channels" if is_guessed else ""
        raise InputError(
            f"An array of shape {frame.shape} with axes {layout.axes} is more than one frame of "
            f"one position: push one at a time{advice}."
        )
    return replace(layout, axes=layout.axes.replace("T", "Q"))
