"""Running `fast_bm3d.py` on photon counts."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from photoncraft.networks.cnn import anscombe, unbiased_inverse

VIDEO_RADIUS = 2  # frames on each side that V-BM3D uses


def fast_bm3d(photons: np.ndarray, radius: int, python: str) -> tuple[np.ndarray, float]:
    """Frames through the Anscombe transform and BM3D, and the seconds that BM3D alone took."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.npy")
        target = Path(folder, "out.npy")
        np.save(source, anscombe(torch.from_numpy(photons.astype("f4"))).numpy())
        command = [python, Path(__file__).with_name("fast_bm3d.py"), source, target, str(radius)]
        seconds = float(subprocess.check_output(command))
        return unbiased_inverse(torch.from_numpy(np.load(target))).numpy(), seconds
