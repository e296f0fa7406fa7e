"""napari with the docks open."""

from typing import Any

import napari
from qtpy.QtCore import QTimer

from photoncraft.data.stack import Stack
from photoncraft.gui.denoise_dock import PLUGIN
from photoncraft.gui.layer_data import layer_arguments


def open_docks(viewer: napari.Viewer) -> dict[str, Any]:
    """As tabs, with Denoise in front."""
    docks = {
        name: viewer.window.add_plugin_dock_widget(PLUGIN, name, tabify=True)
        for name in ("Denoise", "Retrain", "Check")
    }

    def tidy() -> None:
        docks["Denoise"][0].raise_()
        viewer.reset_view()

    QTimer.singleShot(50, tidy)  # once Qt has laid the tabs out
    return {name: getattr(widget, "__wrapped__", widget) for name, (_, widget) in docks.items()}


def launch(stacks: list[Stack], result: tuple[Any, Any] | None = None) -> None:
    """`result` is a denoiser of the last stack, with what it gave."""
    viewer = napari.Viewer(title="Photoncraft")
    layers = [viewer.add_image(stack.data, **layer_arguments(stack)) for stack in stacks]
    docks = open_docks(viewer)
    if result:
        docks["Denoise"].add_result(layers[-1], result[0], result[0].result(result[1]))
    napari.run()
