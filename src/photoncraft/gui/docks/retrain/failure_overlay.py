"""The red layer that shows where matching failed. Needs no Qt."""

from collections.abc import Sequence

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from napari.utils.colormaps import Colormap

from photoncraft.gui.composite import Composite
from photoncraft.gui.docks.retrain.failures import FailureMap
from photoncraft.gui.layer_data import ONLY_THE_VIEW
from photoncraft.gui.overlays import add_overlay, placement_of_part, remove_overlay

NAME = "Failed matches"
CLEAR_TO_RED = [[1, 0.2, 0.3, 0], [1, 0.2, 0.3, 0.6]]
SHARES = (0.02, 0.15)  # of failed blocks: from four times the false alarms to full red


class FailureOverlay:
    """One image's map, the same wherever the sliders stand."""

    def __init__(self, viewer: ViewerModel, image: Composite, failures: FailureMap) -> None:
        self._viewer = viewer
        self._failures = failures
        frame_axes = failures.movie.layout.image
        indices: list[Sequence[int]] = [range(length) for length in image.shape]
        for axis, count in zip(frame_axes, failures.coverage.shape, strict=True):
            indices[axis] = range(failures.cell // 2, count * failures.cell, failures.cell)
        self._shares = np.zeros(failures.coverage.shape, "f4")
        rows, columns = frame_axes
        plane = self._shares if rows < columns else self._shares.T
        sliders = [at for at, axis in enumerate(image.layer_axes) if axis not in frame_axes]
        shape = [len(indices[axis]) for axis in image.layer_axes]
        self.layer = Image(
            np.broadcast_to(np.expand_dims(plane, sliders), shape),
            name=NAME,
            rgb=False,
            colormap=Colormap(colors=CLEAR_TO_RED, name="clear to red"),
            contrast_limits=SHARES,
            blending="translucent_no_depth",
            interpolation2d="linear",
            metadata={ONLY_THE_VIEW: True},
            **placement_of_part(image, image.first, indices),
        )
        add_overlay(viewer, self.layer)

    def show_cut(self, s_min: float) -> None:
        """Mark the failures of the pairs that this s_min drops."""
        self._shares[:] = self._failures.share(s_min)
        self.layer.refresh(extent=False)

    def remove(self) -> None:
        """Take the layer away."""
        remove_overlay(self._viewer, self.layer)
