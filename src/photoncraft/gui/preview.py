"""The live preview: the frame in view, then its neighbours in the direction of travel."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QObject

from photoncraft.gui.controls import Dock
from photoncraft.gui.frame_layer import FrameLayer, frame_position
from photoncraft.gui.session import Provenance
from photoncraft.gui.workers import Worker
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

Position = tuple[int, ...]
LARGE = 2**20  # pixels. Of a larger frame, the part in view comes first
KEPT_PIXELS, PREFETCHED = 2**25, 3


class Preview(QObject):
    """A frame that has been started is always finished and kept, so a moving slider never starves the view."""

    def __init__(self, dock: Dock, on_removed: Callable[[], object]) -> None:
        super().__init__(dock)
        self.viewer, self.session, self.lane = dock.viewer, dock.session, Worker(self)
        self.display = FrameLayer(dock, "Preview", on_removed)
        self.origin: Provenance | None = None
        self.frames: dict[Position, np.ndarray] = {}
        self.wanted: Position = ()
        self.asked_for: Position = ()  # what was wanted when the frame in the works was started
        self.direction, self.is_current = 1, False
        self.lane.progressed.connect(self._show_part)
        dock.listen(self.viewer.dims.events.point, self.follow)

    def start(self, raw: Image, denoiser: Denoiser) -> None:
        self.lane.cancel()
        self.origin, self.frames, self.wanted = Provenance(raw, denoiser, is_preview=True), {}, ()
        self.follow()

    def stop(self) -> None:
        self.lane.cancel()
        self.origin, self.frames = None, {}
        self.display.remove()

    def follow(self, _: object = None) -> None:
        if not self.origin or self.origin.raw not in self.viewer.layers:
            return
        position = frame_position(self.viewer, self.origin.raw, self.origin.denoiser)
        if position != self.wanted:
            self.direction, self.wanted, self.is_current = (
                1 if position > self.wanted else -1,
                position,
                False,
            )
            self._advance()

    def _advance(self) -> None:
        assert self.origin
        if self.wanted in self.frames and not self.is_current:
            self.is_current = True
            self._show(self.wanted, self.frames[self.wanted])
        missing = [
            position
            for position in self._upcoming(self.origin.denoiser)
            if position not in self.frames
        ]
        if missing and not self.lane.is_busy:
            self.asked_for = self.wanted
            region = self._visible_part(self.origin) if missing[0] == self.wanted else None
            self.lane.start(_compute(self.origin.denoiser, missing[0], region), self._arrived)

    def _upcoming(self, denoiser: Denoiser) -> list[Position]:
        time, shape = denoiser.layout.pooled_axis, denoiser.layout.shape
        if time is None or np.prod([shape[axis] for axis in denoiser.frame_axes]) > LARGE:
            return [self.wanted]
        times = (self.wanted[time] + self.direction * step for step in range(PREFETCHED + 1))
        return [
            (*self.wanted[:time], at, *self.wanted[time + 1 :])
            for at in times
            if 0 <= at < shape[time]
        ]

    def _visible_part(self, origin: Provenance) -> tuple[slice, ...] | None:
        image, raw = list(origin.denoiser.layout.image), origin.raw
        shape = np.take(origin.denoiser.layout.shape, image)
        if shape.prod() <= LARGE or max(image) >= raw.ndim:
            return None
        low, high = (
            (raw.corner_pixels + np.array([[0], [1]])) * raw.downsample_factors[raw.data_level]
        )[:, image].astype(int)
        return tuple(map(slice, low, high)) if 1 < (high - low).prod() < shape.prod() / 2 else None

    def _arrived(self, result: tuple[Position, np.ndarray]) -> None:
        position, frame = result
        self.frames[position] = frame
        while len(self.frames) > max(PREFETCHED + 1, KEPT_PIXELS // frame.size):
            del self.frames[
                max(self.frames, key=lambda kept: abs(np.subtract(kept, self.wanted)).sum())
            ]
        if not self.is_current and self.wanted not in self.frames and position == self.asked_for:
            self._show(position, frame)
        self._advance()

    def _show_part(self, progress: Progress) -> None:
        if progress.detail is not None and not self.is_current:
            self._show(*progress.detail)

    def _show(self, position: Position, frame: np.ndarray) -> None:
        assert self.origin
        layer = self.display.show(self.origin.raw, self.origin.denoiser, position, frame)
        if self.session.origins.get(layer) is not self.origin:
            self.session.set_origin(layer, self.origin)


def _compute(
    denoiser: Denoiser, position: Position, region: tuple[slice, ...] | None
) -> Task[tuple[Position, np.ndarray]]:
    if region:
        frame = denoiser.movie_at(position).frame(denoiser.time_at(position)).astype("f4")
        frame[:, region[0], region[1]] = denoiser.frame(position, (region[0], region[1])).values
        yield Progress("", 0, 0, (position, frame))
    return position, denoiser.frame(position).values
