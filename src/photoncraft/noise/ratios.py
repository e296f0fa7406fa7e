"""Knowing a ratio of two dim images, which is no detector's output.

Where a denominator comes near zero, a ratio's mean is far from its typical value, or does not
exist. Denoising estimates the mean, so it would change what the picture says.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from photoncraft.errors import InputError
from photoncraft.noise.sampling import Sample

WINDOW = 128  # pixels: the side of what is looked at in each frame
MOST_PIXELS = 50_000
RUN = 32  # pixels down a column, which a scanner would have averaged alike
FEWEST_RUNS = 16
HARMLESS_SHIFT = 0.15  # of the typical value, from there to the mean
LARGEST_DENOMINATOR = 64  # counts. Above that a ratio is nearly Gaussian
WHOLE = 1e-4  # the distance from a whole number that float32 and a guard against 0 leave
MOSTLY = 0.8
OFTEN_WHOLE = 0.4  # more than in a mean of three frames
ISOLATED = 2  # the distance of an outlier from its eight neighbours, over their range
# The share of pixels that are outliers on each side. Gaussian noise gives 0.0001, and a
# denominator that crosses zero gives up to 0.01.
MOST_OUTLIERS = 0.003


def refuse_ratio(sample: Sample) -> None:
    """Raise an `InputError` if the sample is a ratio that denoising would shift."""
    frames = _central_windows(sample.frames)
    values = frames[0].mT[np.isfinite(frames[0].mT)]
    runs = values[: len(values) // RUN * RUN].reshape(-1, RUN)
    if len(runs) < FEWEST_RUNS or (runs == runs.round()).all():
        return
    typical = np.median(runs, axis=1)
    if abs(runs.mean(axis=1) - typical).mean() <= HARMLESS_SHIFT * abs(typical).mean():
        return
    if _are_quotients(runs[:: len(runs) // (8 * FEWEST_RUNS) + 1]) or _has_two_long_tails(frames):
        raise InputError(
            "This looks like a ratio of dim images, whose values denoising would shift: "
            "denoise the raw channels first, and divide them afterwards."
        )


def _central_windows(frames: np.ndarray) -> np.ndarray:
    top, left = (max(length - WINDOW, 0) // 2 for length in frames.shape[2:])
    windows = frames[..., top : top + WINDOW, left : left + WINDOW]
    return windows[:, : MOST_PIXELS // windows[0, 0].size]


def _are_quotients(runs: np.ndarray) -> bool:
    """Whether they are fractions of small whole numbers, with a new denominator in each pixel."""
    numerators = runs[..., None] * np.arange(1, LARGEST_DENOMINATOR + 1)
    fits = abs(numerators - numerators.round()) < WHOLE
    is_fraction = fits.any(axis=2)
    if is_fraction.mean() < MOSTLY:
        return False
    # A mean of n frames has one denominator, and only one value in n is whole.
    is_whole = fits[..., 0][(runs != 0) & (runs != runs.min())]
    largest = 3 if is_whole.sum() > OFTEN_WHOLE * is_whole.size else LARGEST_DENOMINATOR
    fits_run = (fits[..., :largest] | ~is_fraction[..., None]).all(axis=1)
    return fits_run.any(axis=1).mean() < MOSTLY


def _has_two_long_tails(frames: np.ndarray) -> bool:
    """Whether single pixels fall far below their neighbours, as well as rising far above them.

    Photons and cosmic rays only add, and a camera's bad pixels stay where they are.
    """
    if min(frames.shape[2:]) < 3:
        return False
    patches = sliding_window_view(frames[:2], (3, 3), axis=(2, 3))
    centre = patches[..., 1, 1]
    neighbours = np.array([patches[..., *place] for place in np.ndindex(3, 3) if place != (1, 1)])
    lowest = neighbours.min(axis=0)
    highest = neighbours.max(axis=0)
    margin = np.where(highest > lowest, ISOLATED * (highest - lowest), np.inf)
    for is_outlier in (centre < lowest - margin, centre > highest + margin):
        is_brief = is_outlier[0] & ~is_outlier[1:].any(axis=0)
        if is_brief.mean() <= MOST_OUTLIERS:
            return False
    return True
