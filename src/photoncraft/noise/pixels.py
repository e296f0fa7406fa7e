"""White noise from the differences of neighbouring pixels, where blocks cannot measure it.

That is so in a sample of a few thousand pixels, and where edges that are sharp to the pixel run
through every block. Where it is in doubt this reads low, which only leaves some noise in.
"""

import math
from typing import NamedTuple

import numpy as np

from photoncraft.noise.sampling import Sample
from photoncraft.noise.transfer_curve import TINY, Points

HIGHEST_ORDER = 4  # of the difference along each axis
MOST_PIXELS = 50_000
IN_BIN = 100  # pixels: their variance is then good to 14% at best
MOST_BINS = 12
FEWEST_PIXELS = 6
MEDIAN_SQUARE = 0.455  # of a standard Gaussian
MOST_OVER_MEDIAN = 1.5  # the variance, over what the median says of it. The rest is edges
# Sparse photons, whose variance the median misses, show by either of these.
SPIKY = 0.3  # the skewness of a second difference
SPARSE = 0.1  # the share of pixels at the lowest value
FALLING = 1.3  # the drop in variance from one order to the next that shows a scene
STRONG_SCENE = 1.6  # the drop from the first order in space, past which little can be gained
DISCOUNT = 2  # times over that the last drop is taken to go on


class _Residual(NamedTuple):
    level: np.ndarray
    squares: np.ndarray
    overlap: float  # the pixels that make one independent measurement


def pixel_points(sample: Sample) -> Points:
    """Variance against level, from the lowest order of difference that leaves no scene."""
    is_spiky = _is_spiky(sample)
    orders = range(1 if sample.is_still else 0, HIGHEST_ORDER + 1)
    residuals = [_residual(sample, order) for order in orders]
    ladder = [_binned(part, is_spiky) for part in residuals if len(part.level) >= FEWEST_PIXELS]
    if not ladder:
        return Points(np.array([np.nanmean(sample.level)]), np.zeros(1), np.ones(1))
    variances = np.array([points.variance.mean() + TINY for points in ladder])
    first_in_space = variances[0 if sample.is_still else min(1, len(ladder) - 1)]
    if first_in_space < STRONG_SCENE * variances.min():
        return ladder[np.argmax(variances < FALLING * variances.min())]
    # The more scene the differences took off, the more they may have left.
    lowest = variances.argmin()
    share = variances[lowest] / first_in_space
    share *= (variances[lowest] / variances[lowest - 1]) ** DISCOUNT
    return ladder[lowest]._replace(variance=ladder[lowest].variance * share)


def points_between_edges(sample: Sample) -> Points | None:
    """Variance against level from the smallest difference, most of which sharp edges miss.

    None for sparse photons, which most of them miss too.
    """
    residual = _residual(sample, 1)
    at_floor = (sample.some_values == sample.some_values.min()).mean()
    if len(residual.level) < IN_BIN or at_floor > SPARSE or _is_spiky(sample):
        return None
    return _binned(residual, is_spiky=False)


def _some_rows(images: np.ndarray) -> np.ndarray:
    """Strips (strip, Y, X) from all over images (site, Y, X)."""
    if images.size <= MOST_PIXELS:
        return images
    height = min(images.shape[1], 2 * HIGHEST_ORDER + 1)
    count = images.shape[1] // height
    step = images.size // MOST_PIXELS + 1
    sites, strips = np.divmod(np.arange(0, len(images) * count, step), count)
    return images[sites[:, None], strips[:, None] * height + np.arange(height)]


def _residual(sample: Sample, order: int) -> _Residual:
    """A difference along rows and columns, scaled to keep the variance of white noise."""
    noise = _some_rows(sample.noise)
    level = _some_rows(sample.level)
    overlap = 1.0
    for axis in (1, 2):
        steps = min(order, noise.shape[axis] // 2)
        noise = np.diff(noise, steps, axis) / math.comb(2 * steps, steps) ** 0.5
        overlap *= math.comb(4 * steps, 2 * steps) / math.comb(2 * steps, steps) ** 2
        for _ in range(steps):
            level = np.delete(level, 0, axis) - np.diff(level, axis=axis) / 2
    known = np.isfinite(noise)
    return _Residual(level[known], noise[known] ** 2, overlap)


def _binned(residual: _Residual, is_spiky: bool) -> Points:
    count = np.clip(len(residual.level) // (IN_BIN * residual.overlap**0.5), 1, MOST_BINS)
    bins = np.array_split(np.argsort(residual.level), int(count))
    variance = np.array([residual.squares[members].mean() for members in bins])
    if not is_spiky:
        medians = np.array([np.median(residual.squares[members]) for members in bins])
        variance = np.minimum(variance, MOST_OVER_MEDIAN * medians / MEDIAN_SQUARE)
    return Points(
        level=np.array([residual.level[members].mean() for members in bins]),
        variance=variance,
        error=np.sqrt([2 * residual.overlap / len(members) for members in bins]),
    )


def _is_spiky(sample: Sample) -> bool:
    """Whether single pixels stand above their neighbours more than below, as edges do not."""
    frames = _some_rows(sample.frames[0])
    peaks = -np.diff(frames, 2, axis=2 if frames.shape[2] >= frames.shape[1] else 1)
    peaks = peaks[np.isfinite(peaks)]
    if len(peaks) < FEWEST_PIXELS:
        return True
    return bool((peaks**3).mean() > SPIKY * (peaks**2).mean() ** 1.5)
