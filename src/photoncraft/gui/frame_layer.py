"""A layer that shows one computed frame over a raw layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import napari
import numpy as np
from napari.layers import Image

from photoncraft.gui.controls import Dock
from photoncraft.gui.session import session_of

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

LOOK = ("colormap", "contrast_limits", "gamma", "blending", "interpolation2d")
PLACEMENT = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


def attributes(layer: Image, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(layer, name) for name in names}


def position_in(viewer: napari.Viewer, layer: Image) -> tuple[int, ...]:
    """The index on each of the layer's axes where the sliders stand."""
    shape = layer.level_shapes[0][: layer.ndim]
    index = np.round(layer.world_to_data(viewer.dims.point)).astype(int)
    return (*index.clip(0, shape - 1).tolist(), *[0] * layer.rgb)


def frame_position(viewer: napari.Viewer, layer: Image, denoiser: Denoiser) -> tuple[int, ...]:
    """The same wherever in a frame the view is."""
    return tuple(
        0 if axis in denoiser.layout.image else index
        for axis, index in enumerate(position_in(viewer, layer))
    )


class FrameLayer:
    """It has none of the raw layer's leading axes, so it stays in view while the next frame is computed."""

    def __init__(self, dock: Dock, title: str, on_removed: Callable[[], object]) -> None:
        self.viewer, self.title, self.on_removed = dock.viewer, title, on_removed
        self.layer: Image | None = None
        self.basis: object = None
        dock.listen(dock.viewer.layers.events.removed, self._forget)

    def _forget(self, event: Any) -> None:
        if event.value is self.layer:
            self.layer = None
            self.on_removed()

    def remove(self) -> None:
        layer, self.layer = self.layer, None
        remove_aid(self.viewer, layer)

    def show(
        self,
        raw: Image,
        denoiser: Denoiser,
        position: tuple[int, ...],
        frame: np.ndarray,
        **look: Any,
    ) -> Image:
        """`frame` is (colours, Y, X). Without a `look` of its own, it takes the raw layer's."""
        data, first = _as_displayed(raw, denoiser, position, frame, keep_colour=not look)
        own = slice(first, raw.ndim)
        offset = [
            0 if axis in denoiser.layout.image else position[axis] for axis in range(raw.ndim)
        ] * raw.scale
        placement = {
            "scale": raw.scale[own],
            "translate": (raw.translate + offset)[own],
            "units": raw.units[own],
        }
        placement |= {
            "rotate": raw.rotate[own, own],
            "affine": raw.affine.set_slice(list(range(raw.ndim))[own]),
        }
        basis = id(raw), data.shape, str(placement), placement["affine"].affine_matrix.tobytes()
        if self.layer is not None and basis == self.basis:
            self.layer.data = data
            return self.layer
        self.remove()
        is_rgb, look = raw.rgb and not look, look or attributes(raw, LOOK)
        self.basis, self.layer = (
            basis,
            Image(
                data,
                name=self.title,
                rgb=is_rgb,
                axis_labels=raw.axis_labels[own],
                **placement,
                **look,
            ),
        )
        add_aid(self.viewer, self.layer)
        return self.layer


def add_aid(viewer: napari.Viewer, layer: Any) -> None:
    """Add a layer on top without taking the selection."""
    selected = list(viewer.layers.selection)
    session_of(viewer).aids.add(layer)
    viewer.add_layer(layer)
    viewer.layers.selection = selected


def remove_aid(viewer: napari.Viewer, layer: Any) -> None:
    """Unless there is none, or the user has removed it."""
    if layer is not None and layer in viewer.layers:
        viewer.layers.remove(layer)


def _as_displayed(
    raw: Image, denoiser: Denoiser, position: tuple[int, ...], frame: np.ndarray, keep_colour: bool
) -> tuple[np.ndarray, int]:
    """With the raw layer's axes from the image's first one on, and that axis."""
    layout = denoiser.layout
    outer = [axis for axis in range(len(layout.shape)) if axis not in denoiser.frame_axes]
    full = np.expand_dims(denoiser.movie_at(position).in_stack_order(frame), outer)
    if denoiser.colour_axis is not None and not raw.rgb:
        full = full.take([position[denoiser.colour_axis]], denoiser.colour_axis)
    elif raw.rgb and not keep_colour:
        full = full[..., :3].mean(-1)
    elif raw.rgb and denoiser.colour_axis is None:
        full = full.repeat(layout.shape[-1], -1)
    first = min(layout.image)
    return full[(0,) * first], first
