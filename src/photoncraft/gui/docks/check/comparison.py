"""Flipping between raw and denoised, and showing them side by side, at one contrast."""

import napari
from napari.layers import Image, Layer

from photoncraft.gui.state import session_of


class Comparison:
    def __init__(self, viewer: napari.Viewer) -> None:
        self.viewer = viewer
        self.pair: tuple[Image, ...] = ()
        self.hidden: list[Layer] | None = (
            None  # while side by side: the other layers that were visible
        )

    def compare(self, *pair: Image) -> None:
        """The raw layer and the denoised one, or nothing."""
        if pair != self.pair:
            was_side_by_side = self.hidden is not None
            self.side_by_side(False)
            self.pair = pair
            self.side_by_side(was_side_by_side)

    def flip(self, _: object = None) -> None:
        if self.pair:
            raw, denoised = self.pair
            raw.contrast_limits = denoised.contrast_limits
            raw.visible, denoised.visible = denoised.visible, not denoised.visible

    def side_by_side(self, is_on: bool) -> None:
        session_of(self.viewer).is_comparing = is_on
        if is_on and self.pair and self.hidden is None:
            self.hidden = [
                layer for layer in self.viewer.layers if layer.visible and layer not in self.pair
            ]
            self.pair[0].contrast_limits = self.pair[1].contrast_limits
            for layer in self.viewer.layers:
                layer.visible = layer in self.pair
            self.grid_before = {
                name: getattr(self.viewer.canvas.grid, name)
                for name in ("enabled", "shape", "stride")
            }
            self.viewer.canvas.grid.update({"enabled": True, "shape": (1, -1), "stride": 1})
            self.viewer.reset_view()
        elif not is_on and self.hidden is not None:
            self.viewer.canvas.grid.update(self.grid_before)
            for layer in self.hidden:
                layer.visible = True
            self.hidden = None
