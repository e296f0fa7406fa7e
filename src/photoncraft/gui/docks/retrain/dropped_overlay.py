"""Where in the image the dropped crops lie."""

from __future__ import annotations

from typing import TYPE_CHECKING

import napari
import numpy as np
from napari.layers import Image
from napari.utils.colormaps import Colormap

from photoncraft.gui.composite import Composite
from photoncraft.gui.overlays import add_overlay, remove_overlay

if TYPE_CHECKING:
    from photoncraft.training.patchcraft.pairs import Pairs

GRID = 128  # cells along the longer side, at most
CLEAR_TO_RED = {"colors": [[1, 0.2, 0.3, 0], [1, 0.2, 0.3, 0.65]], "name": "clear to red"}


class DroppedOverlay:
    """The share of the crops over each place that is dropped, for one layer."""

    def __init__(self, viewer: napari.Viewer, raw: Composite, pairs: Pairs, number: int) -> None:
        self.viewer, self.raw = viewer, raw
        indices, corners = pairs.corners_in(number)
        movie = next(
            crafter.burst.source.movie
            for crafter in pairs.crafters
            if crafter.burst.source.number == number
        )
        image, cell = sorted(movie.layout.image), -(-max(movie.frame_shape) // GRID)
        order = np.argsort(movie.layout.image)
        self.scores, self.shape = pairs.scores[indices], np.take(movie.frame_shape, order) // cell
        self.starts, self.side = corners[:, order] // cell, max(pairs.settings["crop"] // cell, 1)
        self.cover = np.maximum(self._coverage(self.starts), 1)
        image = [raw.layer_axes.index(axis) for axis in image]
        scale = raw.first.scale[image]
        self.layer = Image(
            np.zeros(self.shape, "f4"), name="Dropped crops", colormap=Colormap(**CLEAR_TO_RED), contrast_limits=(0, 1),
            scale=scale * cell, translate=raw.first.translate[image] + scale * (cell - 1) / 2, interpolation2d="linear",
            units=[raw.first.units[axis] for axis in image], axis_labels=[raw.first.axis_labels[axis] for axis in image],
        )  # fmt: skip
        add_overlay(viewer, self.layer)

    def _coverage(self, starts: np.ndarray) -> np.ndarray:
        steps = np.zeros(self.shape + self.side + 1)
        for down, across in np.ndindex(2, 2):
            np.add.at(
                steps,
                tuple((starts + np.multiply(self.side, (down, across))).T),
                (-1) ** (down + across),
            )
        return steps.cumsum(0).cumsum(1)[: self.shape[0], : self.shape[1]]

    def show_cut(self, s_min: float) -> None:
        self.layer.data[:] = self._coverage(self.starts[self.scores < s_min]) / self.cover
        self.layer.refresh(thumbnail=False, extent=False)

    def remove(self) -> None:
        remove_overlay(self.viewer, self.layer)
