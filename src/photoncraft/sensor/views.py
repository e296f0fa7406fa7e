"""Lazy stacks whose planes are changed as they are read."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import LazyArray, full_key
from photoncraft.data.stack import Movie, Stack
from photoncraft.noise import mosaic
from photoncraft.noise.missing import missing_pixels

# Takes a channel's number and a float32 (Y, X) plane, with NaN in its gaps.
PlaneChange = Callable[[int, np.ndarray], np.ndarray]


def with_planes_changed(stack: Stack, layout: Layout, change: PlaneChange) -> Stack:
    """A float32 stack. Gaps, clipped pixels, blank frames and transparency stay as they are."""
    colour = layout.find("S")
    whole = sorted(axis for axis in (colour, *layout.image) if axis is not None)

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        key = full_key(index, whole)
        movie = Movie(stack, layout, key, colour)
        time = 0 if layout.pooled_axis is None else key[layout.pooled_axis]
        assert isinstance(time, int)
        raw = movie.frame(time)
        frame = raw.astype("f4")
        for number, channel in enumerate(movie.channels):
            frame[number] = _changed(raw[number], channel, change)
        return movie.in_stack_order(frame)

    return replace(stack, data=LazyArray(stack.shape, "f4", whole, fetch))


def under_filter(movie: Movie, period: int, number: int) -> Movie:
    """The pixels of a grey movie that lie under one filter of a mosaic."""
    shape = (len(movie), *(math.ceil(length / period) for length in movie.frame_shape))

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        return mosaic.split(movie.frame(index[0]), period)[number]

    stack = Stack(LazyArray(shape, movie.stack.dtype, (1, 2), fetch), "TYX")
    return Movie(stack, Layout("TYX", shape), (0, slice(None), slice(None)), None)


def _changed(raw: np.ndarray, channel: int, change: PlaneChange) -> np.ndarray:
    plane = raw.astype("f4")
    keep = missing_pixels(raw)
    if keep is None:
        keep = np.zeros(raw.shape, bool)
    plane[keep] = np.nan
    # Clipped pixels do not carry what the camera added, and must stay recognisable.
    if np.fmin.reduce(plane, None) == 0:
        keep |= plane == 0
    is_brightest = plane == np.fmax.reduce(plane, None)
    is_full_scale = raw.dtype.kind in "iu" and raw.max() == np.iinfo(raw.dtype).max
    if is_full_scale or (is_brightest[:, 1:] & is_brightest[:, :-1]).any():
        keep |= is_brightest
    return raw if keep.all() else np.where(keep, raw, change(channel, plane))
