"""What each axis of an array means."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from photoncraft.data.lazy import IndexableArray
from photoncraft.errors import InputError

UNLABELLED = "?"
MEANINGS = {"T": "time", "Z": "depth", "C": "channel", "S": "colour", "Y": "Y", "X": "X"}
RGB_LENGTHS = (3, 4)  # the fourth sample is transparency
SHORTEST_GUESSED_TIME = 5  # fewer planes may be channels
MOST_GUESSED_CHANNELS = 8

# The split-half correlation that tells a movie from unrelated planes.
SAMPLED_PAIRS = 8  # of neighbouring planes, spread along the axis
BIN = 4  # pixels a side, which are averaged so that dim structure rises above the noise
SHADING_SIGMA = 2  # in squares of 2 x 2 bins. Anything smoother is shading, which wells share
SMALLEST_JUDGED_SIDE = 4 * BIN
# Both are rules of thumb, not fits, and lean towards taking the planes as a movie.
LEAST_SHARED_FRACTION = 0.35  # of a plane's own structure, that its neighbour must show
CORRELATED_NOISE_ALLOWANCE = 0.06  # for each pair: such noise looks like a little structure
CHANCE_DEVIATIONS = 3


@dataclass(frozen=True)
class Layout:
    """The meaning of every axis of an array.

    Attributes
    ----------
    axes : str
        A letter for each axis.
    shape : tuple of int
        The length of each axis.
    guess : str
        What was not known for sure, in words. Empty if nothing was guessed.
    """

    axes: str
    shape: tuple[int, ...]
    guess: str = ""

    def find(self, letter: str) -> int | None:
        """The axis with this letter, if there is one."""
        return self.axes.index(letter) if letter in self.axes else None

    def length(self, axis: int | None) -> int:
        """The length of an axis, which is 1 for one that is absent."""
        return 1 if axis is None else self.shape[axis]

    @cached_property
    def image(self) -> tuple[int, int]:
        """The axes of rows and columns. In an XZ scan, Z serves as Y."""
        is_one_line_deep = self.length(self.find("Y")) == 1 and self.length(self.find("Z")) > 1
        is_xz_scan = "Y" not in self.axes or is_one_line_deep or self.axes.endswith("ZX")
        return self.axes.index("Z" if is_xz_scan else "Y"), self.axes.index("X")

    @property
    def time(self) -> int | None:
        """The axis of time, if there is more than one time point."""
        return self._series_axis("T")

    @property
    def depth(self) -> int | None:
        """The axis of depth, if there is more than one plane and it is not the image's rows."""
        return self._series_axis("Z")

    @cached_property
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
        """Planes with a noise model of their own: each colour of each channel."""
        return self.length(self.find("C")) * self.colours

    @property
    def caution(self) -> str:
        """What the user is told if the axes were guessed."""
        return f"The axes were taken to be {self}."

    def __str__(self) -> str:
        return f"{self.axes} ({self.guess})" if self.guess else self.axes


def ends_in_rgb(shape: Sequence[int], axes: str | None = None) -> bool:
    """Whether the last axis is RGB colour: it has 3 or 4 samples, and `axes` do not gainsay it."""
    if len(shape) < 3 or shape[-1] not in RGB_LENGTHS:
        return False
    if axes is None or axes[-1] == "S":
        return True
    return axes[-1] == UNLABELLED and "S" not in axes


def resolve_axes(
    data: IndexableArray,
    given: str | None,
    known: str | None,
    shortest_time: int = SHORTEST_GUESSED_TIME,
) -> Layout:
    """Take the axes that the user has `given`, else those `known` from metadata, else guess.

    `known` has "?" for each axis that the metadata leaves unlabelled.
    """
    shape = tuple(data.shape)
    if np.dtype(data.dtype).kind not in "biuf":
        raise InputError(f"Only real numbers can be denoised, and this array holds {data.dtype}.")
    if len(shape) < 2:
        raise InputError(f"An image needs at least two axes, and this array's shape is {shape}.")
    if 0 in shape:
        raise InputError(f"The array is empty: its shape is {shape}.")
    if given is None:
        layout = _guess(data, known or UNLABELLED * len(shape), shortest_time)
    elif isinstance(given, str) and given.isascii() and given.isalpha():
        layout = Layout(given.upper(), shape)
    else:
        raise InputError(f"Axes are letters, such as 'TYX', not {given!r}.")
    _check(layout.axes, shape)
    return layout


