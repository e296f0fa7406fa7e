"""The raw frame in view, coloured as napari colours its denoised layers. Needs no Qt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from napari.layers import Image
from scipy import ndimage

from photoncraft.data.lazy import Key
from photoncraft.gui.composite import Position
from photoncraft.gui.docks.check.subject import Subject
from photoncraft.progress import Progress, Task

SHADES = 1024  # between the contrast limits


class Look(NamedTuple):
    """How a layer turns values into colours, noted on the GUI thread for a worker."""

    limits: tuple[float, float]
    table: np.ndarray  # (shade, RGBA) or, for an RGB layer, each shade's brightness
    opacity: float
    blending: str

    @classmethod
    def of(cls, layer: Image) -> Self:
        """As the layer is now."""
        shades = np.linspace(0, 1, SHADES) ** layer.gamma
        table = shades if layer.rgb else layer.colormap.map(shades)
        low, high = layer.contrast_limits
        return cls((low, high), table.astype("f4"), layer.opacity, layer.blending)

    def over(self, picture: np.ndarray | None, plane: np.ndarray) -> np.ndarray:
        """Blend a plane over the picture of the layers below, if there are any."""
        low, high = self.limits
        shades = np.nan_to_num((plane.astype("f4") - low) * ((SHADES - 1) / (high - low)))
        values = self.table[shades.clip(0, SHADES - 1).round().astype(np.intp)]
        colours = values[..., :3]
        alpha = self.opacity * values[..., 3:] if values.shape[-1] == 4 else self.opacity
        if self.blending == "opaque":
            return colours
        if self.blending == "minimum":
            return colours if picture is None else np.minimum(picture, colours)
        if picture is None:
            return alpha * colours
        if self.blending == "multiplicative":
            return picture * colours
        if self.blending == "additive":
            return picture + alpha * colours
        return picture + alpha * (colours - picture)


def painting(
    subject: Subject, time: int, layers: Sequence[tuple[Position, Look]]
) -> Task[np.ndarray]:
    """An 8-bit RGB picture that covers the result, of each layer's raw frame from the bottom up.

    Its first two axes are in the stack's order.
    """
    yield Progress("Comparing", 0, 0)
    offsets = yield from subject.offsets(time + 1)
    layout = subject.denoiser.layout
    order = np.argsort(layout.image)
    region = tuple(subject.provenance.selection.region[axis] for axis in order)
    picture = None
    for position, look in layers:
        plane = subject.denoiser.stack[_frame_key(subject, position)]
        if offsets[time].any():
            shift = np.pad(-offsets[time][order], (0, plane.ndim - 2))
            plane = ndimage.shift(plane.astype("f4"), shift, order=0, mode="nearest")
        picture = look.over(picture, plane[region])
    assert picture is not None
    return (255 * picture.clip(0, 1)).round().astype("u1")


def _frame_key(subject: Subject, position: Position) -> Key:
    """What one layer shows through a position: Y, X, and RGB if it has that."""
    image = subject.provenance.raw
    whole = list(subject.denoiser.layout.image)
    if image.first.rgb:
        whole.append(len(position) - 1)
    return tuple(slice(None) if axis in whole else index for axis, index in enumerate(position))
