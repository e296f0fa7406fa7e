"""What denoising removed, and where that is more than the noise model allows."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from photoncraft.noise.model import NoiseModel

DARKEST_LEVEL = 0.01  # photons. It keeps the noise of an empty pixel above zero

# Spots are looked for under a Gaussian window, in the plane binned 1, 2 and 4 times.
WINDOW_SIGMA = 1.2  # pixels
BINNINGS = (1, 2, 4)
THRESHOLD = 5.5  # standard deviations. Chance passes it in one 512 x 512 frame in a hundred
FLAG_WIDTH = 5  # sigmas

CELL_HALVINGS = 4  # brightness is compared in cells of 16 pixels
CLASS_QUANTILES = (0.5, 0.9)  # these part the dim, middling and bright cells


class Flag(NamedTuple):
    """A place where the raw and the denoised photons disagree by more than chance."""

    row: int
    column: int
    size: float  # pixels across
    score: float  # standard deviations: positive where light was removed, negative where added


def removed(raw: np.ndarray, denoised: np.ndarray, noise: NoiseModel) -> np.ndarray:
    """Raw minus denoised, in standard deviations of the noise: ideally grain of size 1."""
    with np.errstate(invalid="ignore"):
        variance = noise.variance(denoised) + DARKEST_LEVEL * noise.gain**2
        return ((raw - denoised) / np.sqrt(variance)).astype("f4")


def flags(raw: np.ndarray, denoised: np.ndarray, noise: NoiseModel, frames: int = 1) -> list[Flag]:
    """Find them in one plane. The bar rises with the `frames` that chance gets to try."""
    threshold = math.sqrt(THRESHOLD**2 + 2 * math.log(frames))
    light = _known_light(raw, denoised, noise.zero)
    scores = []
    for binning in BINNINGS:
        if binning > 1:
            light = _halved(light)
        scores.append(_deviance_scores(light, noise, binning, threshold))
    if not any(score.any() for score in scores):
        return []
    rows, columns = np.ogrid[: raw.shape[0], : raw.shape[1]]
    by_binning = zip(scores, BINNINGS, strict=True)
    enlarged = np.array([score[rows // side, columns // side] for score, side in by_binning])
    strongest = abs(enlarged).max(0)
    labels, count = ndimage.label(strongest)
    found = []
    for row, column in ndimage.maximum_position(strongest, labels, range(1, count + 1)):
        scale = abs(enlarged[:, row, column]).argmax()
        size = FLAG_WIDTH * WINDOW_SIGMA * BINNINGS[scale]
        found.append(Flag(int(row), int(column), size, float(enlarged[scale, row, column])))
    return found


def light_by_brightness(raw: np.ndarray, denoised: np.ndarray, noise: NoiseModel) -> np.ndarray:
    """The raw and the denoised light in a plane's dim, middling and bright cells, as (2, 3)."""
    zero = noise.zero
    if not noise.depends_on_brightness:  # then the model's zero is not the level of no light
        zero = float(denoised.min(initial=0, where=np.isfinite(denoised)))
    light = _known_light(raw, denoised, zero)
    for _ in range(CELL_HALVINGS):
        light = _halved(light)
    ranked = light.reshape(2, -1)[:, light[1].argsort(None)]
    ends = [int(quantile * ranked.shape[1]) for quantile in CLASS_QUANTILES]
    return np.stack([cells.sum(1, dtype="f8") for cells in np.split(ranked, ends, 1)], 1)


def _known_light(raw: np.ndarray, denoised: np.ndarray, zero: float) -> np.ndarray:
    """Both planes above the zero level, with no light where a pixel is missing."""
    light = np.array([raw, denoised], "f4")
    light -= zero
    is_known = np.isfinite(denoised)
    return light if is_known.all() else np.where(is_known, light, 0)


def _halved(planes: np.ndarray) -> np.ndarray:
    """Sums over 2 x 2 pixels. An odd last row or column is summed alone."""
    height, width = planes.shape[-2:]
    rows = planes[..., ::2, :].copy()
    rows[..., : height // 2, :] += planes[..., 1::2, :]
    sums = rows[..., ::2].copy()
    sums[..., : width // 2] += rows[..., 1::2]
    return sums


def _deviance_scores(
    light: np.ndarray, noise: NoiseModel, binning: int, threshold: float
) -> np.ndarray:
    """The signed root of the Poisson deviance under the window, or 0 where under `threshold`.

    Unlike a difference over its standard deviation, it stays normal down to a few photons.
    """
    # Zero padding counts the fewer photons that a window at the edge really holds.
    windowed = ndimage.gaussian_filter(light, WINDOW_SIGMA, mode="constant", axes=(1, 2))
    windowed /= noise.gain * _window_variance(noise, binning)
    seen, expected = windowed.clip(0) + 1  # the added photon guards empty darkness
    scores = np.zeros_like(seen)
    # This bound on the deviance spares nearly every logarithm.
    may_pass = (seen - expected) ** 2 > threshold**2 * np.minimum(seen, expected)
    seen = seen[may_pass]
    expected = expected[may_pass]
    size = np.sqrt(2 * special.kl_div(seen, expected).clip(0))
    scores[may_pass] = np.where(size > threshold, np.sign(seen - expected) * size, 0)
    return scores


@lru_cache(64)
def _window_variance(noise: NoiseModel, binning: int) -> float:
    """Variance over mean of the windowed plane, for noise of gain 1 with this correlation."""
    impulse = np.zeros((64 // binning,) * 2)
    impulse[0, 0] = 1
    binned_window = ndimage.gaussian_filter(impulse, WINDOW_SIGMA, mode="wrap")
    window = np.kron(binned_window, np.ones((binning, binning)))
    response = np.fft.irfft2(np.fft.rfft2(window) * noise.spectrum(window.shape))
    return float((window * response).sum() / window.sum())
