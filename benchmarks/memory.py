"""Peak memory and time against a stack's length, for commands and in napari. Linux only."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import heading, parser, row

import photoncraft as pc
from photoncraft.data.lazy import LazyArray

IN_NAPARI = """
import os, sys, time, types
os.environ["NAPARI_CONFIG"] = ""
import napari, psutil
from qtpy.QtWidgets import QApplication, QFileDialog

def until(condition):
    while not condition():
        QApplication.processEvents()
        time.sleep(0.02)

job, source, target = sys.argv[1:]
viewer = napari.Viewer()
viewer.open(source, plugin="napari-photoncraft")
dock = viewer.window.add_plugin_dock_widget("napari-photoncraft", job.capitalize())[1]
if job == "denoise":  # as on a machine whose memory the result would not fit
    psutil.virtual_memory = lambda: types.SimpleNamespace(available=0, total=2**34)
    QFileDialog.getSaveFileName = lambda *_: (target, "")
    until(lambda: dock.run.enabled)
    dock.run.native.click()
    until(lambda: not dock.is_running)
else:
    dock.setup.find_matches.native.click()
    until(lambda: dock.train.enabled)
    dock.seconds.value = 2
    dock.train.native.click()
    until(lambda: dock.state.outcome)
"""


def write_movie(path: Path, frames: int, side: int, dtype: str) -> None:
    """Write a still scene under fresh noise, a frame at a time."""
    wave = 1 + np.sin(np.arange(side) / 9)
    light = 0.5 + 3 * np.outer(wave, wave)
    planes = LazyArray(
        (frames, side, side), dtype, (1, 2), lambda at: np.random.default_rng(at).poisson(light)
    )
    pc.write(path, planes, axes="TYX", overwrite=True)


def cost(*arguments: object) -> tuple[float, float]:
    """Peak megabytes, and seconds of processor time."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{arguments} failed")
    return usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime


def against_length(folder: Path, side: int) -> None:
    """Each job on 300 and on 3,000 frames."""
    source = folder / "in.tif"
    result = folder / "out.tif"
    model = folder / "model.safetensors"
    denoise = ("-m", "photoncraft", "denoise", source, "--overwrite")
    retrain = ("-m", "photoncraft", "retrain", source, "--overwrite")
    jobs = {
        "Denoise, command line": (*denoise, "-o", result),
        "Retrain, command line": (*retrain, "-o", model, "--steps", 10),
        "Denoise, napari": ("-c", IN_NAPARI, "denoise", source, result),
        "Retrain, napari": ("-c", IN_NAPARI, "retrain", source, ""),
    }
    costs = []
    for frames in (300, 3000):
        write_movie(source, frames, side, "u2")
        costs.append([cost(*job) for job in jobs.values()])
    heading(f"{side} x {side}", "300 frames", "3,000 frames", "Growth in memory", "Ratio of times")
    for name, short, long in zip(jobs, *costs, strict=True):
        row(
            name,
            *(f"{mb:.0f} MB, {s:.0f} s" for mb, s in (short, long)),
            f"{long[0] - short[0]:+.0f} MB",
            long[1] / short[1],
        )


def past_4_gb(folder: Path) -> None:
    """Denoise a file that needs BigTIFF."""
    source = folder / "in.ome.tif"
    target = folder / "out.ome.tif"
    write_movie(source, 2080, 512, "f8")
    megabytes, taken = cost(
        "-m", "photoncraft", "denoise", source, "-o", target, "--dtype", "input"
    )
    heading("Input", "Output", "Peak memory", "Processor time", "Last frame's mean, in and out")
    means = ", ".join(f"{pc.read(path)[-1].mean():.3f}" for path in (source, target))
    row(
        *(f"{path.stat().st_size / 1e9:.2f} GB" for path in (source, target)),
        f"{megabytes:.0f} MB",
        f"{taken:.0f} s",
        means,
    )


if __name__ == "__main__":
    options = parser(__doc__, needs_data=False)
    options.add_argument("--side", type=int, default=128)
    options.add_argument(
        "--large", action="store_true", help="instead, denoise a file of over 4 GB"
    )
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.large:
            past_4_gb(Path(scratch))
        else:
            against_length(Path(scratch), arguments.side)
