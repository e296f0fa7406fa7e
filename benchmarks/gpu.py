"""Frames a second from host memory to host memory, and what 5 seconds of retraining gain.

It needs no napari and no data. A row that fails is reported, and the others still run.
"""

import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from unittest import mock

import numpy as np
from common import heading, psnr, row, seconds

import photoncraft as pc
from photoncraft import samples
from photoncraft.devices import choose_device
from photoncraft.networks import diffusion
from photoncraft.networks._kernels import gpu

GPU_FRAMES = 1024
CPU_FRAMES = 64
GPU_SECONDS = 5  # of retraining
CPU_SECONDS = 60  # the default
COUNTS = pc.NoiseModel(gain=1)


def movies() -> dict[str, np.ndarray]:
    """Photon counts in frames of 512 x 512."""
    shaking = np.tile(samples.shaking_cells_light()[:, 1], (1, 2, 2))
    still = np.broadcast_to(shaking[0], shaking.shape)
    random = np.random.default_rng(0)
    return {
        "still": random.poisson(still).astype("u2"),
        "shaking": random.poisson(shaking).astype("u2"),
    }


def frame_rate(movie: np.ndarray, device: str) -> float:
    denoise = partial(pc.denoise, axes="TYX", noise=COUNTS, device=device)
    denoise(movie[:CPU_FRAMES])  # compiles the kernels
    count = CPU_FRAMES if device == "cpu" else GPU_FRAMES
    frames = np.resize(movie, (count, *movie.shape[1:]))
    return count / seconds(partial(denoise, frames))


def retraining_gain(device: str) -> float:
    scan = samples.smeared_scan().data
    truth = samples.GAIN * samples.smeared_scan_light() + samples.OFFSET
    pc.retrain(scan, axes="TYX", steps=2, count=100, device=device)  # compiles the kernels
    duration = CPU_SECONDS if device == "cpu" else GPU_SECONDS
    model = pc.retrain(scan, axes="TYX", seconds=duration, device=device)
    denoise = partial(pc.denoise, scan, axes="TYX", device=device)
    return psnr(denoise(model=model), truth, 1) - psnr(denoise(), truth, 1)


def attempt(measure: Callable[[str], float], device: str, is_plain: bool = False) -> float | str:
    without_triton = mock.patch.object(gpu, "flux_for", lambda _: diffusion.flux)
    try:
        with without_triton if is_plain else nullcontext():
            return measure(device)
    except Exception:
        traceback.print_exc()
        return "failed"


def main() -> None:
    device = choose_device()
    if device.torch.type == "cpu":
        sys.exit("There is no GPU here.")
    name = str(device.torch)
    has_triton = gpu.flux_for(device.torch) is not diffusion.flux
    measures: dict[str, Callable[[str], float]] = {
        f"Frames of 512 x 512 a second, {kind}": partial(frame_rate, movie)
        for kind, movie in movies().items()
    }
    gain = f"dB gained by retraining: {GPU_SECONDS} s on the GPU, {CPU_SECONDS} s on the CPU"
    measures[gain] = retraining_gain
    heading(device.name, "Triton", "Plain PyTorch", "CPU, same run")
    has_failed = False
    for label, measure in measures.items():
        fused = attempt(measure, name) if has_triton else "not available"
        cells = [fused, attempt(measure, name, is_plain=True), attempt(measure, "cpu")]
        row(label, *cells)
        has_failed = has_failed or "failed" in cells
    sys.exit(1 if has_failed else 0)


if __name__ == "__main__":
    main()
