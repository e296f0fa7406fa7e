"""Takes the manual's screenshots from the real docks. It needs a screen of 1440 x 900."""

import os
import time
from collections.abc import Callable
from pathlib import Path

os.environ["NAPARI_CONFIG"] = ""  # so that the user's settings neither show nor change

import napari
import numpy as np
from PIL import Image
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from photoncraft.gui.docks.check.dock import CheckDock
from photoncraft.gui.docks.denoise.dock import DenoiseDock
from photoncraft.gui.docks.retrain.dock import RetrainDock
from photoncraft.gui.launch import open_docks
from photoncraft.gui.widgets.dock import PLUGIN
from photoncraft.samples import CELLS

FOLDER = Path(__file__).with_name("images")
TRAINING_SECONDS = 60


def until(condition: Callable[[], object], then: float = 0.5) -> None:
    """Let the window work until a condition holds, and for some seconds more."""
    deadline = float("inf")
    while time.monotonic() < deadline:
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # such as old sliders
        time.sleep(0.01)
        if condition():
            deadline = min(deadline, time.monotonic() + then)


def shoot(viewer: napari.Viewer, name: str) -> None:
    """Save the whole window."""
    viewer.reset_view()
    until(lambda: True)
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False))
    picture.convert("RGB").save(FOLDER / f"{name}.png", optimize=True)


def denoise_and_check(viewer: napari.Viewer, denoise: DenoiseDock, check: CheckDock) -> None:
    """The preview under the wipe, and then the result with three cells' traces."""
    viewer.open_sample(PLUGIN, "shaking_cells")
    until(lambda: denoise.preview.is_current and denoise.state.motion and check.state.provenance)
    check.look.shows["wipe"].value = True
    until(lambda: check.look.wipe.layer)
    shoot(viewer, "denoise")

    denoise.run.native.click()
    until(lambda: not denoise.is_running)
    check.parent().raise_()
    check.traces.source.draw.native.click()
    for cell in CELLS:
        viewer.layers["ROIs"].add_ellipses(np.array([[cell.row, cell.column], [40, 40]]))
    viewer.layers["ROIs"].mode = "pan_zoom"
    check.traces.relative.value = True
    until(lambda: check.state.traces and len(check.state.traces.names) == len(CELLS))
    until(lambda: check.state.shifts is not None)
    shoot(viewer, "check")
    check.look.shows["wipe"].value = False
    viewer.layers.clear()


def retrain_on_smear(viewer: napari.Viewer, denoise: DenoiseDock, retrain: RetrainDock) -> None:
    """The cut, and then the verdict in the light theme."""
    viewer.open_sample(PLUGIN, "smeared_scan")
    retrain.parent().raise_()
    until(lambda: denoise.preview.is_current)
    retrain.setup.find_matches.native.click()
    until(lambda: retrain.overlays, then=1)
    shoot(viewer, "choose-s-min")

    viewer.theme = "light"
    retrain.seconds.value = TRAINING_SECONDS
    retrain.train.native.click()
    until(lambda: retrain.state.outcome)
    until(lambda: denoise.preview.is_current)
    shoot(viewer, "train")


if __name__ == "__main__":
    window = napari.Viewer()
    window.window.resize(1400, 860)
    docks = open_docks(window)
    denoise_and_check(window, docks["Denoise"], docks["Check"])
    retrain_on_smear(window, docks["Denoise"], docks["Retrain"])
    window.close()
