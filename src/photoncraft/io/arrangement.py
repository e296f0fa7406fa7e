"""Files hold axes in a fixed order. This maps a stack's own axes onto it, and back."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import LazyArray, full_key, stacked
from photoncraft.data.stack import Stack

TIFF_ORDER, ZARR_ORDER = "RTZCYXS", "RTCZYX"  # R counts a file's series


class Arrangement:
    def __init__(self, layout: Layout, order: str) -> None:
        self.layout, self.order = layout, order
        self.groups: dict[str, list[int]] = {
            letter: [] for letter in order
        }  # the stack's axes behind each of the file's
        for axis, letter in enumerate(layout.axes):
            if axis in layout.image:
                letter = "YX"[layout.image.index(axis)]
            elif letter in "YZ":  # whichever is not the rows
                letter = "Z"
            elif letter == "S" and not ("S" in order and layout.shape[axis] in (3, 4)):
                letter = "C"
            self.groups[letter if letter in "TZCS" or axis in layout.image else "R"].append(axis)
        self.sizes = {
            letter: math.prod(layout.shape[axis] for axis in axes)
            for letter, axes in self.groups.items()
        }
        self.plane_axes = [axis for letter in "YXS" for axis in self.groups.get(letter, [])]

    def place(self, index: Sequence[int]) -> dict[str, int]:
        """Where the plane through a stack's index lies in the file."""
        places = {}
        for letter in self.order[:4]:
            places[letter] = 0
            for axis in self.groups[letter]:
                places[letter] = places[letter] * self.layout.shape[axis] + index[axis]
        return places

    def own_letter(self, letter: str) -> str:
        """The stack's name for one of the file's axes. It differs in an XZ scan."""
        return self.layout.axes[self.groups[letter][0]] if self.groups[letter] else ""

    def describe(self) -> dict[str, Any]:
        return {"axes": self.layout.axes, "shape": self.layout.shape, "order": self.order}


def as_written(stack: Stack) -> Stack:
    """A file that Photoncraft wrote, with the axes it was given, unless another program has since reshaped it."""
    written = stack.record.get("arrangement")
    if not written:
        return stack
    layout = Layout(written["axes"], tuple(written["shape"]))
    arrangement = Arrangement(layout, written["order"])
    found = {
        letter: length for letter, length in zip(stack.axes, stack.shape, strict=True) if length > 1
    }
    if found != {letter: length for letter, length in arrangement.sizes.items() if length > 1}:
        return stack
    whole = sorted(arrangement.plane_axes)

    def fetch(outer: tuple[int, ...]) -> np.ndarray:
        place = arrangement.place(full_key(outer, whole, 0))
        plane = stack[tuple(place.get(letter, slice(None)) for letter in stack.axes)]
        in_file_order = plane.reshape([layout.shape[axis] for axis in arrangement.plane_axes])
        return in_file_order.transpose(np.argsort(arrangement.plane_axes))

    def renamed(values: dict[str, Any]) -> dict[str, Any]:
        return {
            own: value
            for letter, value in values.items()
            if (own := arrangement.own_letter(letter))
        }

    data = LazyArray(layout.shape, stack.dtype, whole, fetch)
    return replace(
        stack, data=data, axes=layout.axes, scale=renamed(stack.scale), units=renamed(stack.units)
    )


def joined(stacks: list[Stack], letter: str) -> list[Stack]:
    """Series that differ only in their pixels, as one stack with a new first axis. Others stay apart."""
    first = stacks[0]
    kinds = [
        (stack.shape, stack.dtype, stack.axes, stack.scale, stack.channel_names) for stack in stacks
    ]
    if (
        len(stacks) == 1
        or letter in first.axes.replace("?", "")
        or any(kind != kinds[0] for kind in kinds)
    ):
        return stacks
    data = stacked([len(stacks)], first.data, lambda index: stacks[index[0]])
    sources = tuple(dict.fromkeys(source for stack in stacks for source in stack.sources))
    return [replace(first, data=data, axes=letter + first.axes, sources=sources)]
