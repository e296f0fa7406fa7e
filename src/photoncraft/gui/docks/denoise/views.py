"""Denoising what is on the screen: a frame of every channel, or a volume. Needs no Qt."""

from __future__ import annotations

import itertools
import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from napari.components import ViewerModel

from photoncraft.data.lazy import Key
from photoncraft.data.regions import Region
from photoncraft.gui.composite import Composite, Position
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

LARGE = 2**20  # pixels. A larger view starts as the raw data, and is filled in
REDRAW_SECONDS = 0.5  # between redraws of a view that is being filled in


@dataclass(frozen=True)
class View:
    """The part of a stack that is on the screen."""

    shape: tuple[int, ...]  # the stack's along the axes that are seen whole, and 1 along the others
    corner: Position  # where it lies in the stack
    is_volume: bool  # whether it shows many frames of one layer, as in 3D or from the side

    @property
    def size(self) -> int:
        """The number of its pixels."""
        return math.prod(self.shape)

    @property
    def is_slow(self) -> bool:
        """Whether it is worth showing before it is whole."""
        return self.is_volume or self.size > LARGE

    def at(self, axis: int, index: int) -> Self:
        """The view after moving one slider."""
        return replace(self, corner=(*self.corner[:axis], index, *self.corner[axis + 1 :]))


def view_of(viewer: ViewerModel, image: Composite, denoiser: Denoiser) -> View:
    """What the viewer shows of an image."""
    missing = viewer.dims.ndim - image.first.ndim  # napari aligns the last axes of all layers
    displayed = {image.layer_axes[at - missing] for at in viewer.dims.displayed if at >= missing}
    sliders = set(image.layer_axes) - displayed - set(denoiser.frame_axes)
    position = image.position(viewer)
    axes = range(len(image.shape))
    return View(
        shape=tuple(1 if axis in sliders else image.shape[axis] for axis in axes),
        corner=tuple(position[axis] if axis in sliders else 0 for axis in axes),
        is_volume=any(image.shape[axis] > 1 for axis in displayed - set(denoiser.frame_axes)),
    )


def visible_part(image: Composite, denoiser: Denoiser, view: View) -> Region | None:
    """The part of a large frame that the canvas shows, if that is well under the whole."""
    frame_axes = denoiser.layout.image
    if view.is_volume or view.size <= LARGE or not set(frame_axes) <= set(image.layer_axes):
        return None
    layer = image.first
    first, last = layer.corner_pixels
    zoom = layer.downsample_factors[layer.data_level]
    own_axes = [image.layer_axes.index(axis) for axis in frame_axes]
    low = (first * zoom)[own_axes].astype(int)
    high = ((last + 1) * zoom)[own_axes].astype(int)
    frame_pixels = math.prod(image.shape[axis] for axis in frame_axes)
    if not 1 < (high - low).prod() < frame_pixels / 2:
        return None
    return slice(low[0], high[0]), slice(low[1], high[1])


def denoising_view(denoiser: Denoiser, view: View, first: Region | None) -> Task[np.ndarray]:
    """The view's values. Those of a slow one also come as progress, while they are filled in."""
    values = np.empty(view.shape, "f4")
    frames = _frames(denoiser, view)
    if view.is_slow:
        for position, key in frames:
            movie = denoiser.movie_at(position)
            frame = movie.frame(denoiser.time_at(position)).astype("f4")
            if first is not None:
                frame[:, first[0], first[1]] = denoiser.frame(position, first).values
            values[key] = movie.in_stack_order(frame)
            yield Progress("Preview", 0, len(frames))
    last_drawn = -math.inf
    for done, (position, key) in enumerate(frames):
        if view.is_slow and time.monotonic() - last_drawn > REDRAW_SECONDS:
            yield Progress("Preview", done, len(frames), values)
            last_drawn = time.monotonic()
        else:
            yield Progress("Preview", done, len(frames))
        values[key] = denoiser.movie_at(position).in_stack_order(denoiser.frame(position).values)
    return values


def _frames(denoiser: Denoiser, view: View) -> list[tuple[Position, Key]]:
    """Each frame's position in the stack, and its index in the view's values.

    The pooled axis runs fastest, so that each frame finds its neighbours in the buffer.
    """
    inner = denoiser.frame_axes
    lengths = [1 if axis in inner else length for axis, length in enumerate(view.shape)]
    offsets = list(itertools.product(*map(range, lengths)))
    slow = [axis for axis in range(len(lengths)) if axis != denoiser.layout.pooled_axis]
    offsets.sort(key=lambda offset: [offset[axis] for axis in slow])
    frames = []
    for offset in offsets:
        position = tuple(np.add(view.corner, offset).tolist())
        key = tuple(slice(None) if axis in inner else at for axis, at in enumerate(offset))
        frames.append((position, key))
    return frames
