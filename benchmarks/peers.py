"""BM3D, as others use it on photon counts. It is slow, so its results are kept on disk, keyed by its input."""

from pathlib import Path

import bm3d
import joblib
import numpy as np
import torch
from scipy import ndimage

remember = joblib.Memory(Path(__file__).with_name(".cache"), verbose=0).cache


def _profile() -> bm3d.BM3DProfile:
    profile = bm3d.BM3DProfile()
    profile.num_threads = torch.get_num_threads()
    return profile


def gaussian_bm3d(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Grey (Y, X) or colour (Y, X, 3)."""
    return (bm3d.bm3d_rgb if noisy.ndim == 3 else bm3d.bm3d)(
        noisy / 255, sigma / 255, _profile()
    ) * 255


def poisson_bm3d(photons: np.ndarray) -> np.ndarray:
    """The Anscombe transform, BM3D, and the closed form of the exact unbiased inverse (Mäkitalo and Foi, 2011)."""
    stabilised = 2 * np.sqrt(np.maximum(photons + 3 / 8, 0))
    low, span = stabilised.min(), np.ptp(stabilised)
    d = np.maximum(
        gaussian_bm3d(255 * (stabilised - low) / span, 255 / span) * span / 255 + low,
        2 * (3 / 8) ** 0.5,
    )
    return d**2 / 4 + 1.5**0.5 / (4 * d) - 11 / (8 * d**2) + 5 * 1.5**0.5 / (8 * d**3) - 1 / 8


def binned_bm3d(photons: np.ndarray) -> np.ndarray:
    """Sum 3 x 3 pixels, denoise, and enlarge bilinearly."""
    height, width = photons.shape
    padded = np.pad(photons, ((0, -height % 3), (0, -width % 3)), "symmetric")
    small = poisson_bm3d(padded.reshape(len(padded) // 3, 3, -1, 3).sum((1, 3))) / 9
    return ndimage.zoom(small, 3, order=1, mode="nearest", grid_mode=True)[:height, :width]
