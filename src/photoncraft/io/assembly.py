"""Stacks from planes that each know their place, when an acquisition may hold less than planned."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from photoncraft.data.lazy import stacked
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io.failures import check_frame_size, check_plane_count

Selection = list[np.ndarray]  # the indices that are taken on each axis
STEP_NAMES = {"T": "time point", "Z": "plane", "R": "position", "C": "channel"}
MOST_NAMED_GAPS = 5


@dataclass(frozen=True)
class Plan:
    """What a header says that an acquisition would hold."""

    axes: str
    sizes: Sequence[int]  # 1 where it does not say
    runs_along: str = "T"  # the axis that was stepped last, and so is cut if it stopped early
    may_skip: bool = True  # False if a gap means that a file has been lost


def blank_plane(shape: Sequence[int], dtype: DTypeLike) -> np.ndarray:
    """A plane's shape and type, in no memory."""
    check_frame_size(math.prod(sorted(shape)[-2:]))
    return np.broadcast_to(np.zeros((), dtype), shape)


def places_in_order(count: int, sizes: Sequence[int], start: int = 0) -> np.ndarray:
    """The places of planes that fill a grid in order, with the last axis running fastest."""
    count = min(count, math.prod(sizes) - start)
    check_plane_count(max(count, math.prod(sizes[1:])))
    if count <= 0:
        return np.zeros((0, len(sizes)), int)
    slowest, rest = np.divmod(np.arange(start, start + count), math.prod(sizes[1:]))
    return np.stack([slowest, *np.unravel_index(rest, (1, *sizes[1:]))[1:]], -1)


def typical_interval(stamps: ArrayLike) -> float:
    """The median step between time stamps, or NaN if there are not two."""
    times = np.asarray(stamps, float)
    times = times[np.isfinite(times)]
    return float(np.median(np.diff(times))) if len(times) > 1 else math.nan


def assemble(
    plan: Plan, places: ArrayLike, read: Callable[[int], np.ndarray], like: Stack
) -> list[Stack]:
    """Put planes in their places, keep the whole time points, and note what is lacking.

    `places` has a row of indices for each plane, and `read` gets a row's number. `like` has a
    plane's shape and axes, and the metadata of the whole. Positions of unequal length, and
    channels that were taken on different schedules, become separate stacks.
    """
    rows = np.asarray(places, np.int64)
    if not len(rows):
        raise InputError("it holds no images")
    grid = _Grid(rows, plan)
    return [grid.stack(selection, read, like) for selection in grid.series(grid.everything)]


