"""A simulated detector, for windows of a frame and its rings."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.denoising.window import ring_offsets
from photoncraft.models.network import REACH
from photoncraft.pretraining.chance import Chance

STILLS = 0.4
_OFFSETS = [[0], *ring_offsets("both", 1)]


class Exposure(NamedTuple):
    """In photons, whose variance is their mean."""

    noisy: np.ndarray  # (13, Y, X): the frame, then its rings' means
    counts: np.ndarray  # (13, 1, 1)
    clean: np.ndarray  # (1, Y, X)


def window_of(frames: np.ndarray) -> np.ndarray:
    """The middle frame and its rings' means, the brightest of the nearest three being 1."""
    window = np.stack([frames[len(frames) // 2 + np.array(ring)].mean(0) for ring in _OFFSETS])
    return (window / (window[:3].max() + 1e-3)).clip(0, 30)


def expose(chance: Chance, window: np.ndarray) -> Exposure:
    counts = _counts(chance)
    light = window * (chance.decades(100, 5000) if chance.sometimes(0.15) else chance.decades(0.5, 200))
    photons = chance.random.poisson(light * counts)
    if chance.sometimes(0.25):  # a PMT or EMCCD multiplies each photon by a random factor
        excess = chance.uniform(0.1, 1)
        photons, light = chance.random.gamma(photons / excess, excess) / (1 + excess), light / (1 + excess)
    read_noise = chance.sometimes(0.55) * chance.decades(0.2, 6)
    means = (photons + read_noise * np.sqrt(counts) * chance.normal(*light.shape)) / counts.clip(1)
    both = np.concatenate([means, light[:1]]) + read_noise**2
    if chance.sometimes(0.2):  # bandwidth and resampling blur signal and noise alike
        for axis in (2, 1) if chance.sometimes(0.5) else (2,):
            amount = chance.uniform(0, 0.28)
            both = ndimage.correlate1d(both, [amount, 1 - 2 * amount, amount], axis)
    both = (both * np.exp(chance.sometimes(0.5) * chance.uniform(-0.15, 0.15))).astype("f4")  # an inexact calibration
    return Exposure(both[:-1] * (counts > 0), counts, both[-1:])


def _counts(chance: Chance) -> np.ndarray:
    """The frames in each ring: of a still, of a frame near a stack's ends, or of a full window."""
    before = after = 0 if chance.sometimes(STILLS) else REACH
    if before and chance.sometimes(1 / 3):
        before, after = (int(chance.decades(1, 24)) - 1 if chance.sometimes(0.7) else REACH for _ in range(2))
    return np.array([sum(-before <= offset <= after for offset in ring) for ring in _OFFSETS], "f4")[:, None, None]
