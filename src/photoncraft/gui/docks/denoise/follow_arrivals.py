"""Telling new frames in a layer from any other change of its data. Needs no Qt."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from napari.layers import Image

from photoncraft.data.lazy import IndexableArray
from photoncraft.gui.composite import Composite

# The newest frame and those that it is pooled with. Older ones that still wait would add nothing.
MOST_WAITING = 33
LONGEST_INTERVAL = 60  # seconds between two replacements that are taken for a camera's
Read = Callable[[], np.ndarray]  # a frame of all channels, which may have to come from disk


@dataclass(frozen=True)
class Batch:
    """The frames that have come since the last batch, oldest first."""

    frames: list[Read]
    count: int  # with those that were too many to keep
    continues: Callable[[], bool] | None  # whether a grown image starts as it did


class Arrivals:
    """The frames of an image that grows along one axis, or is one frame that is replaced."""

    def __init__(self, image: Composite) -> None:
        self.image = image
        self.axis: int | None = None  # of a layer, once the image has grown along it
        self.length = 0  # along that axis
        self._shape = tuple(image.first.data.shape)
        self._arrays = self._present_arrays()
        self._first_waiting = 0  # of a grown image
        self._copies: deque[np.ndarray] = deque(maxlen=MOST_WAITING)  # of a replaced one
        self._count = 0
        self._unchecked: tuple[list[IndexableArray], int] | None = None  # with their length
        self._replaced: set[Image] = set()  # the layers that hold the next frame already
        self._last_replaced = -np.inf
        self._is_live = False

    def notice(self, layer: Image, is_one_frame: bool) -> bool:
        """Hear that a layer's data has been set. Gives whether that brought, or is part of, frames.

        One replacement is no sign of a camera, but a second soon after it is.
        """
        shapes = {tuple(other.data.shape) for other in self.image.layers}
        if layer.multiscale or any(len(shape) != len(self._shape) for shape in shapes):
            return False
        growth = np.subtract(list(shapes), self._shape)
        if growth.any():
            return self._grown(growth)
        return is_one_frame and self.axis is None and self._was_replaced(layer)

    def take(self) -> Batch | None:
        """All that waits, if anything does."""
        frames = self._waiting_frames()
        if not frames:
            return None
        continues = None
        if self._unchecked is not None and self.axis is not None:
            continues = partial(_start_alike, *self._unchecked, self._arrays, self.axis)
        batch = Batch(frames, self._count, continues)
        self._copies.clear()
        self._first_waiting = self.length
        self._count = 0
        self._unchecked = None
        return batch

    def rewind(self) -> None:
        """Offer the last frames again, as far as the layers still hold them."""
        self._first_waiting = 0
        if self.axis is None and self._is_live and not self._copies:
            self._copy_frame()

    def _present_arrays(self) -> list[IndexableArray]:
        return [layer.data for layer in self.image.layers]

    def _grown(self, growth: np.ndarray) -> bool:
        """`growth` is (shape, axis): channels may be ahead of one another."""
        axis, *others = np.flatnonzero(growth.any(0)).tolist()
        is_slider = axis < self.image.first.ndim - 2
        if others or not is_slider or growth.min() < 0 or self.axis not in (None, axis):
            return False
        before = self._shape[axis]
        self.axis = axis
        self.length = before + int(growth[:, axis].min())
        self._shape = (*self._shape[:axis], self.length, *self._shape[axis + 1 :])
        # A batch is checked once, against the data from before its first frame.
        self._unchecked = self._unchecked or (self._arrays, before)
        self._arrays = self._present_arrays()
        self._count += self.length - before
        return True

    def _waiting_frames(self) -> list[Read]:
        """Those of a grown image are read from its newest data, so that the older can be freed."""
        if self.axis is None:
            return [partial(np.asarray, frame) for frame in self._copies]
        times = range(self._first_waiting, self.length)[-MOST_WAITING:]
        keys = [(*[slice(None)] * self.axis, index) for index in times]
        return [partial(_frame, self._arrays, key, self._frame_channel_axis) for key in keys]

    @property
    def _frame_channel_axis(self) -> int | None:
        axis = self.image.channel_axis
        if axis is None or self.axis is None:
            return axis
        return axis - (axis > self.axis)

    def _was_replaced(self, layer: Image) -> bool:
        self._arrays = self._present_arrays()
        is_whole = layer in self._replaced  # so a channel that is never replaced holds nothing up
        self._replaced.add(layer)
        if is_whole or len(self._replaced) == len(self.image.layers):
            self._replaced = set()
            now = time.monotonic()
            self._is_live |= now - self._last_replaced < LONGEST_INTERVAL
            self._last_replaced = now
            if not self._is_live:
                self._copies.clear()
            self._copy_frame()
        return self._is_live

    def _copy_frame(self) -> None:
        """At once, since a camera plugin may fill the same array again."""
        frame = np.array(_frame(self._arrays, (...,), self._frame_channel_axis))
        self._copies.append(frame)
        self._count += 1


def _frame(arrays: Sequence[IndexableArray], key: object, channel_axis: int | None) -> np.ndarray:
    planes = [np.asarray(array[key]) for array in arrays]
    return planes[0] if channel_axis is None else np.stack(planes, channel_axis)


def _start_alike(
    old: Sequence[IndexableArray], length: int, new: Sequence[IndexableArray], axis: int
) -> bool:
    """Whether longer data goes on from the old, and is not another movie."""
    keys = [(*[slice(None)] * axis, index) for index in {0, length - 1}]
    return all(
        np.array_equal(_frame(old, key, 0), _frame(new, key, 0), equal_nan=True) for key in keys
    )
