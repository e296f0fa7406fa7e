"""Tests of what was removed that use no noise model, and so still hold when that has failed.

Even a perfect denoiser leaves a residual that is somewhat correlated with its result, and a
detector may correlate neighbouring pixels. So each test looks for what only a lost scene gives.
The thresholds lie between the good and the spoiled runs of benchmarks/checks.py.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import fft, ndimage

from photoncraft.motion.matching import Matches, Search, nearest

# Frequencies are in cycles per pixel, and sigmas in pixels.
SCENE_BANDS = ((0.04, 0.1), (0.1, 0.18), (0.18, 0.28))
FINEST_BAND = 0.38  # and above: a lens leaves this to the noise
DETAIL_SIGMAS = (1, 4)  # the band-pass that small objects come through
RESULT_SIGMA = 2  # the result's detail is what is finer than this
MOST_EXCESS_POWER = 1.25
MOST_LIKENESS = 0.15  # the correlation with the result, times the skewness
SMALLEST_SIDE = 32  # pixels. Smaller frames say too little

LAGS = (4, 8, 12)  # frames. Nearer ones are anticorrelated by pooling, which hides a loss
TILE = 48  # pixels that are taken to move together
REACH = 10  # pixels that a tile may move
MOST_REPETITION = 0.04
LEAST_STANDARD_ERRORS = 4
LEAST_EXPLAINED = 0.5  # of the change between frames, for a sample to be said to move


class Clip(NamedTuple):
    """Consecutive frames (time, Y, X) of one colour plane, with no missing pixel."""

    removed: np.ndarray
    result: np.ndarray


class Likeness(NamedTuple):
    """How much what was removed looks like small bright objects."""

    excess_power: float  # at their scale, over that at the finest: at most 1 for white noise
    correlation: float  # with the result's detail
    skewness: float

    @property
    def is_scene(self) -> bool:
        """Correlated noise has excess power too, but is nearly symmetric and unlike the result."""
        likeness = max(self.correlation, 0) * self.skewness
        return self.excess_power > MOST_EXCESS_POWER and likeness > MOST_LIKENESS


class Repetition(NamedTuple):
    """How much of what was removed is there again some frames later, where the sample went."""

    correlation: float
    standard_error: float
    movement: float  # pixels: the typical move, or 0 if moves do not explain the changes

    @property
    def is_scene(self) -> bool:
        """Noise does not travel with the sample."""
        return self.correlation > max(MOST_REPETITION, LEAST_STANDARD_ERRORS * self.standard_error)


def clip_of(raw: np.ndarray, denoised: np.ndarray) -> Clip:
    """Nothing counts as removed from a missing pixel."""
    is_known = np.isfinite(denoised)
    level = denoised[is_known].mean() if is_known.any() else 0
    result = np.where(is_known, denoised, level)
    return Clip(np.where(is_known, raw, level) - result, result)


def likeness(clip: Clip) -> Likeness:
    """Correlate what was removed with its neighbours in space, and with the result."""
    if min(clip.removed.shape[1:]) < SMALLEST_SIDE or not clip.removed.any():
        return Likeness(0, 0, 0)
    detail = _band_pass(clip.removed, *DETAIL_SIGMAS)
    result_detail = _band_pass(clip.result, 0, RESULT_SIGMA)
    scale = np.linalg.norm(detail) * np.linalg.norm(result_detail)
    correlation = float(np.vdot(detail, result_detail) / scale) if scale else 0
    skewness = float((detail * detail**2).mean() / detail.std() ** 3)
    return Likeness(_excess_power(clip.removed), correlation, skewness)


def repetition(clip: Clip) -> Repetition:
    """Correlate what was removed with its neighbours in time, along the result's motion."""
    frames, *shape = clip.removed.shape
    if min(shape) < SMALLEST_SIDE or frames <= LAGS[0] or not clip.removed.any():
        return Repetition(0, 0, 0)
    reach = min(REACH, min(shape) // 6)
    search = Search(patch=min(TILE, min(shape) - 2 * reach), box=2 * reach + 1)
    starts = [range(reach, side - reach - search.patch + 1, search.patch) for side in shape]
    corners = torch.cartesian_prod(*map(torch.tensor, starts))
    guides = torch.from_numpy(_band_pass(clip.result, 0, DETAIL_SIGMAS[1]))[:, None]
    detail = _band_pass(clip.removed, *DETAIL_SIGMAS)
    tiles = np.lib.stride_tricks.sliding_window_view(detail, (search.patch,) * 2, (1, 2))
    random = np.random.default_rng(0)
    products = []
    energy = 0.0
    matches = []
    for first, second in ((time, time + lag) for lag in LAGS for time in range(frames - lag)):
        match = nearest(guides[first], guides[second, None], corners, search, random)
        here = tiles[first][*corners.numpy().T]
        there = tiles[second][*(corners + match.shift).numpy().T]
        products.append((here * there).sum((1, 2), dtype="f8"))
        energy += float((here**2 + there**2).sum()) / 2
        matches.append(match)
    if not energy:
        return Repetition(0, 0, 0)
    samples = np.concatenate(products)
    standard_error = samples.std() * np.sqrt(len(samples)) / energy
    return Repetition(samples.sum() / energy, standard_error, _movement(matches))


def _movement(matches: list[Matches]) -> float:
    """Tiles count by how much their move explains, so that empty ones have no say."""
    change = torch.cat([match.distance_in_place for match in matches])
    explained = (change - torch.cat([match.distance for match in matches])).relu()
    if explained.sum() <= LEAST_EXPLAINED * change.sum():
        return 0
    lengths = torch.cat([match.shift for match in matches]).float().norm(dim=1)
    return float((explained * lengths).sum() / explained.sum())


def _excess_power(frames: np.ndarray) -> float:
    """A lens blurs alike in every direction, so the noise is the stronger of the two axes'."""
    power = (abs(fft.rfft2(frames)) ** 2).mean(0)
    vertical = abs(fft.fftfreq(frames.shape[1]))[:, None]
    horizontal = fft.rfftfreq(frames.shape[2])
    frequency = np.hypot(vertical, horizontal)
    scene = max(power[(frequency > low) & (frequency <= high)].mean() for low, high in SCENE_BANDS)
    near_vertical = (frequency > FINEST_BAND) & (vertical > 2 * horizontal)
    near_horizontal = (frequency > FINEST_BAND) & (horizontal > 2 * vertical)
    return float(scene / max(power[near_vertical].mean(), power[near_horizontal].mean()))


def _band_pass(frames: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    sharp, smooth = (ndimage.gaussian_filter(frames, (0, sigma, sigma)) for sigma in (fine, coarse))
    return sharp - smooth
