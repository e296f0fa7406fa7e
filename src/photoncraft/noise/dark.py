"""Taking a camera's fixed pattern off, given frames taken in the dark."""

from dataclasses import replace
from typing import Any

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import LazyArray, full_key, plane_keys
from photoncraft.data.stack import Stack, as_stack
from photoncraft.errors import InputError


def fixed_pattern(dark: Any) -> np.ndarray:
    """The mean dark frame, less its own median, so that the camera's offset stays in the data."""
    stack = as_stack(dark)
    if stack.ndim < 2 or 0 in stack.shape:
        raise InputError(
            f"A dark frame needs rows and columns, and this one's shape is {stack.shape}."
        )
    is_colour = stack.axes[-1] == "S" or (
        stack.axes[-1] == "?" and stack.ndim > 2 and stack.shape[-1] in (3, 4)
    )
    if is_colour or ("C" in stack.axes and stack.shape[stack.axes.index("C")] > 1):
        raise InputError(
            "The dark frame has several channels. Give one camera's dark frames, in one channel."
        )
    keys = list(plane_keys(stack.shape, (stack.ndim - 2, stack.ndim - 1)))
    mean = sum((stack[key].astype("f8") for key in keys), np.zeros(stack.shape[-2:])) / len(keys)
    return np.nan_to_num(mean - np.nanmedian(mean)).astype("f4")


def without_pattern(stack: Stack, layout: Layout, pattern: np.ndarray) -> Stack:
    image = sorted(layout.image)
    if (shape := tuple(stack.shape[axis] for axis in image)) != pattern.shape:
        raise InputError(
            f"The dark frame is {pattern.shape} pixels but the images are {shape}. They must match."
        )

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        raw = stack[full_key(index, image)]
        brightest = raw == raw.max()
        # Zero fill and saturation do not carry the pattern, and must stay recognisable.
        return np.where(
            (raw == 0) | (brightest & (brightest.sum() > 2)), raw, raw - pattern
        ).astype("f4")

    return replace(stack, data=LazyArray(stack.shape, "f4", image, fetch))
