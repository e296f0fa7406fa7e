"""A run, and the layers that show its result. Needs no Qt."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

from photoncraft.data.lazy import plane_keys
from photoncraft.data.stack import Stack
from photoncraft.files import unchanged
from photoncraft.gui.composite import Composite
from photoncraft.gui.layer_data import new_tag
from photoncraft.gui.lazy_layers import channel_of, for_napari
from photoncraft.gui.overlays import add_overlay, attributes, placement_of_part
from photoncraft.gui.state import LOOK, Provenance, session_of
from photoncraft.inference.selection import EVERYTHING, Selection, computing, selected_result
from photoncraft.io.reading import read
from photoncraft.io.writing import converted, output_dtype, writing
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser


class Finished(NamedTuple):
    """A result, and the number of its pixels that the output type clipped."""

    result: Stack
    clipped: int


def denoising(
    denoiser: Denoiser, selection: Selection, output_type: str, path: Path | None
) -> Task[Finished]:
    """The result, in memory or else in a file. It fails if a file that it reads changes."""
    yield Progress("Denoising", 0, 1)
    result = selected_result(denoiser, selection)
    sources = () if isinstance(denoiser.stack.data, np.ndarray) else result.sources
    if path is None:
        result = yield from unchanged(computing(result), sources)
        return _in_type(result, output_dtype(result, output_type), denoiser.frame_axes)
    task = writing(path, result, axes=result.axes, dtype=output_type, overwrite=True)
    clipped = yield from unchanged(task, sources)
    saved = read(path)
    result = replace(result, data=saved.data, sources=saved.sources + result.sources)
    return Finished(result, clipped)


def _in_type(result: Stack, dtype: np.dtype, frame_axes: list[int]) -> Finished:
    if dtype == result.dtype:
        return Finished(result, 0)
    values = np.empty(result.shape, dtype)
    clipped = 0
    for key in plane_keys(result.shape, frame_axes):  # rounding all at once would take 4 copies
        values[key], count = converted(result[key], dtype)
        clipped += count
    return Finished(replace(result, data=values), clipped)


def adding_result(
    viewer: ViewerModel,
    raw: Composite,
    denoiser: Denoiser,
    result: Stack,
    selection: Selection = EVERYTHING,
) -> Task[None]:
    """Add a layer for each raw one that was denoised, which lies over it and stands in for it.

    This task belongs on the GUI thread. napari is slow to add, show and select layers, so it
    pauses after each. Until all are there, they are overlays, which no dock takes for an image.
    """
    session = session_of(viewer)
    _restore_calibration(viewer, raw, result)
    name = f"{raw.name} denoised"
    tag = new_tag(replace(result, name=name))
    indices = selection.indices(denoiser.layout)
    axis = raw.channel_axis
    denoised = {}
    for channel, layer in enumerate(raw.layers_among(indices)):
        data = result.data
        if axis is not None:
            data = channel_of(data, axis, channel)
            tag = replace(tag, channel_axis=axis, channel=channel)
        denoised[layer] = Image(
            for_napari(data),
            name=f"{layer.name} denoised",
            rgb=layer.rgb,
            metadata=tag.metadata(),
            cache=False,
            visible=False,
            **placement_of_part(raw, layer, indices),
            **attributes(layer, LOOK),
        )
        add_overlay(viewer, denoised[layer])
        yield Progress("Adding layers", channel + 1, len(raw.layers))
    for done, (layer, stand_in) in enumerate(denoised.items(), 1):
        if layer in viewer.layers and stand_in in viewer.layers:
            session.stand_in(stand_in, layer)
            yield Progress("Showing layers", done, len(denoised))
    for layer in denoised.values():
        session.overlays.discard(layer)
    if not all(layer in viewer.layers for layer in (*raw.layers, *denoised.values())):
        return
    viewer.layers.selection = list(denoised.values())  # ready for Save Selected Layers
    provenance = Provenance(name, raw, denoised, denoiser, result.data, selection)
    session.add_result(provenance)
    _move_into(viewer, next(iter(denoised.values())))
    yield Progress("Adding layers", 1, 1)


def _move_into(viewer: ViewerModel, layer: Image) -> None:
    """Move the sliders to the nearest frame that a layer has."""
    point = np.array(viewer.dims.point)
    point[-layer.ndim :] = point[-layer.ndim :].clip(*layer.extent.world)
    viewer.dims.point = tuple(point)


def _restore_calibration(viewer: ViewerModel, raw: Composite, result: Stack) -> None:
    """Give the raw layers what napari's own reader or Split Stack dropped, as the result has it."""
    letters = [result.axes[axis] for axis in raw.layer_axes]
    scale = [result.scale.get(letter, 1) for letter in letters]
    first = raw.first
    has_no_units = all(str(unit) == "pixel" for unit in first.units)
    is_untouched = (first.scale == 1).all() or np.allclose(first.scale, scale)
    has_drawings = any(not isinstance(layer, Image) for layer in viewer.layers)  # in pixels
    if not (result.scale and has_no_units and is_untouched) or has_drawings:
        return
    position = raw.position(viewer)
    for layer in raw.layers:
        layer.scale = scale
        layer.units = [result.units.get(letter, "pixel") for letter in letters]
    point = first.data_to_world([position[axis] for axis in raw.layer_axes])
    viewer.dims.point = (*viewer.dims.point[: -first.ndim], *point)
    viewer.reset_view()
