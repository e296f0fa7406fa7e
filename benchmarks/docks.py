"""How soon the first preview shows, and how long anything holds the GUI thread. Needs a screen."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import heading, parser, row

os.environ["NAPARI_CONFIG"] = ""  # so that the user's settings neither count nor change

import napari
from qtpy.QtCore import QEventLoop, QTimer

import photoncraft as pc
from photoncraft.data.lazy import LazyArray

PLUGIN = "napari-photoncraft"
TICK_MILLISECONDS = 5
PAINT_MILLISECONDS = 20  # after a step, for the repaint that it causes to count
CACHE_KERNELS = """
import numpy as np, photoncraft as pc
pc.denoise(np.random.default_rng(0).poisson(4, (8, 128, 128)), axes="TYX")
"""
clock = time.perf_counter


def write_movie(path: Path, frames: int, side: int) -> None:
    """Three channels of about 4 photons a pixel, which drift."""

    def plane(index: tuple[int, ...]) -> np.ndarray:
        frame, channel = index
        wave = 1 + np.sin((np.arange(side) + 0.2 * frame) / (5 + 3 * channel))
        return np.random.default_rng(index).poisson(0.5 + 3 * np.outer(wave, wave))

    pc.write(path, LazyArray((frames, 3, side, side), "u2", (2, 3), plane), axes="TCYX")


def watch(action: Callable[[], object], is_done: Callable[[], object]) -> tuple[str, ...]:
    """Act, and wait. Give the time, and the longest gap between timer ticks by two clocks."""
    loop = QEventLoop()
    ticks = [(clock(), time.thread_time())]

    def tick() -> None:
        ticks.append((clock(), time.thread_time()))
        if len(ticks) == 2:
            action()
        elif is_done():
            QTimer.singleShot(PAINT_MILLISECONDS, loop.quit)

    timer = QTimer()
    timer.timeout.connect(tick)
    timer.start(TICK_MILLISECONDS)
    loop.exec()
    timer.stop()
    on_the_clock, of_the_thread = 1000 * np.diff(ticks, axis=0).max(0)
    seconds = ticks[-1][0] - ticks[0][0]
    return f"{seconds:.1f} s", f"{on_the_clock:.0f} ms", f"{of_the_thread:.0f} ms"


def idle(seconds: float = 1) -> Callable[[], bool]:
    """A condition that holds once the window has had this long to be painted."""
    started = time.perf_counter()
    return lambda: time.perf_counter() - started > seconds


def next_frame(viewer: napari.Viewer) -> None:
    """Move the time slider by one."""
    viewer.dims.set_current_step(0, viewer.dims.current_step[0] + 1)


def hold(step: str, action: Callable[[], object]) -> None:
    """Report a step that is soon over, with the painting that follows it."""
    _, *holds = watch(action, idle())
    row(step, "", *holds)


def napari_alone(viewer: napari.Viewer) -> None:
    """What the same kinds of step cost before a dock is open."""
    raw = viewer.layers[0]
    values = np.broadcast_to(np.asarray(raw.data[0], "f4"), raw.data.shape)
    add = partial(viewer.add_image, values, contrast_limits=(0, 9), blending="additive")
    hold("napari alone: next frame", partial(next_frame, viewer))
    hold("napari alone: add an image layer", add)
    colorbar = viewer.layers[-1].colorbar
    hold("napari alone: show its colour bar", partial(setattr, colorbar, "visible", True))
    hold("napari alone: remove it", viewer.layers.pop)


def denoising(viewer: napari.Viewer) -> None:
    """A user's first minute."""
    started = clock()
    _, dock = viewer.window.add_plugin_dock_widget(PLUGIN, "Denoise")

    def so_far(step: str) -> None:
        row(step, f"{clock() - started:.1f} s", "", "")

    def is_whole() -> bool:
        return dock.preview.is_current

    def is_drafted() -> bool:
        is_shown = bool(dock.session.results)
        return is_whole() or (is_shown and "motion" in dock.preview_status.text())

    def is_added() -> bool:
        return not dock.is_running and dock.session.overlays.isdisjoint(viewer.layers)

    so_far("Open the dock")
    row("Measure the noise, load torch", *watch(lambda: None, lambda: dock.state.denoiser))
    row("Denoise the frame alone", *watch(lambda: None, is_drafted))
    so_far("**First preview, from opening the dock**")
    row("Measure motion, and pool", *watch(lambda: None, is_whole))
    so_far("**Final preview, from opening the dock**")
    row("Next frame", *watch(partial(next_frame, viewer), is_whole))
    row("Another strength", *watch(lambda: setattr(dock.settings.strength, "value", 2), is_whole))
    dock.part.first.value = viewer.dims.current_step[0]
    dock.part.last.value = dock.part.first.value + 1
    row("Denoise two frames into layers", *watch(dock.run.native.click, is_added))


