"""The live preview: what is in view, then its neighbours in the direction of travel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from photoncraft.gui.composite import Composite
from photoncraft.gui.docks.denoise.views import View, denoising_view, view_of, visible_part
from photoncraft.gui.overlays import attributes
from photoncraft.gui.state import LOOK, Provenance
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.view_overlay import ViewOverlay
from photoncraft.gui.workers import Worker
from photoncraft.progress import Progress

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

NAME = "Preview"
PREFETCHED = 3  # frames ahead of the one in view
KEPT_PIXELS = 2**25  # of views that were seen: 128 MB
LARGEST_VIEW = 2**28  # pixels: 1 GB


class Preview(QObject):
    """One overlay for each channel layer, which stands in for it.

    A quick view that has been started is always finished and kept, so that a moving slider never
    starves the screen. A slow one shows the raw data at once, and so can be abandoned.
    """

    status_changed = Signal(str)
    completed = Signal()

    def __init__(self, dock: Dock, on_removed: Callable[[], object]) -> None:
        super().__init__(dock)
        self._is_whole = False  # whether the values in hand are the wanted view's, and final
        self._undrawn: np.ndarray | None = None
        self._dock = dock
        self._on_removed = on_removed
        self._worker = Worker(self)
        self._overlays: list[ViewOverlay] = []
        self._leaving: list[ViewOverlay] = []  # whose layers are still to be removed
        self._image: Composite | None = None
        self._denoiser: Denoiser | None = None
        self._provenance: Provenance | None = None
        self._is_withdrawn = False
        self._live: np.ndarray | None = None
        self._kept: dict[View, np.ndarray] = {}
        self._wanted: View | None = None
        self._direction = 1
        self._worker.progressed.connect(self._show_progress)
        dims = dock.viewer.dims.events
        for emitter in (dims.point, dims.ndisplay, dims.order):
            dock.listen(emitter, self._follow)

    @property
    def is_current(self) -> bool:
        """Whether the screen shows the whole of the wanted view."""
        return self._is_whole and self._undrawn is None

    def start(self, image: Composite, denoiser: Denoiser) -> None:
        """Preview with this denoiser. The last picture stays until the new one is there."""
        if image != self._image:
            self.stop()
        if denoiser is not self._denoiser:
            self.suspend()
        self._image = image
        self._denoiser = denoiser
        self._is_withdrawn = False
        if denoiser.stack.shape != image.shape:
            self._withdraw()
        self._follow()

    def show_live(self, image: Composite, values: np.ndarray | None) -> None:
        """Show a frame that was denoised elsewhere, or wait for one."""
        if image != self._image:
            self.stop()
        if self._denoiser is not None:
            self.suspend()
        self._image = image
        self._withdraw()
        if values is not None and values is not self._live:
            self._live = values
            self._show(values)

    def suspend(self) -> None:
        """Stop computing, and leave the last picture on the screen."""
        self._worker.cancel()
        self._denoiser = None
        self._live = None
        self._kept = {}
        self._undrawn = None
        self._wanted = None
        self._is_whole = False
        self.status_changed.emit("")

    def stop(self, at_once: bool = False) -> None:
        """Stop computing, and bring the raw layers back: one in each of Qt's turns, or at once."""
        self.suspend()
        self._image = None
        self._provenance = None
        self._is_withdrawn = False
        self._remove_overlays()
        while at_once and self._leaving:
            self._remove_next()

    def _withdraw(self) -> None:
        """Keep the Check dock from a picture that no denoiser of the whole image is behind."""
        self._is_withdrawn = True
        if self._provenance is not None:
            self._dock.session.withdraw(self._provenance)
            self._provenance = None

    def _remove_overlays(self) -> None:
        self._undrawn = None
        self._leaving += [overlay for overlay in self._overlays if overlay.layer is not None]
        self._overlays = []
        self._dock.soon(self._remove_next)

    def _remove_next(self) -> None:
        if self._leaving:
            self._leaving.pop().remove()
            self._dock.soon(self._remove_next if self._leaving else self._draw)

    def _layer_removed(self) -> None:
        self._dock.soon(self._report_removal)

    def _report_removal(self) -> None:
        """Unless another image has been chosen since."""
        is_gone = (
            self._provenance is not None and self._provenance not in self._dock.session.results
        )
        if is_gone or self._is_withdrawn:
            self._on_removed()

    def _follow(self, _: object = None) -> None:
        viewer = self._dock.viewer
        if self._image is None or self._denoiser is None or not self._image.is_in(viewer):
            return
        view = view_of(viewer, self._image, self._denoiser)
        last = self._wanted
        ends = np.add(view.corner, view.shape)
        is_known = (
            len(ends) == self._denoiser.stack.ndim and (ends <= self._denoiser.stack.shape).all()
        )
        if view == last or not is_known:  # the layer has grown, and another denoiser is to come
            return
        self._wanted = view
        self._is_whole = False
        if last is not None:
            self._direction = 1 if view.corner > last.corner else -1
        if view.is_slow or (last is not None and last.is_slow):
            self._worker.cancel()
        self._dock.soon(self._advance)

    def _advance(self) -> None:
        """Show the wanted view if it is there, and compute the next one that is not."""
        image = self._image
        denoiser = self._denoiser
        wanted = self._wanted
        if image is None or denoiser is None or wanted is None:
            return
        if wanted.size > LARGEST_VIEW:
            self._remove_overlays()
            self.status_changed.emit("too large for this view")
            return
        if wanted in self._kept and not self._is_whole:
            self._show(self._kept[wanted])
            self._is_whole = True
            self.status_changed.emit("")
            self.completed.emit()
        missing = [view for view in self._upcoming(wanted, denoiser) if view not in self._kept]
        if missing and not self._worker.is_busy:
            view = missing[0]
            first = visible_part(image, denoiser, view)
            task = denoising_view(denoiser, view, is_awaited=view == wanted, first=first)
            self._worker.start(task, partial(self._arrived, view, view == wanted), self._failed)

    def _upcoming(self, wanted: View, denoiser: Denoiser) -> list[View]:
        axis = denoiser.layout.pooled_axis
        if axis is None or wanted.is_slow or wanted.shape[axis] > 1:
            return [wanted]
        times = [wanted.corner[axis] + self._direction * step for step in range(PREFETCHED + 1)]
        return [wanted.at(axis, time) for time in times if 0 <= time < denoiser.layout.shape[axis]]

    def _arrived(self, view: View, was_wanted: bool, values: np.ndarray) -> None:
        wanted = self._wanted
        assert wanted is not None
        self._kept[view] = values
        while len(self._kept) > 1 and sum(kept.size for kept in self._kept) > KEPT_PIXELS:
            others = [kept for kept in self._kept if kept != wanted]
            del self._kept[max(others, key=partial(_distance, wanted))]
        is_better_than_nothing = was_wanted and view.shape == wanted.shape
        if is_better_than_nothing and wanted not in self._kept:
            self._show(values)
        self._advance()

    def _failed(self, _: str) -> None:
        """The last picture would pass for this frame's."""
        self._remove_overlays()
        self.status_changed.emit("failed")

    def _show_progress(self, progress: Progress) -> None:
        if self._is_whole:
            return
        share = f" {progress.fraction:.0%}" if progress.fraction else "…"
        self.status_changed.emit(progress.label.lower() + share)
        if progress.detail is not None:
            self._show(progress.detail)

    def _show(self, values: np.ndarray) -> None:
        self._undrawn = values
        self._draw()

    def _draw(self) -> None:
        """napari is slow to add a layer and to first draw it, so Qt gets a turn after each."""
        values = self._undrawn
        image = self._image
        denoiser = self._denoiser
        if values is None or image is None:
            return
        if self._leaving or not image.is_in(self._dock.viewer):
            return
        if image.is_8_bit_rgb:
            values = values.clip(0, 255).round().astype("u1")
        axis = image.channel_axis
        planes = [values] if axis is None else list(np.moveaxis(values, axis, 0))
        if not self._overlays:
            self._overlays = [
                ViewOverlay(self._dock, title, self._layer_removed) for title in _titles(image)
            ]
        channels = list(zip(image.layers, self._overlays, planes, strict=True))
        if any(self._prepare(*channel) for channel in channels):
            self._dock.soon(self._draw)
            return
        shown = {
            raw: overlay.show(raw, own, attributes(raw, LOOK)) for raw, overlay, own in channels
        }
        self._undrawn = None
        if denoiser is None or self._is_withdrawn:
            return
        known = self._provenance
        if known is None or known.denoiser is not denoiser or known.denoised != shown:
            self._provenance = Provenance(NAME, image, shown, denoiser, is_preview=True)
            self._dock.session.add_result(self._provenance)

    def _prepare(self, raw: Image, overlay: ViewOverlay, values: np.ndarray) -> bool:
        """Take the next step towards a layer that stands in for a raw one, if any is left."""
        if overlay.layer is None:
            overlay.show(raw, values, attributes(raw, LOOK) | {"visible": False})
        elif overlay.layer not in self._dock.session.versions_of(raw):
            self._dock.session.stand_in(overlay.layer, raw)
        else:
            return False
        return True


def _titles(image: Composite) -> list[str]:
    if len(image.layers) == 1:
        return [NAME]
    endings = [layer.name.removeprefix(image.name).strip(": ") for layer in image.layers]
    return [f"{NAME}: {ending}" if ending else NAME for ending in endings]


def _distance(first: View, second: View) -> int:
    return int(np.abs(np.subtract(first.corner, second.corner)).sum())
