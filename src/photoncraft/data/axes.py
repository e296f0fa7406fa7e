"""What each axis of an array means."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

from photoncraft.errors import InputError

UNLABELLED = "?"
SHORTEST_GUESSED_TIME = 5  # fewer planes may be channels
MOST_GUESSED_CHANNELS = 8
MEANINGS = {"T": "time", "Z": "depth", "C": "channel", "S": "colour", "Y": "Y", "X": "X"}


@dataclass(frozen=True)
class Layout:
    """Settled axes. `guess` says in words what was not known for sure."""

    axes: str
    shape: tuple[int, ...]
    guess: str = ""

    def find(self, letter: str) -> int | None:
        return self.axes.index(letter) if letter in self.axes else None

    def length(self, axis: int | None) -> int:
        return 1 if axis is None else self.shape[axis]

    @property
    def image(self) -> tuple[int, int]:
        """The axes of rows and columns. In an XZ scan, Z serves as Y."""
        is_flat = self.length(self.find("Y")) == 1 < self.length(self.find("Z"))
        is_xz = "Y" not in self.axes or is_flat or self.axes.endswith("ZX")
        return self.axes.index("Z" if is_xz else "Y"), self.axes.index("X")

    @property
    def time(self) -> int | None:
        """The axis of time, if there is more than one time point."""
        return self._series_axis("T")

    @property
    def depth(self) -> int | None:
        """The axis of depth, if there is more than one plane and it is not the image's rows."""
        return self._series_axis("Z")

    @property
    def pooled_axis(self) -> int | None:
        """The axis along which a movie runs: time, or else depth, as ImageJ often calls time Z."""
        return self.depth if self.time is None else self.time

    def _series_axis(self, letter: str) -> int | None:
        axis = self.find(letter)
        return axis if self.length(axis) > 1 and axis not in self.image else None

    @property
    def colours(self) -> int:
        """Colour samples that hold light. A fourth is transparency."""
        samples = self.length(self.find("S"))
        return 3 if samples == 4 else samples

    @property
    def channels(self) -> int:
        return self.length(self.find("C")) * self.colours

    def __str__(self) -> str:
        return f"{self.axes} ({self.guess})" if self.guess else self.axes


def resolve_axes(
    data: Any, given: str | None, known: str | None, shortest_time: int = SHORTEST_GUESSED_TIME
) -> Layout:
    """Axes from the user, else from metadata (`known`, with "?" for an unlabelled axis), else from the shape."""
    shape = tuple(data.shape)
    if np.dtype(data.dtype).kind not in "biuf":
        raise InputError(f"Only real numbers can be denoised, and this array holds {data.dtype}.")
    if len(shape) < 2:
        raise InputError(f"An image needs at least two axes, and this array's shape is {shape}.")
    if 0 in shape:
        raise InputError(f"The array is empty: its shape is {shape}.")
    if given is not None:
        if not (isinstance(given, str) and given.isascii() and given.isalpha()):
            raise InputError(f"Axes are letters, such as 'TYX', not {given!r}.")
        return Layout(_checked(given.upper(), shape), shape)
    letters, notes = list(known or UNLABELLED * len(shape)), []
    if letters[-1] == UNLABELLED and len(shape) > 2 and shape[-1] in (3, 4) and "S" not in letters:
        letters[-1] = "S"
        notes.append("the last axis is RGB colour")
    for letter in "XY":
        if letter not in letters and (unknown := _unlabelled(letters)):
            letters[unknown[-1]] = letter
    longest_first = sorted(
        (axis for axis in _unlabelled(letters) if shape[axis] > 1), key=lambda axis: -shape[axis]
    )
    for rank, axis in enumerate(longest_first):
        may_be_time = not rank and "T" not in letters and shape[axis] >= shortest_time
        if may_be_time and _is_one_scene(data, axis, letters):
            letters[axis], meaning = "T", "time"
        elif "C" not in letters and shape[axis] <= MOST_GUESSED_CHANNELS:
            letters[axis], meaning = "C", "channels"
        else:
            meaning = "unrelated planes"
        notes.append(f"the axis of {shape[axis]} is {meaning}")
    guess = f"guessed: {', '.join(notes)}" if notes else ""
    return Layout(_checked("".join(letters).replace(UNLABELLED, "Q"), shape), shape, guess)


def _unlabelled(letters: list[str]) -> list[int]:
    return [axis for axis, letter in enumerate(letters) if letter == UNLABELLED]


def _checked(axes: str, shape: tuple[int, ...]) -> str:
    if len(axes) != len(shape):
        raise InputError(
            f"The axes {axes!r} have {len(axes)} letters, but the shape {shape} has {len(shape)} axes."
        )
    if repeated := [letter for letter in MEANINGS if axes.count(letter) > 1]:
        raise InputError(
            f"The axes {axes!r} name {repeated[0]} twice. Call an axis of unrelated planes Q."
        )
    if "X" not in axes or not {"Y", "Z"} & set(axes):
        raise InputError(f"The axes {axes!r} need an X and a Y (or, for an XZ scan, a Z).")
    return axes


def _is_one_scene(data: Any, axis: int, letters: list[str]) -> bool:
    """Whether neighbouring planes share their structure, as far as noise lets one tell."""
    shared, own, chance = 0.0, 0.0, 0.0
    firsts = np.unique(np.linspace(0, data.shape[axis] - 2, 8).astype(int))
    for first in firsts:
        key = [
            slice(None) if letter in "YX" else n // 2
            for letter, n in zip(letters, data.shape, strict=True)
        ]
        planes = [
            np.atleast_2d(data[(*key[:axis], int(at), *key[axis + 1 :])])
            for at in (first, first + 1)
        ]
        if min(planes[0].shape) < 16:
            return True
        (a, a_again), (b, b_again) = map(_two_views, planes)
        # One vote a pair, so that a single cut or flash does not decide.
        if scale := np.sqrt((a**2 + a_again**2).mean() * (b**2 + b_again**2).mean()):
            shared += (a * b_again + a_again * b).mean() / scale
            own += np.sqrt(max((a * a_again).mean(), 0) * max((b * b_again).mean(), 0)) * 2 / scale
            chance += 1 / a.size
    # Correlated noise looks like a little structure, so each pair gets some benefit of the doubt.
    return bool(shared >= 0.35 * own - 0.06 * len(firsts) - 3 * np.sqrt(chance))


def _two_views(plane: np.ndarray) -> list[np.ndarray]:
    """A plane's mid-scale structure, twice over with independent noise. Shading, which wells share, is taken off."""
    rows, columns = (length // 8 for length in plane.shape)
    cells = np.nan_to_num(plane[: 8 * rows, : 8 * columns].astype("f8"), posinf=0, neginf=0)
    cells = cells.reshape(rows, 2, 4, columns, 2, 4).mean((2, 5))
    views = cells[:, 0, :, 0] + cells[:, 1, :, 1], cells[:, 0, :, 1] + cells[:, 1, :, 0]
    return [view - ndimage.gaussian_filter(view, 2) for view in views]
