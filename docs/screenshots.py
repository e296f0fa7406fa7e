"""Takes the manual's screenshots from the real docks. It needs a screen of 1440 x 900, real or virtual."""

import time
from collections.abc import Callable
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication

from photoncraft.gui.launch import open_docks

FOLDER = Path(__file__).with_name("images")


def until(condition: Callable[[], object], then: float = 0.5) -> None:
    deadline = float("inf")
    while time.monotonic() < deadline:
        QApplication.processEvents()
        QApplication.sendPostedEvents(
            None, QEvent.Type.DeferredDelete
        )  # or removed sliders stay in the picture
        time.sleep(0.01)
        deadline = min(deadline, time.monotonic() + then) if condition() else deadline


def shoot(name: str) -> None:
    viewer.reset_view()
    until(lambda: True)
    Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)).convert("RGB").save(
        FOLDER / f"{name}.png", optimize=True
    )


if __name__ == "__main__":
    viewer = napari.Viewer()
    viewer.window.resize(1400, 860)
    viewer.open_sample("napari-photoncraft", "dim_cells")
    denoise, retrain, check = open_docks(viewer).values()
    until(lambda: denoise.preview.is_current and check.origin)
    check.side_by_side.value = True
    denoise.noise.details.expand(animate=False)
    shoot("denoise")

    denoise.run.native.click()
    until(lambda: check.origin and not check.origin.is_preview)
    check.parent().raise_()
    check.side_by_side.value, check.shows["pooled"].value = False, True
    check.check.native.click()
    viewer.cursor.position = viewer.layers[0].data_to_world((30, 110, 215))
    until(lambda: check.flagged.text() and check.traces.traces)
    shoot("check")

    check.shows["pooled"].value = False
    viewer.layers.clear()
    viewer.open_sample("napari-photoncraft", "smeared_scan")
    retrain.parent().raise_()
    retrain.find_matches.native.click()
    until(lambda: retrain.overlays)
    shoot("choose-s-min")

    viewer.theme, retrain.seconds.value = "light", 30
    retrain.train.native.click()
    until(lambda: retrain.verdict.text() and denoise.preview.is_current, then=2)
    shoot("train")
    viewer.close()
