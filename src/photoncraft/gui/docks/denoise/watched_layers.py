"""The newest denoised frame of each input that grows in a watched folder, as layers."""

from dataclasses import replace

import napari
from napari.layers import Layer

from photoncraft.batch.summary import Outcome
from photoncraft.data.stack import Stack
from photoncraft.gui.layer_data import layers_of


class WatchedLayers:
    """A layer that the user deletes stays away until another input begins."""

    def __init__(self, viewer: napari.Viewer) -> None:
        self._viewer = viewer
        self._shown: dict[tuple[str, str, tuple[int, ...]], list[Layer]] = {}

    def show(self, name: str, newest: Stack, everything: list[Outcome]) -> None:
        """Show a time point of the input with this name, keeping the contrast that is set."""
        key = (name, newest.name, newest.shape)
        parts = layers_of(replace(newest, name=f"{newest.name} (live)"))
        if key in self._shown:
            for layer, (data, _, _) in zip(self._shown[key], parts, strict=True):
                layer.data = data
            return
        growing = {outcome.name for outcome in everything if outcome.status == "growing"}
        for old in list(self._shown):
            if old[0] not in growing or old[:2] == key[:2]:
                self._remove(self._shown.pop(old))
        self._shown[key] = [self._viewer.add_image(data, **options) for data, options, _ in parts]

    def _remove(self, layers: list[Layer]) -> None:
        for layer in layers:
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)
