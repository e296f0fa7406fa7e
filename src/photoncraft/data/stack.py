"""An array with named axes and calibration, and the time-lapses inside one."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from photoncraft.data.axes import SHORTEST_GUESSED_TIME, UNLABELLED, Layout, resolve_axes
from photoncraft.data.lazy import Index, IndexableArray, Key
from photoncraft.errors import InputError

# The fields of a Stack that hold one value for each channel, or none at all.
CHANNEL_FIELDS = ("channel_names", "channel_colours", "display_ranges", "lookup_tables")


@dataclass(frozen=True, eq=False)
class Stack:
    """An array with its axes, calibration and colours. It goes wherever an array does.

    Each of the four fields that describe channels is empty, or has a value for every channel. A
    stack with no axis C has one channel.

    Parameters
    ----------
    data : array
        Anything that indexes as NumPy does. It is read only when it is indexed.
    axes : str
        A letter for each axis, such as "TCYX", with "?" where the meaning is unknown.
    scale : dict of str to float, optional
        The pixel size, plane spacing and frame interval, by axis letter.
    units : dict of str to str, optional
        The unit of each step in `scale`, such as "µm" or "s".
    channel_names : tuple of str, optional
        What each channel is called.
    name : str, optional
        What the stack is called.
    sources : tuple of Path, optional
        The files or folders that it is read from. `write` never replaces them.
    record : dict, optional
        How Photoncraft made it, if it is a result.
    channel_colours : tuple of str, optional
        The colour that each channel is shown in, as "#RRGGBB".
    display_ranges : tuple of (float, float), optional
        The values that each channel shows as black and at full brightness.
    lookup_tables : tuple of bytes, optional
        Only where a channel's look is no ramp from black to its colour, as with ImageJ's Fire:
        256 red, 256 green and 256 blue values for each channel.
    composite : bool, optional
        Whether the channels are shown together. None where that is not known.
    notes : tuple of str, optional
        What its user should know, such as that the acquisition was stopped early.

    Attributes
    ----------
    shape : tuple of int
        The length of each axis.
    dtype : numpy.dtype
        The type of the values.
    ndim : int
        The number of axes.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> stack = pc.Stack(np.zeros((10, 64, 64)), "TYX", scale={"T": 0.5}, units={"T": "s"})
    >>> stack[3].shape
    (64, 64)
    """

    data: IndexableArray = field(repr=False)
    axes: str
    scale: dict[str, float] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    channel_names: tuple[str, ...] = ()
    name: str = ""
    sources: tuple[Path, ...] = field(default=(), repr=False)
    record: dict[str, Any] = field(default_factory=dict, repr=False)
    channel_colours: tuple[str, ...] = ()
    display_ranges: tuple[tuple[float, float], ...] = ()
    lookup_tables: tuple[bytes, ...] = field(default=(), repr=False)
    composite: bool | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.axes) != self.ndim:
            raise InputError(f"The axes {self.axes!r} do not fit the shape {self.shape}.")

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self.data.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of the values."""
        return np.dtype(self.data.dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.data.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Index) -> np.ndarray:
        return np.asarray(self.data[key])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[...], dtype, copy=copy or None)

    def relabelled(self, axes: str) -> Self:
        """The stack with other letters. A length that becomes a time loses its calibration."""
        scale = {}
        units = {}
        for old, new in zip(self.axes, axes, strict=True):
            is_same_kind = old == new or (old in "ZYX" and new in "ZYX")
            if is_same_kind and old in self.scale:
                scale[new] = self.scale[old]
            if is_same_kind and old in self.units:
                units[new] = self.units[old]
        return replace(self, axes=axes, scale=scale, units=units)

    def describing_channels(self, channels: Sequence[int]) -> Self:
        """The stack with the names, colours and ranges of only these channels, for a cut of it."""
        kept: dict[str, Any] = {}
        for name in CHANNEL_FIELDS:
            values = getattr(self, name)
            is_described = all(channel < len(values) for channel in channels)
            kept[name] = tuple(values[channel] for channel in channels) if is_described else ()
        return replace(self, **kept)

    def noting(self, *notes: str) -> Self:
        """The stack with more notes for its user."""
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def layout(self, axes: str | None = None, shortest_time: int = SHORTEST_GUESSED_TIME) -> Layout:
        """What each axis means: by `axes` if given, else by the stack's own, else by a guess."""
        return resolve_axes(self, axes, self.axes, shortest_time)


def as_stack(array: ArrayLike | IndexableArray) -> Stack:
    """Wrap any array, without reading a lazy one. Masked values become NaN."""
    if isinstance(array, Stack):
        return array
    data: Any = array
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(np.promote_types(data.dtype, "f4")), np.nan)
    if not isinstance(getattr(data, "dtype", None), np.dtype):
        data = np.asarray(data)
    return Stack(data, UNLABELLED * len(data.shape))


@dataclass(frozen=True, eq=False)
class Movie:
    """The frames of one position, depth and channel. A still is a movie of one frame."""

    stack: Stack
    layout: Layout
    key: Key  # where it lies in the stack: whole slices for the frame's axes, 0 for time
    colour: int | None  # the axis whose planes travel together

    def __len__(self) -> int:
        return self.layout.length(self.layout.pooled_axis)

    @property
    def frame_shape(self) -> tuple[int, int]:
        """The number of rows and of columns."""
        rows, columns = self.layout.image
        return self.layout.shape[rows], self.layout.shape[columns]

    @property
    def channels(self) -> range:
        """Which of the stack's channels a frame's planes are. Any further plane is transparency."""
        axis = self.layout.find("C")
        if axis is not None and axis == self.colour:
            return range(self.layout.channels)
        channel = 0 if axis is None else self.key[axis]
        assert isinstance(channel, int)
        colours = self.layout.colours
        return range(channel * colours, (channel + 1) * colours)

    @cached_property
    def _order(self) -> list[int]:
        """The frame's axes, as the stack orders them."""
        axes = [axis for axis in (self.colour, *self.layout.image) if axis is not None]
        return np.argsort(axes).tolist()

    @cached_property
    def _inverse_order(self) -> list[int]:
        return np.argsort(self._order).tolist()

    def key_at(self, time: int) -> Key:
        """Where a frame lies in the stack."""
        axis = self.layout.pooled_axis
        return self.key if axis is None else (*self.key[:axis], int(time), *self.key[axis + 1 :])

    def frame(self, time: int) -> np.ndarray:
        """Read a frame, as (colours, Y, X)."""
        values = self.stack[self.key_at(time)].transpose(self._inverse_order)
        return values[None] if self.colour is None else values

    def in_stack_order(self, frame: np.ndarray) -> np.ndarray:
        """Turn a frame of (colours, Y, X) back into the shape that it has in the stack."""
        values = frame[0] if self.colour is None else frame
        return values.transpose(self._order)


def movies(stack: Stack, layout: Layout, colour: int | None) -> Iterator[Movie]:
    """Every movie in a stack. The planes along the axis `colour` stay together."""
    choices: list[Sequence[int | slice]] = [range(length) for length in layout.shape]
    for axis in (colour, *layout.image):
        if axis is not None:
            choices[axis] = [slice(None)]
    if layout.pooled_axis is not None:
        choices[layout.pooled_axis] = [0]
    return (Movie(stack, layout, key, colour) for key in itertools.product(*choices))
