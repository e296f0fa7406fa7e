"""What denoising removed, and where that is more than noise."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from photoncraft.noise.model import NoiseModel

SCALES = (1.2, 2.5, 5.0)  # sigmas of the spots that are looked for, in pixels
THRESHOLD = 5.5  # standard deviations: chance passes it in about one 512 x 512 frame in a hundred


class Flag(NamedTuple):
    row: int
    column: int
    size: float  # pixels across
    score: float  # in standard deviations: positive where light was removed, negative where it was added


def removed(raw: np.ndarray, denoised: np.ndarray, noise: NoiseModel) -> np.ndarray:
    """Raw less denoised, in standard deviations of the noise. A good result leaves featureless grain of size 1."""
    with np.errstate(invalid="ignore"):
        return ((raw - denoised) / np.sqrt(noise.variance(denoised) + 0.01 * noise.gain**2)).astype(
            "f4"
        )


def flags(raw: np.ndarray, denoised: np.ndarray, noise: NoiseModel) -> list[Flag]:
    """Places where one plane's photons disagree with its denoised estimate by more than chance."""
    known = np.isfinite(denoised)
    both = np.where(known, np.array([raw, denoised], "f8") - noise.zero, 0)
    scores = np.array([_surprise(both, noise, sigma) for sigma in SCALES])
    strongest, found = abs(scores).max(0), []
    labels, count = ndimage.label(strongest > THRESHOLD)
    for row, column in (
        ndimage.maximum_position(strongest, labels, range(1, count + 1)) if count else ()
    ):
        scale = abs(scores[:, row, column]).argmax()
        found.append(
            Flag(int(row), int(column), 5 * SCALES[scale], float(scores[scale, row, column]))
        )
    return found


def _surprise(both: np.ndarray, noise: NoiseModel, sigma: float) -> np.ndarray:
    """The signed root of Poisson's deviance under a Gaussian window, which stays normal down to a few photons."""
    impulse = np.zeros((64, 64))
    impulse[0, 0] = 1
    window = ndimage.gaussian_filter(impulse, sigma, mode="wrap")
    share = (window * np.fft.irfft2(np.fft.rfft2(window) * noise.spectrum(window.shape))).sum()
    # Zero padding counts the fewer photons that a window at the edge really holds. One more guards empty darkness.
    seen, expected = (
        ndimage.gaussian_filter(both, (0, sigma, sigma), mode="constant") / (noise.gain * share)
    ).clip(0) + 1
    return np.sign(seen - expected) * np.sqrt(2 * special.kl_div(seen, expected).clip(0))
