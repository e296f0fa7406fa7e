"""A camera's fixed pattern, from frames taken in the dark."""

import numpy as np
from numpy.typing import ArrayLike

from photoncraft.data.axes import Layout, ends_in_rgb
from photoncraft.data.lazy import plane_keys
from photoncraft.data.stack import Stack, as_stack
from photoncraft.errors import InputError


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


def pattern_for(dark: ArrayLike, layout: Layout) -> np.ndarray:
    """The dark frames' pattern, as the rows and columns of a stack's planes."""
    pattern = fixed_pattern(dark)
    shape = tuple(layout.shape[axis] for axis in sorted(layout.image))
    if shape != pattern.shape:
        raise InputError(
            f"The dark frame is {pattern.shape} pixels and the images are {shape}, "
            "but they must match."
        )
    return pattern.transpose(np.argsort(layout.image))


def _has_several_channels(stack: Stack) -> bool:
    if ends_in_rgb(stack.shape, stack.axes):
        return True
    return any(
        letter in "CS" and length > 1
        for letter, length in zip(stack.axes, stack.shape, strict=True)
    )
