"""What is installed, what will do the arithmetic, and whether a GPU gives the CPU's result.

Importing this loads no torch.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache
from importlib import metadata
from typing import NamedTuple

import numpy as np

from photoncraft import __version__
from photoncraft.devices import choose_device
from photoncraft.settings import DenoiseSettings

PACKAGES = ("torch", "triton", "triton-windows", "numba", "numpy", "napari", "PyQt6", "PySide6")
DRIVER_TIMEOUT = 10  # seconds
WHEELS = "https://download.pytorch.org/whl"
# From NVIDIA's and PyTorch's support tables. Older cards and drivers get the CUDA 12.6 build.
CUDA_13_DRIVER = 580
CUDA_13_CAPABILITY = 7.5
CUDA_12_HIGHEST_CAPABILITY = 9.0  # in PyTorch's build
TRIAL_FRAMES = 32
MOST_DIFFERENCE = 0.02  # of the noise. TF32's rounding gives about half of this


class Card(NamedTuple):
    """An NVIDIA card, as its driver describes it."""

    name: str
    driver: int  # the major version
    capability: float


class Trial(NamedTuple):
    """A short run on one device."""

    clean: np.ndarray
    frames_a_second: float


class Comparison(NamedTuple):
    """The same simulated, shaking movie on the CPU and, if there is one, on the GPU."""

    cpu_rate: float  # frames a second
    gpu_rate: float | None = None
    difference: float = 0.0  # between the results, as a fraction of the noise

    @property
    def agrees(self) -> bool:
        """Whether rounding explains the difference."""
        return self.difference <= MOST_DIFFERENCE

    def sentences(self) -> list[str]:
        """The findings in words."""
        lines = [f"The CPU denoised {self.cpu_rate:.1f} frames of the sample a second."]
        if self.gpu_rate is None:
            return lines
        ratio = self.gpu_rate / self.cpu_rate
        verdict = "they agree" if self.agrees else "the GPU's is wrong, so choose the device cpu"
        return [
            *lines,
            f"The GPU denoised {self.gpu_rate:.1f}, which is {ratio:.1f} times as many.",
            f"The results differ by {self.difference:.2%} of the noise: {verdict}.",
        ]


def versions() -> dict[str, str]:
    """Of Photoncraft, Python, the system, and those of the main libraries that are installed."""
    found = {
        "photoncraft": __version__,
        "Python": platform.python_version(),
        "System": platform.platform(),
    }
    for package in PACKAGES:
        for distribution in metadata.distributions(name=package):
            found.setdefault(package, distribution.version)
    return found


@cache
def idle_gpu_advice() -> str:
    """Why an NVIDIA card stands idle, and what mends that. Empty if none does.

    The first call imports torch and asks the driver, so it can take seconds.
    """
    import torch

    card = None if torch.cuda.is_available() else _nvidia_card()
    if card is None:
        return ""
    idle = f"Your {card.name} stands idle"
    if torch.version.cuda and os.environ.get("CUDA_VISIBLE_DEVICES") is not None:
        return f"{idle}, perhaps because CUDA_VISIBLE_DEVICES hides it."
    if torch.version.cuda:
        return (
            f"{idle}, as PyTorch's CUDA {torch.version.cuda} does not run with its driver "
            f"({card.driver}). Update the driver, or run: {_install_command(card)}"
        )
    return f"{idle}, as this PyTorch has no CUDA. Close napari, and run: {_install_command(card)}"


def compare_devices(device: str = "auto") -> Comparison:
    """Denoise a simulated movie on the CPU and on this device."""
    from photoncraft.samples import shaking_cells

    noisy = shaking_cells()[:TRIAL_FRAMES, 1]
    on_cpu = _trial(noisy, "cpu")
    chosen = choose_device(device).torch
    if chosen.type == "cpu":
        return Comparison(on_cpu.frames_a_second)
    on_gpu = _trial(noisy, str(chosen))
    difference = np.linalg.norm(on_gpu.clean - on_cpu.clean) / np.linalg.norm(noisy - on_cpu.clean)
    return Comparison(on_cpu.frames_a_second, on_gpu.frames_a_second, float(difference))


def _trial(noisy: np.ndarray, device: str) -> Trial:
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.progress import finish

    settings = DenoiseSettings(axes="TYX", device=device)
    first = Denoiser.from_settings(noisy, settings)
    clean = finish(first.run())  # untimed, as it compiles the kernels
    second = Denoiser.from_settings(noisy, replace(settings, model=first.model), first.detector)
    start = time.perf_counter()
    finish(second.run())
    return Trial(clean, len(noisy) / (time.perf_counter() - start))


def _nvidia_card() -> Card | None:
    """The first one, if the driver's own tool is installed and knows of any."""
    tool = shutil.which("nvidia-smi")
    if tool is None:
        return None
    query = [tool, "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(query, text=True, timeout=DRIVER_TIMEOUT)
        name, driver, capability = answer.partition("\n")[0].rsplit(",", 2)
        return Card(name, int(driver.partition(".")[0]), float(capability))
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def _install_command(card: Card) -> str:
    suits_cuda_13 = card.driver >= CUDA_13_DRIVER and card.capability >= CUDA_13_CAPABILITY
    needs_cuda_13 = card.capability > CUDA_12_HIGHEST_CAPABILITY
    build = "cu130" if suits_cuda_13 or needs_cuda_13 else "cu126"
    words = [sys.executable, "-m", "pip", "install", "--force-reinstall", "torch"]
    words += ["--index-url", f"{WHEELS}/{build}"]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
