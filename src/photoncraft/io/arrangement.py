"""Files hold axes in a fixed order. This maps a stack's own axes onto it, and back."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from photoncraft.data.axes import RGB_LENGTHS, UNLABELLED, Layout
from photoncraft.data.lazy import LazyArray, full_key, stacked
from photoncraft.data.stack import Stack

# R counts a file's series, and takes every axis that the format has no name for.
TIFF_ORDER = "RTZCYXS"
ZARR_ORDER = "RTCZYX"
ORDERS = (TIFF_ORDER, ZARR_ORDER)
Value = TypeVar("Value")


class Arrangement:
    """Where the axes of a stack go in a file whose axes have a given order."""

    def __init__(self, layout: Layout, order: str) -> None:
        self.layout = layout
        self.order = order
        # The stack's axes behind each of the file's.
        self.groups: dict[str, list[int]] = {letter: [] for letter in order}
        for axis in range(len(layout.axes)):
            self.groups[self._file_letter(axis)].append(axis)
        self.sizes = {
            letter: math.prod(layout.shape[axis] for axis in axes)
            for letter, axes in self.groups.items()
        }
        self.plane_axes = [axis for letter in "YXS" for axis in self.groups.get(letter, [])]

    def _file_letter(self, axis: int) -> str:
        letter = self.layout.axes[axis]
        if axis in self.layout.image:
            return "YX"[self.layout.image.index(axis)]
        if letter in "YZ":  # whichever is not the rows
            return "Z"
        if letter == "S":
            is_rgb = "S" in self.order and self.layout.shape[axis] in RGB_LENGTHS
            return "S" if is_rgb else "C"
        return letter if letter in "TC" else "R"

    def place(self, index: Sequence[int]) -> dict[str, int]:
        """Where the plane through a stack's index lies in the file."""
        place = dict.fromkeys("RTZC", 0)
        for letter in place:
            for axis in self.groups[letter]:
                place[letter] = place[letter] * self.layout.shape[axis] + index[axis]
        return place

    def own_letter(self, letter: str) -> str:
        """The stack's name for one of the file's axes. It differs in an XZ scan."""
        axes = self.groups.get(letter)
        return self.layout.axes[axes[0]] if axes else ""

    def steps(self, stack: Stack) -> dict[str, tuple[float, str]]:
        """The stack's step and unit on each of the file's axes that has one."""
        own = {letter: self.own_letter(letter) for letter in "TZYX"}
        return {
            letter: (float(stack.scale[name]), stack.units.get(name, ""))
            for letter, name in own.items()
            if name in stack.scale
        }

    def describe(self) -> dict[str, Any]:
        """What `as_written` needs, as JSON holds it."""
        return {"axes": self.layout.axes, "shape": self.layout.shape, "order": self.order}


def recorded_arrangement(record: dict[str, Any]) -> Arrangement | None:
    """How Photoncraft arranged a file, if it wrote it and the record is sound."""
    written = record.get("arrangement", {})
    axes = written.get("axes", "")
    shape = tuple(written.get("shape", ()))
    has_image = "X" in axes and ("Y" in axes or "Z" in axes)
    if not has_image or len(axes) != len(shape) or written.get("order") not in ORDERS:
        return None
    return Arrangement(Layout(axes, shape), written["order"])


def as_written(stack: Stack) -> Stack:
    """Give one of Photoncraft's files its first axes back, unless it has since been reshaped."""
    arrangement = recorded_arrangement(stack.record)
    found = dict(zip(stack.axes, stack.shape, strict=True))
    if arrangement is None or _without_ones(found) != _without_ones(arrangement.sizes):
        return stack
    layout = arrangement.layout
    whole = sorted(arrangement.plane_axes)
    plane_shape = [layout.shape[axis] for axis in arrangement.plane_axes]

    def fetch(outer: tuple[int, ...]) -> np.ndarray:
        place = arrangement.place(full_key(outer, whole, 0))
        plane = stack[tuple(place.get(letter, slice(None)) for letter in stack.axes)]
        return plane.reshape(plane_shape).transpose(np.argsort(arrangement.plane_axes))

    def renamed(values: dict[str, Value]) -> dict[str, Value]:
        own = {letter: arrangement.own_letter(letter) for letter in values}
        return {own[letter]: value for letter, value in values.items() if own[letter]}

    return replace(
        stack,
        data=LazyArray(layout.shape, stack.dtype, whole, fetch),
        axes=layout.axes,
        scale=renamed(stack.scale),
        units=renamed(stack.units),
    )


def _without_ones(sizes: dict[str, int]) -> dict[str, int]:
    return {letter: length for letter, length in sizes.items() if length > 1}


def joined(stacks: list[Stack], letter: str) -> list[Stack]:
    """Join series that differ only in their pixels along a new first axis. Others stay apart."""
    if len(stacks) < 2:
        return stacks
    first = stacks[0]
    is_taken = letter != UNLABELLED and letter in first.axes
    if is_taken or any(_kind(stack) != _kind(first) for stack in stacks):
        return stacks
    data = stacked([len(stacks)], first.data, lambda index: stacks[index[0]])
    sources = tuple(dict.fromkeys(source for stack in stacks for source in stack.sources))
    return [replace(first, data=data, axes=letter + first.axes, sources=sources)]


def _kind(stack: Stack) -> tuple[object, ...]:
    return stack.shape, stack.dtype, stack.axes, stack.scale, stack.channel_names
