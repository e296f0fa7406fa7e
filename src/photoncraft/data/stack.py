"""An array with named axes and calibration, and the time-lapses inside one."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from photoncraft.data.axes import SHORTEST_GUESSED_TIME, UNLABELLED, Layout, resolve_axes
from photoncraft.data.lazy import Key
from photoncraft.errors import InputError


@dataclass(frozen=True, eq=False)
class Stack:
    """Goes wherever an array does. `data` is anything that indexes as NumPy does, and is read only when indexed."""

    data: Any = field(repr=False)
    axes: str  # a letter for each axis, "?" where the file does not say
    scale: dict[str, float] = field(
        default_factory=dict
    )  # by axis letter: pixel size, plane spacing, frame interval
    units: dict[str, str] = field(default_factory=dict)  # by axis letter, such as "µm" or "s"
    channel_names: tuple[str, ...] = ()
    name: str = ""
    sources: tuple[Path, ...] = ()  # the files or folders that it is read from
    record: dict[str, Any] = field(default_factory=dict, repr=False)  # how Photoncraft made it

    def __post_init__(self) -> None:
        if len(self.axes) != self.ndim:
            raise InputError(f"The axes {self.axes!r} do not fit the shape {self.shape}.")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.data.dtype)

    @property
    def ndim(self) -> int:
        return len(self.data.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(self.data[key])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[...], dtype, copy=copy or None)

    def relabelled(self, axes: str) -> "Stack":
        """With other letters. An axis keeps its calibration unless it turns from a length into a time or back."""
        pairs = zip(self.axes, axes, strict=True)
        old = {new: was for was, new in pairs if was == new or (was in "ZYX" and new in "ZYX")}
        scale = {new: self.scale[was] for new, was in old.items() if was in self.scale}
        units = {new: self.units[was] for new, was in old.items() if was in self.units}
        return replace(self, axes=axes, scale=scale, units=units)

    def layout(self, axes: str | None = None, shortest_time: int = SHORTEST_GUESSED_TIME) -> Layout:
        return resolve_axes(self, axes, self.axes, shortest_time)


def as_stack(array: Any) -> Stack:
    if isinstance(array, Stack):
        return array
    if np.ma.isMaskedArray(array):
        array = np.ma.filled(array.astype(np.promote_types(array.dtype, "f4")), np.nan)
    if not isinstance(getattr(array, "dtype", None), np.dtype):
        array = np.asarray(array)
    return Stack(array, UNLABELLED * len(array.shape))


@dataclass(frozen=True, eq=False)
class Movie:
    """The frames of one position, depth and channel, each as (colours, Y, X). A still is a movie of one frame."""

    stack: Stack
    layout: Layout
    key: Key  # where it lies in the stack: whole slices for the frame's axes, 0 for time
    colour: int | None  # the axis whose planes travel together

    def __len__(self) -> int:
        return self.layout.length(self.layout.pooled_axis)

    @property
    def frame_shape(self) -> tuple[int, int]:
        rows, columns = self.layout.image
        return self.layout.shape[rows], self.layout.shape[columns]

    @property
    def channels(self) -> range:
        """Which of the stack's channels a frame's leading planes are. Any further plane is transparency."""
        axis, colours = self.layout.find("C"), self.layout.colours
        if axis is not None and axis == self.colour:
            return range(self.layout.channels)
        first = 0 if axis is None else self.key[axis]
        assert isinstance(first, int)
        return range(first * colours, (first + 1) * colours)

    @property
    def _order(self) -> np.ndarray:
        """The frame's axes, as the stack orders them."""
        return np.argsort([axis for axis in (self.colour, *self.layout.image) if axis is not None])

    def key_at(self, time: int) -> Key:
        return tuple(
            int(time) if axis == self.layout.pooled_axis else part
            for axis, part in enumerate(self.key)
        )

    def frame(self, time: int) -> np.ndarray:
        values = self.stack[self.key_at(time)].transpose(np.argsort(self._order))
        return values[None] if self.colour is None else values

    def in_stack_order(self, frame: np.ndarray) -> np.ndarray:
        return (frame[0] if self.colour is None else frame).transpose(self._order)


def movies(stack: Stack, layout: Layout, colour: int | None) -> Iterator[Movie]:
    choices: list[Any] = [range(length) for length in layout.shape]
    for axis in (colour, *layout.image, layout.pooled_axis):
        if axis is not None:
            choices[axis] = [0 if axis == layout.pooled_axis else slice(None)]
    return (Movie(stack, layout, key, colour) for key in itertools.product(*choices))
