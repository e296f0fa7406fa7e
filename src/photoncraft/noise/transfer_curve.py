"""Fitting a photon transfer curve: the straight line of a detector's variance against its mean.

Thresholds with no derivation beside them are empirical. The simulated detectors of the tests
and the real fields of FMD (Zhang et al. 2019) are what holds them in place.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

TINY = 1e-300  # keeps a variance that is divided by above zero

BINS = 24  # of equal population, and as many again of equal width
FEWEST_IN_BIN = 4  # blocks
FEWEST_CALM = 6  # blocks that a bin keeps when its rough ones are dropped
CALM_QUANTILE = 0.15  # the bins whose roughness is taken for that of noise alone
ROUGH = 4  # times that roughness: the scene shows, so only the calmest third of a bin counts
ERROR_FLOOR = 0.03  # relative: no detector is straighter, so no bin may outvote all the others
SCENE_LEAK = 0.02  # the share of a scene's coarse power that may reach the fitted band

ITERATIONS = 20  # of reweighting
OUTLIER = 3  # standard errors, at which a bin's weight has halved
LOWEST_FIT = 0.3  # of a bin's variance: bounds its weight where the line passes near zero
DARKEST_SHARE = 0.6  # of its measured variance, that the curve must leave to the darkest bins
FLATTEST = 0.05  # the least rise in variance over the data's range, so that zero stays finite
FARTHEST_ZERO = 3000  # standard deviations under the data: more would cost float32 its precision
NOISELESS = 1e-10  # a variance, over the data's squared range, that is only rounding


class TransferCurve(NamedTuple):
    """variance = gain * (level - zero)."""

    gain: float
    zero: float

    def variance(self, level: np.ndarray) -> np.ndarray:
        """The line's value, which is negative under `zero`."""
        return self.gain * (level - self.zero)


class Points(NamedTuple):
    """The measurements that a curve is fitted to, one for each brightness bin."""

    level: np.ndarray
    variance: np.ndarray
    error: np.ndarray  # the variance's relative standard error


class Blocks(NamedTuple):
    """One value for each block.

    Only `level` and `variance` are averaged. The others choose among blocks, and share no noise
    with those two, so that the choice does not bias the averages.
    """

    level: np.ndarray
    variance: np.ndarray
    brightness: np.ndarray  # stands in for the level: binning by a noisy one flattens the line
    coarse_power: np.ndarray
    is_sparse: np.ndarray  # it holds scattered photons, not a scene

    def where(self, chosen: np.ndarray) -> "Blocks":
        """Those that a mask or indices pick."""
        return Blocks(*(values[chosen] for values in self))

    @property
    def roughness(self) -> float:
        """Coarse power over fine power. A scene raises it."""
        return float(self.coarse_power.sum() / (self.variance.sum() or np.inf))

    @property
    def may_show_scene(self) -> bool:
        """Whether most of them hold more than scattered photons."""
        return bool(self.is_sparse.mean() < 0.5)


def binned(blocks: Blocks, coefficients: int) -> Points:
    """Average blocks of like brightness, whose variances each rest on so many `coefficients`.

    Where the scene shows in a bin, only its calmer blocks count, and for less.
    """
    bins = _brightness_bins(blocks)
    calm = np.quantile([part.roughness for part in bins if part.roughness] or [1], CALM_QUANTILE)
    bins = [_calmer_part(part, calm) for part in bins]
    # A few photons, each multiplied at random, scatter far more than Gaussian noise does.
    scatter = np.median([part.variance.var() / (part.variance.mean() ** 2 or 1) for part in bins])
    scatter = max(2 / coefficients, scatter)
    errors = []
    for part in bins:
        excess = max(part.roughness / calm - 1, 0) if part.may_show_scene else 0
        chance = scatter / len(part.level)
        errors.append(np.sqrt(ERROR_FLOOR**2 + chance + (SCENE_LEAK * excess) ** 2))
    return Points(
        level=np.array([part.level.mean() for part in bins]),
        variance=np.array([part.variance.mean() for part in bins]),
        error=np.array(errors),
    )


def _brightness_bins(blocks: Blocks) -> list[Blocks]:
    """Bins of equal population, split further so that the rare bright blocks get their own."""
    order = np.argsort(blocks.brightness)
    brightness = blocks.brightness[order]
    count = len(order)
    by_population = np.arange(BINS) * count // BINS
    steps = np.linspace(brightness[0], brightness[-1], BINS + 1)[:-1]
    by_width = np.searchsorted(brightness, steps)
    edges = [0]
    for edge in np.union1d(by_population, by_width):
        if min(edge - edges[-1], count - edge) >= FEWEST_IN_BIN:
            edges.append(edge)
    return [blocks.where(order[start:stop]) for start, stop in pairwise([*edges, count])]


def _calmer_part(blocks: Blocks, calm_roughness: float) -> Blocks:
    if blocks.roughness <= ROUGH * calm_roughness or not blocks.may_show_scene:
        return blocks
    kept = max(FEWEST_CALM, len(blocks.level) // 3)
    return blocks.where(np.argsort(blocks.coarse_power)[:kept])


def fit_curve(points: Points, span: float) -> TransferCurve:
    """The curve through the points, with a gain above zero. `span` is the data's whole range."""
    has_noise = points.variance > 1e-9 * points.variance.max()
    if not has_noise.any():
        return _flat_curve(points.level.mean(), 0, span)
    noisy = Points(*(values[has_noise] for values in points))
    centre = noisy.level.mean()
    slope, height, trust = _robust_regression(noisy)
    mean_variance = np.average(noisy.variance, weights=(trust / noisy.error) ** 2)
    flat = _flat_curve(centre, mean_variance, span)
    if slope <= flat.gain or height < NOISELESS * span**2:
        return flat
    # The network gives nothing below zero photons, so zero must lie under the darkest regions.
    highest_zero = (points.level - DARKEST_SHARE * points.variance / slope)[:2].min()
    return TransferCurve(float(slope), float(min(centre - height / slope, highest_zero)))


def _robust_regression(points: Points) -> tuple[float, float, np.ndarray]:
    """A gamma regression by iteratively reweighted least squares, with Cauchy weights.

    Gives the slope, the height at the mean level, and how far each point was trusted.
    """
    level, variance, error = points
    slope = 0.0
    height = variance.mean()
    trust = np.ones_like(variance)
    width = np.ptp(level)
    if not width:
        return slope, height, trust
    centred = level - level.mean()
    design = np.stack([centred / width, np.ones_like(level)], axis=1)
    fitted = np.full_like(variance, height)
    for _ in range(ITERATIONS):
        weight = trust / (error * fitted)
        rise, height = np.linalg.lstsq(design * weight[:, None], variance * weight)[0]
        slope = rise / width
        fitted = np.maximum(slope * centred + height, LOWEST_FIT * variance)
        trust = 1 / np.sqrt(1 + ((variance / fitted - 1) / (OUTLIER * error)) ** 2)
    return slope, height, trust


def _flat_curve(level: float, variance: float, span: float) -> TransferCurve:
    """Noise that does not depend on the signal is the far end of a very shallow line."""
    distance = min(span / FLATTEST, max(FARTHEST_ZERO * variance**0.5, 2 * span))
    gain = max(variance, NOISELESS * span**2) / distance
    return TransferCurve(float(gain), float(level - distance))
