"""How soon the first preview shows, and how long anything holds the GUI thread. Needs a screen."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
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
CACHE_KERNELS = """
import numpy as np, photoncraft as pc
pc.denoise(np.random.default_rng(0).poisson(4, (8, 128, 128)), axes="TYX")
"""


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
    ticks = [(time.perf_counter(), time.thread_time())]

    def tick() -> None:
        ticks.append((time.perf_counter(), time.thread_time()))
        if len(ticks) == 2:
            action()
        elif is_done():
            loop.quit()

    timer = QTimer()
    timer.timeout.connect(tick)
    timer.start(TICK_MILLISECONDS)
    loop.exec()
    timer.stop()
    on_the_clock, of_the_thread = 1000 * np.diff(ticks, axis=0).max(0)
    seconds = ticks[-1][0] - ticks[0][0]
    return f"{seconds:.1f} s", f"{on_the_clock:.0f} ms", f"{of_the_thread:.0f} ms"


def measure(path: Path) -> None:
    """Go through a user's first minute."""
    viewer = napari.Viewer()
    viewer.window.resize(1440, 870)
    viewer.open(path, plugin=PLUGIN)
    started = time.perf_counter()
    watch(lambda: None, lambda: time.perf_counter() - started > 1)  # for the window to appear
    heading("Step", "Time", "Longest hold", "Of that, the GUI thread's own work")

    started = time.perf_counter()
    _, dock = viewer.window.add_plugin_dock_widget(PLUGIN, "Denoise")
    row("Open the dock", f"{time.perf_counter() - started:.1f} s", "", "")

    def is_whole() -> bool:
        return dock.preview.is_current

    def is_drafted() -> bool:
        return is_whole() or "motion" in dock.preview_status.text()

    row("Measure the noise, load torch", *watch(lambda: None, lambda: dock.state.denoiser))
    row("Denoise the frame alone", *watch(lambda: None, is_drafted))
    row(
        "**First preview, from opening the dock**", f"{time.perf_counter() - started:.1f} s", "", ""
    )
    row("Measure motion, and pool", *watch(lambda: None, is_whole))
    row(
        "**Final preview, from opening the dock**", f"{time.perf_counter() - started:.1f} s", "", ""
    )
    frame = viewer.dims.current_step[0]
    row("Next frame", *watch(lambda: viewer.dims.set_current_step(0, frame + 1), is_whole))
    row("Another strength", *watch(lambda: setattr(dock.settings.strength, "value", 2), is_whole))
    dock.part.first.value = frame
    dock.part.last.value = frame + 3
    row(
        "Denoise four frames into layers",
        *watch(dock.run.native.click, lambda: not dock.is_running),
    )
    viewer.close()


if __name__ == "__main__":
    options = parser(__doc__, needs_data=False)
    options.add_argument("--side", type=int, default=1024)
    options.add_argument("--frames", type=int, default=100)
    arguments = options.parse_args()
    subprocess.run([sys.executable, "-c", CACHE_KERNELS], check=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        movie = Path(scratch) / "movie.tif"
        write_movie(movie, arguments.frames, arguments.side)
        measure(movie)