def _guess(data: IndexableArray, known: str, shortest_time: int) -> Layout:
    """The last axes are the image, and the longest other one is time if it shows one scene."""
    shape = tuple(data.shape)
    letters = list(known)
    guesses = []
    if known[-1] == UNLABELLED and ends_in_rgb(shape, known):
        letters[-1] = "S"
        guesses.append("the last axis is RGB colour")
    for letter in "XY":
        if letter not in letters and UNLABELLED in letters:
            letters[_unlabelled(letters)[-1]] = letter

    open_axes = [axis for axis in _unlabelled(letters) if shape[axis] > 1]
    open_axes.sort(key=lambda axis: -shape[axis])
    for axis in open_axes:
        may_be_time = axis == open_axes[0] and "T" not in letters and shape[axis] >= shortest_time
        if may_be_time and _is_one_scene(data, axis, letters):
            letters[axis] = "T"
            meaning = "time"
        elif "C" not in letters and shape[axis] <= MOST_GUESSED_CHANNELS:
            letters[axis] = "C"
            meaning = "channels"
        else:
            meaning = "unrelated planes"
        guesses.append(f"the axis of {shape[axis]} is {meaning}")

    axes = "".join(letters).replace(UNLABELLED, "Q")
    return Layout(axes, shape, f"guessed: {', '.join(guesses)}" if guesses else "")


def _unlabelled(letters: list[str]) -> list[int]:
    return [axis for axis, letter in enumerate(letters) if letter == UNLABELLED]


def _check(axes: str, shape: tuple[int, ...]) -> None:
    if len(axes) != len(shape):
        raise InputError(
            f"The axes {axes!r} have {len(axes)} letters, "
            f"but the shape {shape} has {len(shape)} axes."
        )
    for letter in MEANINGS:
        if axes.count(letter) > 1:
            raise InputError(
                f"The axes {axes!r} name {letter} twice. Call an axis of unrelated planes Q."
            )
    if "X" not in axes or not {"Y", "Z"} & set(axes):
        raise InputError(f"The axes {axes!r} need an X and a Y (or, for an XZ scan, a Z).")


@dataclass(frozen=True)
class SplitHalfCorrelation:
    """How alike the neighbouring planes along an axis are, summed over some pairs of them.

    Each plane is split into two halves that show one scene under independent noise. Their
    correlation is the structure that the plane has of its own, and the correlation of halves
    from two planes is the structure that those share. In a still movie the two are equal.
    """

    shared: float
    own: float
    chance: float  # the standard deviation of `shared` between planes of pure noise
    pairs: int

    @property
    def allows_one_scene(self) -> bool:
        """Whether the planes may show one scene. Those too dim to tell get the benefit of doubt."""
        doubt = CORRELATED_NOISE_ALLOWANCE * self.pairs + CHANCE_DEVIATIONS * self.chance
        return self.shared >= LEAST_SHARED_FRACTION * self.own - doubt


def split_half_correlation(
    data: IndexableArray, axis: int, letters: Sequence[str]
) -> SplitHalfCorrelation | None:
    """Compare neighbouring planes along an axis. None if they are too small to judge by."""
    key: list[int | slice] = [
        slice(None) if letter in "YX" else length // 2
        for letter, length in zip(letters, data.shape, strict=True)
    ]

    def plane(index: int) -> np.ndarray:
        return np.atleast_2d(data[(*key[:axis], index, *key[axis + 1 :])])

    starts = np.unique(np.linspace(0, data.shape[axis] - 2, SAMPLED_PAIRS).astype(int)).tolist()
    shared = 0.0
    own = 0.0
    chance_variance = 0.0
    for start in starts:
        earlier = plane(start)
        if min(earlier.shape) < SMALLEST_JUDGED_SIDE:
            return None
        a_even, a_odd = _halves(earlier)
        b_even, b_odd = _halves(plane(start + 1))
        # Each pair is normalised by its own power, so that a single cut or flash does not decide.
        power = np.sqrt((a_even**2 + a_odd**2).mean() * (b_even**2 + b_odd**2).mean())
        if power == 0:
            continue
        a_structure = max((a_even * a_odd).mean(), 0)
        b_structure = max((b_even * b_odd).mean(), 0)
        shared += (a_even * b_odd + a_odd * b_even).mean() / power
        own += 2 * np.sqrt(a_structure * b_structure) / power
        chance_variance += 1 / a_even.size
    return SplitHalfCorrelation(float(shared), float(own), chance_variance**0.5, len(starts))


def _is_one_scene(data: IndexableArray, axis: int, letters: list[str]) -> bool:
    correlation = split_half_correlation(data, axis, letters)
    return correlation is None or correlation.allows_one_scene


def _halves(plane: np.ndarray) -> list[np.ndarray]:
    """The black and the white squares of a chequerboard of bins, with the shading taken off."""
    rows, columns = (length // (2 * BIN) for length in plane.shape)
    cropped = plane[: 2 * BIN * rows, : 2 * BIN * columns].astype("f8")
    cropped = np.nan_to_num(cropped, posinf=0, neginf=0)
    bins = cropped.reshape(rows, 2, BIN, columns, 2, BIN).mean((2, 5))
    even = bins[:, 0, :, 0] + bins[:, 1, :, 1]
    odd = bins[:, 0, :, 1] + bins[:, 1, :, 0]
    return [half - ndimage.gaussian_filter(half, SHADING_SIGMA) for half in (even, odd)]
