"""napari with the docks open."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    # After a Qt that brings an old C++ runtime, torch fails to load (pytorch/pytorch#166628).
    import torch  # noqa: F401

import napari
import numpy as np
from qtpy.QtCore import QTimer

from photoncraft.data.stack import Stack
from photoncraft.gui.docks.denoise.results import adding_result
from photoncraft.gui.layer_data import layers_of
from photoncraft.gui.state import session_of
from photoncraft.gui.widgets.dock import PLUGIN, Dock
from photoncraft.progress import finish

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

LAYOUT_MILLISECONDS = 50  # until Qt has laid the tabs out


def open_docks(viewer: napari.Viewer) -> dict[str, Dock]:
    """Open the docks as tabs, with Denoise in front, and give them by name."""
    docks = {}
    for name in ("Denoise", "Retrain", "Check"):
        _, docks[name] = viewer.window.add_plugin_dock_widget(PLUGIN, name, tabify=True)

    def tidy() -> None:
        docks["Denoise"].parent().raise_()
        viewer.reset_view()

    QTimer.singleShot(LAYOUT_MILLISECONDS, tidy)
    return docks


def launch(stacks: list[Stack], result: tuple[Denoiser, np.ndarray] | None = None) -> None:
    """Run napari on these stacks. `result` is a denoiser of the last one, with what it gave."""
    viewer = napari.Viewer(title="Photoncraft")
    for stack in stacks:
        for data, arguments, _ in layers_of(stack):
            viewer.add_image(data, **arguments)
    if result is not None:
        denoiser, values = result
        raw = session_of(viewer).raw_images()[-1]
        finish(adding_result(viewer, raw, denoiser, denoiser.result(values)))
    open_docks(viewer)
    napari.run()
