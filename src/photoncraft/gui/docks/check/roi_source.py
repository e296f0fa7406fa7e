"""Choosing what is traced: the pixel under the cursor, or a layer of ROIs."""

from __future__ import annotations

import sys
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np
from magicgui import widgets
from napari.layers import Labels, Shapes
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from photoncraft.gui.docks.check.regions import Roi, RoiFinder, colour_shapes
from photoncraft.gui.docks.check.state import CheckState
from photoncraft.gui.widgets.controls import button, row
from photoncraft.gui.widgets.dock import Dock, Emitter
from photoncraft.gui.workers import Worker, once

CURSOR = "The pixel under the cursor"
OUTLINE_SHARE = 0.004  # of the image's width


class RoiSource(QWidget):
    """Says when its ROIs may have changed."""

    changed = Signal()

    def __init__(self, dock: Dock, state: CheckState) -> None:
        super().__init__()
        self._dock = dock
        self._state = state
        self._drawn_at: dict[bytes, int] = {}  # by an ROI's pixels
        self.layer: Shapes | Labels | None = None  # None for the cursor
        self.box = widgets.ComboBox(
            choices=self._choices, tooltip="Any Shapes or Labels layer can hold the ROIs."
        )
        self.draw = button("Draw ROIs", "Drag an ellipse round each cell.", self._draw)
        self.draw.max_width = 95
        row(self.box, self.draw, holder=self)
        self.box.changed.connect(self._follow_choice)
        dock.follow_layers(self._layers_changed)
        dock.listen(dock.viewer.cursor.events.position, self._cursor_moved)
        self._importing = Worker(self)
        state.subject_changed.connect(self._prepare_drawing)

    def _prepare_drawing(self) -> None:
        """napari imports pandas for its first Shapes layer, which would freeze the window."""
        if self._state.subject is not None and "pandas" not in sys.modules:
            self._importing.start(once(partial(import_module, "pandas")))

    def rois(self) -> list[Roi]:
        """Those that lie on the result that is being checked."""
        assert self._state.provenance is not None
        finder = RoiFinder(self._dock.viewer, self._state.provenance)
        if self.layer is None:
            return finder.under_cursor()
        if isinstance(self.layer, Labels):
            return self._dated(finder.of_labels(self.layer))
        with self.layer.events.edge_color.blocker(self._edited):
            colour_shapes(self.layer)
        return self._dated(finder.of_shapes(self.layer))

    def _dated(self, rois: list[Roi]) -> list[Roi]:
        """A flat layer shows in every frame, so each ROI keeps the one it was first seen in."""
        assert self.layer is not None
        if self.layer.ndim > 2:
            return rois
        keys = [np.array(roi.pixels).tobytes() for roi in rois]
        self._drawn_at = {
            key: self._drawn_at.get(key, roi.drawn_at) for key, roi in zip(keys, rois, strict=True)
        }
        pairs = zip(keys, rois, strict=True)
        return [replace(roi, drawn_at=self._drawn_at[key]) for key, roi in pairs]

    def _choices(self, _: object = None) -> list[tuple[str, Shapes | Labels | str]]:
        layers = [layer for layer in self._dock.viewer.layers if isinstance(layer, Shapes | Labels)]
        return [(CURSOR, CURSOR), *((layer.name, layer) for layer in layers)]

    def _layers_changed(self, _: object) -> None:
        is_gone = self.layer is not None and self.layer not in self._dock.viewer.layers
        with self.box.changed.blocked():
            self.box.reset_choices()
            self.box.value = CURSOR if is_gone or self.layer is None else self.layer
        if is_gone:
            self._follow_choice()

    def _follow_choice(self, _: object = None) -> None:
        for emitter in self._edits():
            self._dock.stop_listening(emitter, self._edited)
        self.layer = None if self.box.value == CURSOR else self.box.value
        self._drawn_at = {}
        for emitter in self._edits():
            self._dock.listen(emitter, self._edited)
        self._state.trace(())
        self.changed.emit()

    def _edits(self) -> list[Emitter]:
        if self.layer is None:
            return []
        own = ("paint", "colormap") if isinstance(self.layer, Labels) else ("edge_color",)
        return [getattr(self.layer.events, name) for name in ("data", *own)]

    def _edited(self, _: object) -> None:
        self.changed.emit()

    def _cursor_moved(self, _: object) -> None:
        if self.layer is None:
            self.changed.emit()

    def _draw(self) -> None:
        assert self._state.provenance is not None
        raw = self._state.provenance.raw.first
        viewer = self._dock.viewer
        viewer.dims.ndisplay = 2
        if not isinstance(self.layer, Shapes):
            viewer.layers.selection.clear()  # or napari first makes their controls anew
            self.box.value = viewer.add_shapes(
                name="ROIs",
                ndim=2,
                scale=raw.scale[-2:],
                translate=raw.translate[-2:],
                units=raw.units[-2:],
                axis_labels=raw.axis_labels[-2:],
                face_color="transparent",
                edge_width=OUTLINE_SHARE * raw.data.shape[raw.ndim - 1],
                opacity=1,
            )
        viewer.layers.selection.active = self.box.value
        self.box.value.mode = "add_ellipse"
