"""A whole run, and the layers that show its result. Needs no Qt."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

from photoncraft.data.stack import Stack
from photoncraft.gui.composite import Composite
from photoncraft.gui.layer_data import new_tag
from photoncraft.gui.lazy_layers import channel_of, for_napari
from photoncraft.gui.overlays import PLACEMENT, attributes, insert_layer
from photoncraft.gui.state import LOOK, Provenance, session_of
from photoncraft.io.reading import read
from photoncraft.io.writing import converted, output_dtype, writing
from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser


def is_8_bit_rgb(image: Composite) -> bool:
    """Such an image stays 8-bit: napari and most other programs take float RGB to end at 1."""
    return image.first.rgb and image.first.dtype == np.uint8


def denoising(denoiser: Denoiser, output_type: str, path: Path | None) -> Task[Stack]:
    """The result, in memory or else in a file."""
    yield Progress("Denoising", 0, 1)
    result = denoiser.result()
    if path is not None:
        yield from writing(path, result, axes=result.axes, dtype=output_type, overwrite=True)
        saved = read(path)
        return replace(result, data=saved.data, sources=saved.sources + result.sources)
    values = yield from denoiser.run()
    return replace(result, data=converted(values, output_dtype(result, output_type))[0])


def add_result(viewer: ViewerModel, raw: Composite, denoiser: Denoiser, result: Stack) -> None:
    """Add a layer for each raw one, which lies and looks as that does and stands in for it."""
    _restore_calibration(viewer, raw, result)
    name = f"{raw.name} denoised"
    tag = new_tag(replace(result, name=name))
    axis = raw.channel_axis
    denoised = {}
    for channel, layer in enumerate(raw.layers):
        data = result.data
        own_tag = tag
        if axis is not None:
            data = channel_of(data, axis, channel)
            own_tag = replace(tag, channel_axis=axis, channel=channel)
        denoised[layer] = Image(
            for_napari(data),
            name=f"{layer.name} denoised",
            rgb=layer.rgb,
            metadata=own_tag.metadata(),
            cache=False,
            **attributes(layer, PLACEMENT + LOOK),
        )
        insert_layer(viewer, denoised[layer])
    viewer.layers.selection = list(denoised.values())  # ready for Save Selected Layers
    session_of(viewer).add_result(Provenance(name, raw, denoised, denoiser, result.data))


def _restore_calibration(viewer: ViewerModel, raw: Composite, result: Stack) -> None:
    """Give the raw layers what napari's own reader or Split Stack dropped, as the result has it."""
    letters = [result.axes[axis] for axis in raw.layer_axes]
    scale = [result.scale.get(letter, 1) for letter in letters]
    first = raw.first
    has_no_units = all(str(unit) == "pixel" for unit in first.units)
    is_untouched = (first.scale == 1).all() or np.allclose(first.scale, scale)
    if not (result.scale and has_no_units and is_untouched):
        return
    for layer in raw.layers:
        layer.scale = scale
        layer.units = [result.units.get(letter, "pixel") for letter in letters]
    viewer.reset_view()
