"""Denoising what is on the screen: a frame of every channel, or a volume. Needs no Qt."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from napari.components import ViewerModel

from photoncraft.data.regions import WHOLE, Region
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


def denoising_view(
    denoiser: Denoiser, view: View, is_awaited: bool, first: Region | None
) -> Task[np.ndarray]:
    """The view's values. If the user awaits them, drafts come as the details of progress."""
    values = np.empty(view.shape, "f4")
    positions = _positions(denoiser, view)
    if is_awaited:
        yield from _drafting(denoiser, view, values, first)
    if denoiser.settings.stabilise:  # which tracks from the first frame, and can take long
        for position in positions:
            stop = denoiser.time_at(position) + 1
            yield from denoiser.tracking(denoiser.movie_at(position), stop)
    last_drawn = time.monotonic()
    with closing(_denoised(denoiser, view, positions)) as frames:
        for done, (position, frame) in enumerate(frames, 1):
            _put(values, denoiser, view, position, frame)
            is_due = view.is_slow and time.monotonic() - last_drawn > REDRAW_SECONDS
            if is_due and done < len(positions):
                yield Progress("Denoising", done, len(positions), values)
                last_drawn = time.monotonic()
            else:
                yield Progress("Denoising", done, len(positions))
    return values


def _drafting(
    denoiser: Denoiser, view: View, values: np.ndarray, first: Region | None
) -> Task[None]:
    """Fill in what can be had quickly: raw data, frames denoised alone, and the `first` part."""
    positions = _positions(denoiser, view)
    if view.is_slow:
        for position in positions:
            _put(values, denoiser, view, position, _raw_frame(denoiser, position))
            yield Progress("Reading", 0, 0)
        yield Progress("Denoising", 0, 0, values)
    is_pending = not view.is_volume and denoiser.is_motion_pending(positions[0])
    if not is_pending and first is None:
        return
    drafter = denoiser
    if is_pending:
        alone = replace(denoiser.settings, pool="none", align=False, stabilise=False)
        drafter = denoiser.with_settings(alone)
    region = first or WHOLE
    for position in positions:
        frame = _raw_frame(denoiser, position)
        frame[:, *region] = drafter.frame(position, region).values
        _put(values, denoiser, view, position, frame)
        yield Progress("Denoising", 0, 0)
    yield Progress("Measuring motion" if is_pending else "Denoising", 0, 0, values)


def _raw_frame(denoiser: Denoiser, position: Position) -> np.ndarray:
    return denoiser.movie_at(position).frame(denoiser.time_at(position)).astype("f4")


def _denoised(
    denoiser: Denoiser, view: View, positions: list[Position]
) -> Generator[tuple[Position, np.ndarray]]:
    """A volume is streamed, as its planes share work. Single frames reuse the last one's buffer."""
    if not view.is_volume:
        for position in positions:
            yield position, denoiser.frame(position).values
        return
    times = range(denoiser.time_at(positions[0]), denoiser.time_at(positions[-1]) + 1)
    movies = [denoiser.movie_at(at) for at in positions if denoiser.time_at(at) == times[0]]
    with closing(denoiser.stream(times, movies=movies)) as stream:
        for movie, frame_time, denoised in stream:
            key = movie.key_at(frame_time)
            yield tuple(part if isinstance(part, int) else 0 for part in key), denoised.values


def _positions(denoiser: Denoiser, view: View) -> list[Position]:
    """Where each of the view's frames lies in the stack."""
    spans = [
        range(1) if axis in denoiser.frame_axes else range(start, start + length)
        for axis, (start, length) in enumerate(zip(view.corner, view.shape, strict=True))
    ]
    return list(itertools.product(*spans))


def _put(
    values: np.ndarray, denoiser: Denoiser, view: View, position: Position, frame: np.ndarray
) -> None:
    """Write a frame (colours, Y, X) into a view's values."""
    key = tuple(
        slice(None) if axis in denoiser.frame_axes else index - view.corner[axis]
        for axis, index in enumerate(position)
    )
    values[key] = denoiser.movie_at(position).in_stack_order(frame)
