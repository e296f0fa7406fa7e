"""Putting layers over a raw image. Needs no Qt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
from napari.components import Dims, ViewerModel
from napari.layers import Image, Layer
from napari.utils.events import Event

from photoncraft.gui.composite import Composite
from photoncraft.gui.layer_data import Arguments
from photoncraft.gui.state import session_of

PLACEMENT = ("scale", "translate", "rotate", "shear", "affine", "units", "axis_labels")


def attributes(layer: Layer, names: tuple[str, ...]) -> Arguments:
    """These attributes of a layer, as arguments for another."""
    return {name: getattr(layer, name) for name in names}


def placement_of_part(
    image: Composite, layer: Image, indices: Sequence[Sequence[int]]
) -> Arguments:
    """What puts a part of an image's layer, with these indices of the stack, where it was cut."""
    taken = [indices[axis] for axis in image.layer_axes]
    corner = layer.data_to_world([along[0] for along in taken])
    steps = [along[1] - along[0] if len(along) > 1 else 1 for along in taken]  # between channels
    moved = {"translate": layer.affine.inverse(corner), "scale": layer.scale * steps}
    return attributes(layer, PLACEMENT) | moved


def insert_layer(viewer: ViewerModel, layer: Layer) -> None:
    """Add an image over the other images but under any ROIs, or another kind of layer on top."""
    images = [index for index, other in enumerate(viewer.layers) if isinstance(other, Image)]
    is_under_rois = isinstance(layer, Image) and images
    viewer.layers.insert(images[-1] + 1 if is_under_rois else len(viewer.layers), layer)


def add_overlay(viewer: ViewerModel, layer: Layer) -> None:
    """Add a layer that is never offered as an input, and does not take the selection."""
    selected = list(viewer.layers.selection)
    session_of(viewer).overlays.add(layer)
    if isinstance(layer, Image) and layer.rgb and layer.dtype != np.uint8:
        layer.events.thumbnail.connect(partial(_scale_thumbnail, viewer.dims))
    # Unheard, or napari would swap its layer controls there and back.
    with viewer.layers.selection.events.blocker_all():
        insert_layer(viewer, layer)
        viewer.layers.selection = selected


def _scale_thumbnail(dims: Dims, event: Event) -> None:
    """napari ignores the contrast limits of float RGB, so a thumbnail of counts would be white."""
    layer = event.source
    *sliders, rows, columns, _ = layer.data.shape
    position = layer.world_to_data(dims.point)[: len(sliders)].round()
    index = position.clip(0, np.subtract(sliders, 1)).astype(int).tolist()
    step = math.ceil(max(rows, columns) / len(layer.thumbnail))
    colours = np.asarray(layer.data[tuple(index)])[::step, ::step, :3]
    shades = np.interp(np.nan_to_num(colours), layer.contrast_limits, (0, 1)) ** layer.gamma
    with layer.events.thumbnail.blocker():
        layer.thumbnail = np.dstack([shades, np.full(shades.shape[:2], layer.opacity)])


def remove_overlay(viewer: ViewerModel, layer: Layer | None) -> None:
    """Remove an overlay, unless there is none or the user has removed it."""
    if layer is None or layer not in viewer.layers:
        return
    selection = viewer.layers.selection
    # napari would make the controls of the selected layers anew, although they stay selected.
    with nullcontext() if layer in selection else selection.events.blocker_all():
        viewer.layers.remove(layer)
