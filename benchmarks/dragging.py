"""How long the docks take to follow a drag of s_min or of the wipe. It needs a screen.

An update runs from the mouse's move until napari has the new picture and the whole dock has been
drawn. Putting the window on the screen is timed apart: OpenGL does that, slowly if in software.
"""

import time
from collections.abc import Callable, Iterable
from functools import partial

import napari
import numpy as np
from common import heading, parser, row
from qtpy.QtWidgets import QApplication

import photoncraft as pc
from photoncraft.gui.docks.check.dock import CheckDock
from photoncraft.gui.docks.denoise.results import adding_result
from photoncraft.gui.docks.retrain.dock import RetrainDock
from photoncraft.gui.state import session_of
from photoncraft.gui.widgets.dock import Dock
from photoncraft.progress import finish
from photoncraft.samples import smeared_scan

MOVES = 40
SIDE = 1024  # of the three-channel movie under the wipe
CHANNELS = ("red", "green", "blue")


def until(condition: Callable[[], object]) -> None:
    """Let the window work, and settle afterwards."""
    while not condition():
        QApplication.processEvents()
        time.sleep(0.01)
    for _ in range(30):
        QApplication.processEvents()
        time.sleep(0.01)


def milliseconds(work: Callable[[], object], clock: Callable[[], float]) -> float:
    """How long something takes."""
    start = clock()
    work()
    return 1000 * (clock() - start)


def drag(
    dock: Dock, move: Callable[[float], object], places: Iterable[float], clock: Callable[[], float]
) -> list[str]:
    """The median and the 95th percentile of the updates, and the median of the window's draws."""
    updates = []
    draws = []
    for place in places:
        handling = milliseconds(partial(move, place), clock)
        updates.append(handling + milliseconds(dock.grab, clock))
        draws.append(milliseconds(QApplication.processEvents, clock))
    figures = (np.median(updates), np.quantile(updates, 0.95), np.median(draws))
    return [f"{figure:.1f}" for figure in figures]


def dragging_s_min(viewer: napari.Viewer, clock: Callable[[], float]) -> list[str]:
    """Over the 2,000 pairs of the Smeared scan sample."""
    viewer.add_image(smeared_scan().data, axis_labels="TYX")
    dock = RetrainDock(viewer)
    viewer.window.add_dock_widget(dock)
    dock.setup.find_matches.native.click()
    until(lambda: dock.overlays)
    histogram = dock.cut.histogram
    figures = drag(dock, histogram.dragged.emit, np.linspace(*histogram.span, MOVES), clock)
    viewer.window.remove_dock_widget(dock)
    viewer.layers.clear()
    return figures


def dragging_the_wipe(viewer: napari.Viewer, clock: Callable[[], float]) -> list[str]:
    """Over a composite."""
    noisy = np.random.default_rng(0).poisson(4, (1, len(CHANNELS), SIDE, SIDE)).astype("u2")
    viewer.add_image(noisy, channel_axis=1, colormap=list(CHANNELS))
    session = session_of(viewer)
    (raw,) = session.raw_images()
    denoiser = pc.Denoiser(session.snapshot(raw).stack(), axes="CTYX")
    result = denoiser.result(finish(denoiser.run()))
    finish(adding_result(viewer, raw, denoiser, result))
    dock = CheckDock(viewer)
    viewer.window.add_dock_widget(dock)
    dock.look.shows["wipe"].value = True
    until(lambda: dock.look.wipe.layer)
    return drag(dock, dock.look.wipe.move_to, np.linspace(0.05, 1, MOVES), clock)


if __name__ == "__main__":
    options = parser(__doc__, needs_data=False)
    options.add_argument(
        "--busy", action="store_true", help="count the GUI thread's processor time, not the clock's"
    )
    clock = time.thread_time if options.parse_args().busy else time.perf_counter
    viewer = napari.Viewer()
    viewer.window.resize(1440, 870)
    heading("Dragging", "Median update (ms)", "95th percentile (ms)", "Then the window (ms)")
    row("s_min, 2,000 pairs", *dragging_s_min(viewer, clock))
    row(f"The wipe, {len(CHANNELS)} x {SIDE} x {SIDE}", *dragging_the_wipe(viewer, clock))
    viewer.close()
