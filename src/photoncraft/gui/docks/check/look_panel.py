"""Ways to look at a result: the wipe, flipping, and the maps."""

from __future__ import annotations

from functools import partial

import numpy as np
from magicgui import widgets
from napari.layers import Image
from qtpy.QtWidgets import QWidget

from photoncraft.gui.docks.check.corner_labels import CornerLabels
from photoncraft.gui.docks.check.raw_picture import Look, painting
from photoncraft.gui.docks.check.state import CheckState
from photoncraft.gui.docks.check.subject import Subject
from photoncraft.gui.docks.check.versions import is_being_replaced, show_version, shown_alone
from photoncraft.gui.docks.check.wipe import Wipe, can_wipe
from photoncraft.gui.overlays import PLACEMENT
from photoncraft.gui.state import LOOK, Provenance
from photoncraft.gui.widgets.controls import button, column, row, set_quietly
from photoncraft.gui.widgets.dock import Dock, Emitter
from photoncraft.gui.widgets.view_overlay import ViewOverlay
from photoncraft.gui.workers import Worker

FLIP_KEY = "K"
SLIDER_STEPS = 1000
PAINT_MILLISECONDS = 30  # for the window to be painted
WIPE = "wipe"
TICKS = {
    WIPE: ("Wipe", "Raw on one side of a line that you drag, denoised on the other. In 2D only."),
    "removed": ("What was removed", "In units of the noise. It should be featureless grain."),
    "pooled": ("Frames pooled", "The local time resolution: few frames where things change."),
}
MAP_LOOKS = {
    "removed": {"colormap": "gray", "contrast_limits": (-4, 4)},
    "pooled": {"colormap": "viridis", "contrast_limits": (1, 65)},
}


