"""A layer that a dock keeps up to date over a raw one, such as the preview or a map."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Image
from napari.utils.events import Event

from photoncraft.gui.composite import Composite, Position
from photoncraft.gui.layer_data import ONLY_THE_VIEW, Arguments
from photoncraft.gui.overlays import PLACEMENT, add_overlay, attributes, remove_overlay
from photoncraft.gui.widgets.dock import Dock, Emitter, Handler

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser


class ViewOverlay:
    """An overlay that holds only what is in view, and repeats it along a raw layer's sliders.

    So it stays in view while the next frame is computed, and takes no memory for the others. It
    has the raw layer's shape and placement, so that it adds no slider and lies right in any view.
    """

    def __init__(self, dock: Dock, title: str, on_removed: Callable[[], object]) -> None:
        self.layer: Image | None = None
        self._dock = dock
        self._title = title
        self._values = np.empty(0)  # what the layer repeats
        self._on_removed = on_removed
        self._basis: tuple[Image, int, bool] | None = None

    def show(self, raw: Image, values: np.ndarray, look: Arguments) -> Image:
        """Show values that have the raw layer's axes, each whole or of length 1, and maybe RGB."""
        is_rgb = values.ndim > raw.ndim
        shape = raw.data.shape if is_rgb else raw.data.shape[: raw.ndim]
        data = np.broadcast_to(values, shape)
        basis = (raw, raw.ndim, is_rgb)  # a layer that grows keeps its overlay
        if self.layer is not None and self._basis == basis:
            self._values = values
            self.layer.data = data
            return self.layer
        self.remove()
        self._values = values
        self._basis = basis
        self.layer = Image(
            data,
            name=self._title,
            rgb=is_rgb,
            metadata={ONLY_THE_VIEW: True},
            **attributes(raw, PLACEMENT),
            **look,
        )
        add_overlay(self._dock.viewer, self.layer)
        for emitter, handler in self._subscriptions(raw):
            self._dock.listen(emitter, handler)
        return self.layer

    def show_frame(
        self,
        image: Composite,
        denoiser: Denoiser,
        position: Position,
        frame: np.ndarray,
        look: Arguments,
    ) -> Image:
        """Show a map (colours, Y, X) of the frame at a position, as the mean of its colours."""
        plane = frame[:3].mean(0)
        rows, columns = denoiser.layout.image
        if rows > columns:
            plane = plane.T
        others = [at for at, axis in enumerate(image.layer_axes) if axis not in (rows, columns)]
        return self.show(image.layer_at(position), np.expand_dims(plane, others), look)

    def remove(self) -> None:
        """Take the layer away, without calling `on_removed`."""
        layer = self.layer
        self._release()
        remove_overlay(self._dock.viewer, layer)

    def _subscriptions(self, raw: Image) -> list[tuple[Emitter, Handler]]:
        moves = [(getattr(raw.events, name), self._follow) for name in PLACEMENT]
        removal = (self._dock.viewer.layers.events.removed, self._notice_removal)
        return [removal, (raw.events.data, self._grow), *moves]

    def _grow(self, event: Event) -> None:
        """Repeat the picture along new frames, or the screen would blink when one is chosen."""
        assert self.layer is not None
        raw = event.source
        shape = (*raw.data.shape[: raw.ndim], *self._values.shape[raw.ndim :])
        if shape != self.layer.data.shape and raw.ndim == self.layer.ndim:
            with suppress(ValueError):  # other data altogether, whose picture is still to come
                self.layer.data = np.broadcast_to(self._values, shape)

    def _follow(self, event: Event) -> None:
        setattr(self.layer, event.type, getattr(event.source, event.type))

    def _release(self) -> None:
        if self._basis is not None:
            for emitter, handler in self._subscriptions(self._basis[0]):
                self._dock.stop_listening(emitter, handler)
        self.layer = None
        self._values = np.empty(0)
        self._basis = None

    def _notice_removal(self, event: Event) -> None:
        if event.value is self.layer:
            self._release()
            self._on_removed()
