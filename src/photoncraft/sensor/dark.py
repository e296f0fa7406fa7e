"""Taking a camera's fixed pattern off, given frames taken in the dark."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from photoncraft.data.axes import UNLABELLED, Layout
from photoncraft.data.lazy import LazyArray, full_key, plane_keys
from photoncraft.data.stack import Stack, as_stack
from photoncraft.errors import InputError

FEWEST_SATURATED = 3  # pixels that share a plane's highest value


def fixed_pattern(dark: ArrayLike) -> np.ndarray:
    """The mean dark frame, less its own median, so that the camera's offset stays in the data."""
    stack = as_stack(dark)
    if stack.ndim < 2 or 0 in stack.shape:
        raise InputError(
            f"A dark frame needs rows and columns, and this one's shape is {stack.shape}."
        )
    if _has_several_channels(stack):
        raise InputError(
            "The dark frame has several channels: give one camera's dark frames, in one channel."
        )
    keys = list(plane_keys(stack.shape, whole=(stack.ndim - 2, stack.ndim - 1)))
    total = np.zeros(stack.shape[-2:])
    for key in keys:
        total += stack[key]
    mean = total / len(keys)
    return np.nan_to_num(mean - np.nanmedian(mean)).astype("f4")


def without_pattern(stack: Stack, layout: Layout, pattern: np.ndarray) -> Stack:
    """The stack, lazily, with a pattern subtracted from each of its planes."""
    image = sorted(layout.image)
    shape = tuple(stack.shape[axis] for axis in image)
    if shape != pattern.shape:
        raise InputError(
            f"The dark frame is {pattern.shape} pixels and the images are {shape}, "
            "but they must match."
        )

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        raw = stack[full_key(index, image)]
        # Zero fill and saturation do not carry the pattern, and must stay recognisable.
        keep = raw == 0
        brightest = raw == raw.max()
        if brightest.sum() >= FEWEST_SATURATED:
            keep |= brightest
        return np.where(keep, raw, raw - pattern).astype("f4")

    return replace(stack, data=LazyArray(stack.shape, "f4", image, fetch))


def _has_several_channels(stack: Stack) -> bool:
    may_be_rgb = stack.axes[-1] == UNLABELLED and stack.ndim > 2 and stack.shape[-1] in (3, 4)
    if may_be_rgb or stack.axes[-1] == "S":
        return True
    return "C" in stack.axes and stack.shape[stack.axes.index("C")] > 1