def checking(viewer: napari.Viewer) -> None:
    """The Check dock on the newest result."""
    holder, dock = viewer.window.add_plugin_dock_widget(PLUGIN, "Check", tabify=True)
    watch(lambda: None, idle())
    watch(holder.raise_, lambda: not dock.tracking.is_busy and dock.state.subject)
    ticks = dock.look.shows

    def has_line() -> bool:
        return dock.look.wipe.layer is not None and dock.look.wipe.layer.bounding_box.visible

    row("Check: wipe", *watch(ticks["wipe"].native.click, has_line))
    hold("Check: next frame under the wipe", partial(next_frame, viewer))
    name = ticks["removed"].text

    def has_map() -> bool:
        return name in viewer.layers and viewer.layers[name].colorbar.visible

    row("Check: a map", *watch(ticks["removed"].native.click, has_map))
    hold("Check: flip", dock.look.flip.native.click)
    hold("Check: add a layer for ROIs", dock.traces.source.draw.native.click)
    ellipses = [np.array([[50 + 30 * number, 100], [10, 10]]) for number in range(5)]
    draw = partial(viewer.layers["ROIs"].add_ellipses, ellipses)
    row("Check: trace five ROIs", *watch(draw, lambda: dock.state.traces))


def retraining(viewer: napari.Viewer) -> None:
    """The Retrain dock, on the small sample that is made for it."""
    viewer.layers.clear()
    viewer.open_sample(PLUGIN, "smeared_scan")
    holder, dock = viewer.window.add_plugin_dock_widget(PLUGIN, "Retrain", tabify=True)
    watch(lambda: None, idle(3))
    watch(holder.raise_, lambda: dock.session.results)
    find = dock.setup.find_matches.native.click
    row("Retrain: find matches", *watch(find, lambda: dock.overlays))
    dock.seconds.value = 5
    row("Retrain: train", *watch(dock.train.native.click, lambda: dock.state.outcome))


def measure(path: Path) -> None:
    """Go through all three docks in one window."""
    viewer = napari.Viewer()
    viewer.window.resize(1440, 870)
    viewer.open(path, plugin=PLUGIN)
    watch(lambda: None, idle())  # for the window to appear
    heading("Step", "Time", "Longest hold", "Of that, the GUI thread's own work")
    for steps in (napari_alone, denoising, checking, retraining):
        steps(viewer)
    viewer.close()


if __name__ == "__main__":
    options = parser(__doc__, needs_data=False)
    options.add_argument("--side", type=int, default=1024)
    options.add_argument("--frames", type=int, default=100)
    options.add_argument(
        "--busy", action="store_true", help="count all threads' processor time, not the clock's"
    )
    arguments = options.parse_args()
    if arguments.busy:
        clock = time.process_time
    subprocess.run([sys.executable, "-c", CACHE_KERNELS], check=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        movie = Path(scratch) / "movie.tif"
        write_movie(movie, arguments.frames, arguments.side)
        measure(movie)
