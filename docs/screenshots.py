"""Makes every picture in docs/images from the simulated samples, in about two minutes.

It needs a screen of 1440 x 900, or none with

    xvfb-run -a -s "-screen 0 1440x900x24" python docs/screenshots.py
"""

import os
import time
from collections.abc import Callable
from pathlib import Path

os.environ["NAPARI_CONFIG"] = ""  # so that the user's settings neither show nor change

import napari
import numpy as np
from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QApplication
from scipy import ndimage

from photoncraft.checks.traces import BASELINE_PERCENTILE
from photoncraft.gui.docks.check.dock import CheckDock
from photoncraft.gui.docks.denoise.dock import DenoiseDock
from photoncraft.gui.docks.retrain.dock import RetrainDock
from photoncraft.gui.launch import open_docks
from photoncraft.gui.widgets.dock import PLUGIN
from photoncraft.gui.widgets.plots import AMBER
from photoncraft.samples import CELLS, GAIN, OFFSET, shaking_cells, shaking_cells_light

FOLDER = Path(__file__).with_name("images")
FRAME = 40  # of the overview
AVERAGED = 15  # frames
SQUARE = (slice(37, 47), slice(32, 42))  # of a cytoplasm that no vesicle crosses
PATIENCE = 600  # seconds


def until(condition: Callable[[], object], then: float = 0.5) -> None:
    """Let the window work until a condition holds, and for some seconds more."""
    started = time.monotonic()
    deadline = float("inf")
    while time.monotonic() < deadline:
        QApplication.processEvents()
        QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)  # such as old sliders
        time.sleep(0.01)
        if condition():
            deadline = min(deadline, time.monotonic() + then)
        elif time.monotonic() > started + PATIENCE:
            raise TimeoutError("The docks did not get there.")


def shoot(viewer: napari.Viewer, name: str) -> None:
    """Save the whole window."""
    viewer.reset_view()
    until(lambda: True)
    picture = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False))
    picture.convert("RGB").save(FOLDER / f"{name}.png", optimize=True)


def relative_trace(movie: np.ndarray) -> np.ndarray:
    """The dF/F of the square, in the calcium channel."""
    light = movie[:, 0, *SQUARE].mean((1, 2)) - OFFSET
    return light / np.percentile(light, BASELINE_PERCENTILE) - 1


@style.context(["dark_background", {"font.size": 13}])
def draw_overview(denoised: np.ndarray) -> None:
    """The shaking sample raw, averaged and denoised, each over a trace and its truth."""
    stack = shaking_cells()
    raw = np.asarray(stack, "f4")
    averaged = ndimage.uniform_filter1d(raw, AVERAGED, axis=0, mode="nearest")
    columns = (
        ("Raw", "2 photons a pixel, and shaking", raw),
        (f"Average of {AVERAGED} frames", "blurred, and the transients flattened", averaged),
        ("Photoncraft", "the same frame, with nothing set", denoised),
    )
    truth = relative_trace(OFFSET + GAIN * shaking_cells_light())
    seconds = stack.scale["T"] * np.arange(len(raw))
    low, high = np.transpose(stack.display_ranges)[..., None, None]
    figure = Figure((12.6, 6.6), layout="constrained")
    panels = figure.subplots(2, len(columns), height_ratios=(3, 1), sharey="row")
    for (picture, plot), (title, remark, movie) in zip(panels.T, columns, strict=True):
        green, magenta = ((movie[FRAME] - low) / (high - low)).clip(0, 1)
        picture.imshow(np.dstack([magenta, green, magenta]), interpolation="nearest")
        rows, across = SQUARE
        side = rows.stop - rows.start
        corner = (across.start - 0.5, rows.start - 0.5)
        picture.add_patch(Rectangle(corner, side, side, fill=False, color=AMBER, linewidth=2))
        picture.set_title(title, fontsize=20, fontweight="bold", pad=28)
        picture.text(0.5, 1.02, remark, ha="center", transform=picture.transAxes)
        picture.set_axis_off()
        plot.plot(seconds, truth, color="white", linestyle=":", label="truth")
        plot.plot(seconds, relative_trace(movie), color=AMBER, linewidth=2)
        plot.set_xlabel("Time (s)")
        plot.spines[["top", "right"]].set_visible(False)
    panels[1, 0].set_ylabel("dF/F in\nthe square")
    panels[1, 1].legend(loc="upper right", frameon=False, borderpad=0, borderaxespad=0)
    figure.savefig(
        FOLDER / "overview.png", bbox_inches="tight", pad_inches=0.2, pil_kwargs={"optimize": True}
    )


def denoise_and_check(viewer: napari.Viewer, denoise: DenoiseDock, check: CheckDock) -> None:
    """The preview under the wipe, and then the result: in the overview, and with its traces."""
    viewer.open_sample(PLUGIN, "shaking_cells")
    until(lambda: denoise.preview.is_current and denoise.state.motion and check.state.provenance)
    check.look.shows["wipe"].value = True
    until(lambda: check.look.wipe.layer)
    shoot(viewer, "denoise")

    denoise.run.native.click()
    until(lambda: not denoise.is_running)
    draw_overview(np.asarray(denoise.session.results[0].values))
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