class LookPanel(QWidget):
    """Each tick covers the result, so only one is on at a time, and only while it has effect."""

    def __init__(self, dock: Dock, state: CheckState) -> None:
        super().__init__()
        self._dock = dock
        self._state = state
        self._worker = Worker(self)
        self._is_stale = False  # whether the view changed while the worker drew the last one
        self._followed: Provenance | None = None
        self.kind: str | None = None  # of the tick that is on
        self.wipe = Wipe(dock.viewer)
        self.corners: CornerLabels | None = None
        self.shows = {}
        for kind, (title, tooltip) in TICKS.items():
            self.shows[kind] = widgets.CheckBox(text=title, tooltip=tooltip)
            self.shows[kind].changed.connect(partial(self._ticked, kind))
        self._maps = {
            kind: ViewOverlay(dock, TICKS[kind][0], partial(dock.soon, self.untick))
            for kind in MAP_LOOKS
        }
        self.slider = widgets.Slider(
            value=SLIDER_STEPS // 2, max=SLIDER_STEPS, readout=False, tooltip="Moves the wipe."
        )
        self.flip = button(
            f"Flip ({FLIP_KEY})",
            "Switch between raw and denoised. Not for a stabilised result, which has moved.",
            self._flip,
        )
        maps = [self.shows[kind] for kind in MAP_LOOKS]
        column(row(self.shows[WIPE], self.slider, self.flip), row(*maps), holder=self)
        self._connect()
        self._refresh()

    def _connect(self) -> None:
        viewer = self._dock.viewer
        self.slider.changed.connect(lambda step: self.wipe.move_to(step / SLIDER_STEPS))
        self.wipe.moved.connect(lambda part: set_quietly(self.slider, round(part * SLIDER_STEPS)))
        self.wipe.sides_changed.connect(self._name_sides)
        self._state.subject_changed.connect(self._subject_changed)
        self._state.time_changed.connect(self._refresh_soon)
        for emitter in (
            viewer.dims.events.order,
            viewer.dims.events.ndisplay,
            viewer.canvas.grid.events.enabled,
            viewer.layers.events.removed,
            viewer.layers.events.reordered,
        ):
            self._dock.listen(emitter, self._refresh_soon)
        viewer.bind_key(FLIP_KEY, self._flip, overwrite=True)

    def untick(self) -> None:
        """Show the result as it is."""
        self._choose(None)

    def _ticked(self, kind: str, is_on: bool) -> None:
        self._choose(kind if is_on else None)

    def _choose(self, kind: str | None) -> None:
        self.kind = kind
        for other, box in self.shows.items():
            set_quietly(box, other == kind)
        self._worker.cancel()
        self.wipe.remove()
        for overlay in self._maps.values():
            overlay.remove()
        if kind == WIPE and self._state.provenance is not None:
            show_version(self._dock.session, self._state.provenance, is_raw=False)
        self._refresh()

    def _flip(self, _: object = None) -> None:
        subject = self._state.subject
        if subject is not None and not subject.is_stabilised:
            self.untick()
            session = self._dock.session
            show_version(session, subject.provenance, shown_alone(session, subject.provenance))

    def _subject_changed(self) -> None:
        self._worker.cancel()
        for emitter in self._layer_events():
            self._dock.stop_listening(emitter, self._refresh_soon)
        self._followed = self._state.provenance
        for emitter in self._layer_events():
            self._dock.listen(emitter, self._refresh_soon)
        self._refresh_soon()

    def _layer_events(self) -> list[Emitter]:
        """All that changes how the result looks, or whether it is seen."""
        emitters = []
        pairs = {} if self._followed is None else self._followed.denoised
        for raw, denoised in pairs.items():
            emitters.append(raw.events.visible)
            emitters += [getattr(denoised.events, name) for name in (*LOOK, *PLACEMENT, "visible")]
        return emitters

    def _refresh_soon(self, _: object = None) -> None:
        self._dock.soon(self._refresh)

    def _refresh(self) -> None:
        session = self._dock.session
        subject = self._state.subject
        is_flat = subject is not None and can_wipe(self._dock.viewer, subject.provenance)
        for box in self.shows.values():
            box.enabled = is_flat
        self.flip.enabled = subject is not None and not subject.is_stabilised
        self.slider.enabled = self.kind == WIPE
        if self.kind is None:
            return
        if subject is not None and is_flat and is_being_replaced(session, subject.provenance):
            return  # the tick stays, for the new result
        if subject is None or not is_flat or self._is_wipe_spoiled(subject.provenance):
            self.untick()
            return
        self._is_stale = self._worker.is_busy  # cancelling would starve a moving slider
        if self._is_stale:
            return
        time = self._state.time
        if self.kind == WIPE:
            self._draw_wipe(subject, time)
        else:
            show = partial(self._show_map, subject, self.kind)
            self._worker.start(subject.mapping(time, self.kind), show, self._failed)

    def _is_wipe_spoiled(self, provenance: Provenance) -> bool:
        """Whether its raw side is gone, or its denoised side no longer shows the result."""
        if self.kind != WIPE:
            return False
        return self.wipe.is_lost or not shown_alone(self._dock.session, provenance)

    def _draw_wipe(self, subject: Subject, time: int) -> None:
        viewer = self._dock.viewer
        image = subject.provenance.raw
        raw_of = {denoised: raw for raw, denoised in subject.provenance.denoised.items()}
        shown = [layer for layer in viewer.layers if layer in raw_of and layer.visible]
        layers = [
            (image.position(viewer, image.layers.index(raw_of[layer])), Look.of(layer))
            for layer in shown
        ]
        show = partial(self._show_wipe, subject, shown[-1])
        self._worker.start(painting(subject, time, layers), show, self._failed)

    def _show_wipe(self, subject: Subject, result: Image, picture: np.ndarray) -> None:
        viewer = self._dock.viewer
        if result in viewer.layers and can_wipe(viewer, subject.provenance):
            self.wipe.show(result, picture)
            self._dock.soon(self._decorate, PAINT_MILLISECONDS)
        self._catch_up()

    def _name_sides(self, left: str, right: str) -> None:
        canvas = None if self.corners else self._dock.find_canvas()
        if canvas is not None:
            self.corners = CornerLabels(canvas)
        if self.corners is not None:
            self.corners.show(left, right)

    def _decorate(self) -> None:
        """Add what napari takes as long over as the layer itself."""
        self.wipe.show_line()
        for overlay in self._maps.values():
            if overlay.layer is not None:
                overlay.layer.colorbar.visible = True

    def _show_map(self, subject: Subject, kind: str, planes: np.ndarray) -> None:
        image = subject.provenance.raw
        if image.is_in(self._dock.viewer):
            look = MAP_LOOKS[kind]
            overlay = self._maps[kind]
            overlay.show_frame(image, subject.denoiser, subject.position, planes, look)
            self._dock.soon(self._decorate, PAINT_MILLISECONDS)
        self._catch_up()

    def _catch_up(self) -> None:
        if self._is_stale:
            self._refresh()

    def _failed(self, _: str) -> None:
        self.untick()
