"""The reference BM3D. It is slow, so its results are kept on disk, keyed by its input."""

from pathlib import Path

import bm3d
import joblib
import numpy as np
import torch
from scipy import ndimage

from photoncraft.networks.cnn import unbiased_inverse

remember = joblib.Memory(Path(__file__).with_name(".cache"), verbose=0).cache


def _profile() -> bm3d.BM3DProfile:
    profile = bm3d.BM3DProfile()
    profile.num_threads = torch.get_num_threads()
    return profile


def gaussian_bm3d(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Grey (Y, X) or colour (Y, X, 3)."""
    denoise = bm3d.bm3d_rgb if noisy.ndim == 3 else bm3d.bm3d
    return 255 * denoise(noisy / 255, sigma / 255, _profile())


def poisson_bm3d(photons: np.ndarray) -> np.ndarray:
    """The Anscombe transform, BM3D, and the unbiased inverse (Mäkitalo and Foi, 2011)."""
    stabilised = 2 * np.sqrt(np.maximum(photons + 3 / 8, 0))
    lowest = stabilised.min()
    scale = 255 / np.ptp(stabilised)
    clean = gaussian_bm3d(scale * (stabilised - lowest), scale) / scale + lowest
    return unbiased_inverse(torch.from_numpy(np.maximum(clean, 2 * (3 / 8) ** 0.5))).numpy()


def binned_bm3d(photons: np.ndarray) -> np.ndarray:
    """Sum 3 x 3 pixels, denoise, and enlarge bilinearly."""
    height, width = photons.shape
    padded = np.pad(photons, ((0, -height % 3), (0, -width % 3)), "symmetric")
    small = poisson_bm3d(padded.reshape(len(padded) // 3, 3, -1, 3).sum((1, 3))) / 9
    return ndimage.zoom(small, 3, order=1, mode="nearest", grid_mode=True)[:height, :width]
