"""What can be read of data that is still being written, and how far it has come."""

import bisect
import hashlib
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from photoncraft.data.axes import UNLABELLED, ends_in_rgb
from photoncraft.data.lazy import LazyArray, full_key, plane_keys
from photoncraft.data.stack import Stack
from photoncraft.io.tiff_pages import IS_GROWING
from photoncraft.io.tiff_unlisted import NEVER_CLOSED

SEARCHED_PLANES = 16  # for a first one that shows anything, as a shutter may open late
DIGEST_DIGITS = 16


@contextmanager
def while_growing() -> Iterator[None]:
    """TIFF files that are opened in this block give their whole pages, even if cut short."""
    token = IS_GROWING.set(True)
    try:
        yield
    finally:
        IS_GROWING.reset(token)


def growth_axis(stack: Stack) -> int | None:
    """The axis that an acquisition would lengthen: time, else an unlabelled one, else depth."""
    outer = [axis for axis in range(_plane_axes(stack)[0]) if stack.shape[axis] > 1]
    ranked = (axis for letter in f"T{UNLABELLED}Z" for axis in outer if stack.axes[axis] == letter)
    return next(ranked, None)


def blank_steps(stack: Stack) -> int:
    """How many steps at the end of the growth axis are still zeros, as in a preallocated file."""
    axis = growth_axis(stack)
    outer = stack.shape[: _plane_axes(stack)[0]]

    def is_blank(step: int) -> bool:
        first = tuple(step if at == axis else 0 for at in range(len(outer)))
        last = tuple(step if at == axis else length - 1 for at, length in enumerate(outer))
        return not any(stack[key].any() for key in {first, last})

    length = 1 if axis is None else stack.shape[axis]
    if not is_blank(length - 1):
        return 0
    return length - bisect.bisect_left(range(length), True, key=is_blank)


def written_pixels(stack: Stack) -> int:
    """The number of pixels, without those of the `blank_steps`."""
    axis = growth_axis(stack)
    length = 1 if axis is None else stack.shape[axis]
    return math.prod(stack.shape) // length * (length - blank_steps(stack))


def first_steps(stack: Stack, axis: int, count: int) -> Stack:
    """The stack, lazily, as far as `count` along an axis."""
    whole = _plane_axes(stack)
    shape = [count if at == axis else length for at, length in enumerate(stack.shape)]
    data = LazyArray(shape, stack.dtype, whole, lambda index: stack[full_key(index, whole)])
    return replace(stack, data=data)


def shortfall(stack: Stack) -> str:
    """Why more of a stack is to be expected, if it is."""
    if blank_steps(stack):
        return "its last frames are still blank"
    notes = (note for note in stack.notes if note.endswith((" planned", NEVER_CLOSED)))
    return next((f"it {note}" for note in notes), "")


def beginning(stack: Stack) -> str:
    """A digest of the first plane that shows anything. It stays the same as a stack grows."""
    for key in itertools.islice(plane_keys(stack.shape, _plane_axes(stack)), SEARCHED_PLANES):
        plane = stack[key]
        if plane.min() != plane.max():
            return hashlib.sha256(plane.tobytes()).hexdigest()[:DIGEST_DIGITS]
    return ""


def _plane_axes(stack: Stack) -> range:
    return range(stack.ndim - (3 if ends_in_rgb(stack.shape, stack.axes) else 2), stack.ndim)