class _Grid:
    """The number of the plane in each place, or -1. Its size depends on no header's claim."""

    def __init__(self, places: np.ndarray, plan: Plan) -> None:
        self.everything: Selection = [np.unique(column) for column in places.T]
        reached = (places.max(0) + 1).tolist()
        self.plan = replace(plan, sizes=list(map(max, plan.sizes, reached)))
        shape = [len(indices) for indices in self.everything]
        check_plane_count(math.prod(shape))
        self.numbers = np.full(shape, -1, np.int32)
        self.numbers[tuple(map(np.searchsorted, self.everything, places.T))] = range(len(places))

    def numbers_at(self, selection: Selection) -> np.ndarray:
        return self.numbers[np.ix_(*map(np.searchsorted, self.everything, selection))]

    def held(self, selection: Selection) -> np.ndarray:
        return self.numbers_at(selection) >= 0

    def other_axes(self, axis: int) -> tuple[int, ...]:
        return tuple(other for other in range(self.numbers.ndim) if other != axis)

    def occupied(self, selection: Selection) -> Selection:
        """Without the indices at which there is no plane at all."""
        held = self.held(selection)
        return [taken[held.any(self.other_axes(axis))] for axis, taken in enumerate(selection)]

    def series(self, selection: Selection) -> list[Selection]:
        """Divide a selection into blocks with no holes."""
        if self.held(selection).all():
            return [selection]
        run = self.running_axis(selection)
        # Positions come first, as one that was cut short makes its channels look unlike.
        for axis, letter in sorted(enumerate(self.plan.axes), key=lambda item: item[1] == "C"):
            if letter in "TZ" or len(selection[axis]) == 1:
                continue
            parts = [
                self.occupied([*selection[:axis], index[None], *selection[axis + 1 :]])
                for index in selection[axis]
            ]
            if run is None or not self.share_a_schedule(parts, axis, run):
                return [block for part in parts for block in self.series(part)]
        assert run is not None
        whole = selection[run][self.held(selection).all(self.other_axes(run))]
        if not len(whole):
            raise InputError(f"none of its {STEP_NAMES[self.plan.axes[run]]}s is whole")
        return [[*selection[:run], whole, *selection[run + 1 :]]]

    def running_axis(self, selection: Selection) -> int | None:
        """The axis to cut: time, or depth if not even one volume was finished."""
        for letter in self.plan.runs_along + "TZ":
            axis = self.plan.axes.find(letter)
            if axis >= 0 and len(selection[axis]) > 1:
                return axis
        return None

    def share_a_schedule(self, parts: list[Selection], axis: int, run: int) -> bool:
        """Whether positions or channels differ only in where the acquisition stopped."""
        schedules = set()
        for part in parts:
            others = (tuple(part[other]) for other in self.other_axes(axis) if other != run)
            schedules.add((self.stride(part[run]), *others))
        lengths = [len(part[run]) for part in parts]
        if self.plan.axes[axis] == "C":  # a reference channel may be taken only once
            end_together = min(lengths) > 1 or max(lengths) <= 2
        else:  # every position is visited in each round of a time-lapse
            end_together = max(lengths) - min(lengths) <= int(self.plan.axes[run] == "T")
        return len(schedules) == 1 and end_together

    def stride(self, taken: np.ndarray) -> int:
        """2 for a channel that was taken at every other time point."""
        if len(taken) < 2 or not self.plan.may_skip:
            return 1
        return int(np.gcd.reduce(np.diff(taken)))

    def stack(self, selection: Selection, read: Callable[[int], np.ndarray], like: Stack) -> Stack:
        numbers = self.numbers_at(selection).squeeze()
        like = replace(like, name=self.name(selection, like)).noting(*self.shortfalls(selection))
        axes = ""
        scale = dict(like.scale)
        for letter, taken, planned in zip(self.plan.axes, selection, self.plan.sizes, strict=True):
            if len(taken) > 1:
                axes += letter
            if letter in scale:
                scale[letter] *= self.stride(taken)
            if letter == "C" and len(taken) < planned:
                like = like.describing_channels(taken.tolist())
        data = stacked(numbers.shape, like.data, lambda index: read(int(numbers[index])))
        return replace(like, data=data, axes=axes + like.axes, scale=scale)

    def name(self, selection: Selection, like: Stack) -> str:
        """What sets one of several series apart."""
        words = []
        for letter, taken, found in zip(self.plan.axes, selection, self.everything, strict=True):
            if letter in "TZ" or len(taken) == len(found):
                continue
            is_named = letter == "C" and taken[0] < len(like.channel_names)
            label = like.channel_names[taken[0]] if is_named else ""
            words.append(label or f"{STEP_NAMES.get(letter, 'part')} {taken[0] + 1}")
        return " ".join([like.name, *words]).strip()

    def shortfalls(self, selection: Selection) -> list[str]:
        """Notes on what a series lacks. Gaps are refused where they mean lost files."""
        notes = []
        for axis, letter in enumerate(self.plan.axes):
            taken = selection[axis] if letter in "TZ" else self.everything[axis]
            planned = self.plan.sizes[axis]
            if len(taken) == planned or letter not in STEP_NAMES:
                continue
            step = STEP_NAMES[letter]
            notes.append(f"holds {len(taken):,} of the {planned:,} {step}s planned")
            stride = self.stride(taken)
            gaps = taken[:-1][np.diff(taken) > stride] + stride + 1  # where each starts, from 1
            if letter not in "TZ" or not len(gaps):
                continue
            if not self.plan.may_skip:
                raise InputError(f"a file of {step} {gaps[0]} is missing, and later ones are there")
            listed = ", ".join(map(str, gaps[:MOST_NAMED_GAPS]))
            more = " and more" if len(gaps) > MOST_NAMED_GAPS else ""
            notes.append(f"has a gap at {step} {listed}{more}, so its steps are uneven")
        return notes
