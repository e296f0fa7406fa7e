"""A line that is dragged across a result, with the raw data on one side of it. Needs no Qt.

napari cannot clip an image in its 2D view, and additive channels would shine through each other.
So the raw side is one opaque picture over the denoised layers, which ends at the line.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from psygnal import Signal

from photoncraft.gui.layer_data import ONLY_THE_VIEW
from photoncraft.gui.overlays import PLACEMENT, add_overlay, attributes, remove_overlay
from photoncraft.gui.state import Provenance

if TYPE_CHECKING:
    from vispy.app import MouseEvent

NAME = "Wipe (raw side)"
LABELS = ("Raw", "Denoised")
LINE_COLOUR = "#e3a008"  # amber, which shows on a dark image and on a white canvas
LINE_WIDTH = 2  # pixels of the screen
GRIP = 12  # pixels of the screen on each side of the line, within which a drag takes it
LEFT_BUTTON = 1


def can_wipe(viewer: ViewerModel, provenance: Provenance) -> bool:
    """Whether the canvas shows one frame, rather than a volume, a section or a grid."""
    raw = provenance.raw
    missing = viewer.dims.ndim - raw.first.ndim  # napari aligns the last axes of all layers
    displayed = {raw.layer_axes[at - missing] for at in viewer.dims.displayed if at >= missing}
    is_frame = displayed == set(provenance.denoiser.layout.image)
    return is_frame and viewer.dims.ndisplay == 2 and not viewer.canvas.grid.enabled


class Wipe:
    """Shows nothing until it is given a picture."""

    moved = Signal(float)
    sides_changed = Signal(str, str)  # what is seen on the left and on the right, if anything

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._result: Image | None = None  # the denoised layer that it is laid over
        self._whole = np.zeros(0, "u1")  # the picture, repeated along the result's sliders
        self.layer: Image | None = None
        self.fraction = 0.5  # of the width that is raw

    @property
    def is_lost(self) -> bool:
        """Whether the user has deleted its layer, or moved that under the result."""
        layers = list(self._viewer.layers)
        if self.layer is None:
            return False
        if self.layer not in layers:
            return True
        return self._result in layers[layers.index(self.layer) :]

    def show(self, result: Image, picture: np.ndarray) -> None:
        """Lay an RGB picture of the frame in view over a denoised layer."""
        displayed = self._own_axes(result)
        sliders = [axis for axis in range(result.ndim) if axis not in displayed]
        shape = (*result.data.shape[: result.ndim], 3)
        if result is not self._result:
            self.remove()
        self._whole = np.broadcast_to(np.expand_dims(picture, sliders), shape)
        self._result = result
        if self.layer is None:
            self._add(result)
        for name, value in attributes(result, (*PLACEMENT, "interpolation2d")).items():
            if name == "affine" or not np.array_equal(getattr(self.layer, name), value):
                setattr(self.layer, name, value)
        self.move_to(self.fraction)

    def move_to(self, fraction: float) -> None:
        """Put the line at a fraction of the image's width."""
        self.fraction = float(np.clip(fraction, 0, 1))
        if self.layer is not None:
            self.layer.data = self._raw_side()
            self._place_labels()
        self.moved.emit(self.fraction)

    def show_line(self) -> None:
        """Outline the raw side. It is apart from `show`, since napari is slow to first draw it."""
        if self.layer is not None:
            self.layer.bounding_box.visible = True

    def remove(self) -> None:
        """Leave the viewer as it was."""
        layer = self.layer
        if layer is None:
            return
        self.layer = None
        self._result = None
        self._whole = np.zeros(0, "u1")
        self._viewer.mouse_drag_callbacks.remove(self._drag)
        self._viewer.scene.camera.events.disconnect(self._place_labels)
        self.sides_changed.emit("", "")
        remove_overlay(self._viewer, layer)

    def _add(self, result: Image) -> None:
        viewer = self._viewer
        if not all(self._sides_in_view()):
            self.fraction = float(np.clip(self._fraction_at(self._view_centre()), 0.1, 0.9))
        self.layer = Image(
            self._raw_side(),
            name=NAME,
            rgb=True,
            blending="translucent_no_depth",
            metadata={ONLY_THE_VIEW: True},
            **attributes(result, PLACEMENT),
        )
        outline = self.layer.bounding_box
        outline.update({"line_color": LINE_COLOUR, "line_thickness": LINE_WIDTH, "points": False})
        add_overlay(viewer, self.layer)
        viewer.mouse_drag_callbacks.append(self._drag)
        viewer.scene.camera.events.connect(self._place_labels)

    def _own_axes(self, layer: Image) -> list[int]:
        """The layer's axes that run down and across the canvas."""
        missing = self._viewer.dims.ndim - layer.ndim
        return [axis - missing for axis in self._viewer.dims.displayed]

    @property
    def _across(self) -> int:
        assert self._result is not None
        return self._own_axes(self._result)[-1]

    @property
    def _width(self) -> int:
        return self._whole.shape[self._across]

    def _raw_side(self) -> np.ndarray:
        key = [slice(None)] * self._whole.ndim
        key[self._across] = slice(max(round(self.fraction * self._width), 1))
        return self._whole[tuple(key)]

    def _fraction_at(self, world: np.ndarray) -> float:
        assert self._result is not None
        return (self._result.world_to_data(world)[self._across] + 0.5) / self._width

    def _view_centre(self) -> np.ndarray:
        point = np.array(self._viewer.dims.point)
        point[list(self._viewer.dims.displayed[-2:])] = self._viewer.scene.camera.center[-2:]
        return point

    def _fractions_around(self, world: np.ndarray, pixels: float) -> list[float]:
        """Those at so many pixels of the screen to the left and to the right of a point."""
        camera = self._viewer.scene.camera
        step = np.zeros(len(world))
        step[self._viewer.dims.displayed[-1]] = pixels / camera.zoom
        if camera.orientation2d[-1] == "left":
            step = -step
        return [self._fraction_at(world - step), self._fraction_at(world + step)]

    def _fractions_at_edges(self) -> list[float]:
        _, width = self._viewer.canvas.size
        return self._fractions_around(self._view_centre(), width / 2)

    def _sides_in_view(self) -> tuple[bool, bool]:
        """Whether the canvas shows any of the raw side, and any of the denoised one."""
        low, high = np.clip(sorted(self._fractions_at_edges()), 0, 1)
        return bool(low < self.fraction), bool(self.fraction < high)

    def _place_labels(self, _: object = None) -> None:
        if self._viewer.dims.ndisplay != 2 or self._result not in self._viewer.layers:
            return  # it is about to be removed
        left, right = self._fractions_at_edges()
        sides = zip(LABELS, self._sides_in_view(), strict=True)
        words = [label if is_seen else "" for label, is_seen in sides]
        self.sides_changed.emit(*(words if left < right else words[::-1]))

    def _drag(self, viewer: ViewerModel, event: MouseEvent) -> Generator[None]:
        """Take a drag that starts on the line, unless a drawing tool is in hand."""
        active = viewer.layers.selection.active
        is_drawing = active is not None and active.mode != "pan_zoom"
        if is_drawing or event.button != LEFT_BUTTON or event.modifiers:
            return
        low, high = sorted(self._fractions_around(np.array(event.position), GRIP))
        if not low <= self.fraction <= high:
            return
        event.handled = True  # or the camera would pan too
        yield
        while event.type == "mouse_move" and self.layer is not None:
            self.move_to(self._fraction_at(np.array(event.position)))
            yield
