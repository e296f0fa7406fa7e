"""Fitting variance against level."""

from typing import NamedTuple

import numpy as np

BINS = 24
FLATTEST = (
    0.05  # the least rise in variance over the data's range, so that the zero level stays finite
)


class Points(NamedTuple):
    """Brightness bins."""

    level: np.ndarray
    variance: np.ndarray
    error: np.ndarray  # relative


class Line(NamedTuple):
    gain: float
    zero: float

    def __call__(self, level: np.ndarray) -> np.ndarray:
        return self.gain * (level - self.zero)


class Blocks(NamedTuple):
    """For each block. Only `variance` and `level` are averaged; the others choose, and share no noise with them."""

    level: np.ndarray
    variance: np.ndarray
    brightness: (
        np.ndarray
    )  # a stand-in for the level. Binning by a noisy level would flatten the line
    unrest: np.ndarray  # power at coarser scales
    is_sparse: np.ndarray  # it holds scattered photons, not a scene

    def where(self, chosen: np.ndarray) -> "Blocks":
        return Blocks(*(values[chosen] for values in self))


def binned(blocks: Blocks, freedom: float) -> Points:
    """Average blocks of like brightness. Where the scene shows in a bin, only its calmer blocks count, and for less."""
    order, count = np.argsort(blocks.brightness), len(blocks.level)
    steps = np.linspace(blocks.brightness.min(), blocks.brightness.max(), BINS + 1)[:-1]
    edges = [0]
    for edge in np.unique(
        np.r_[np.arange(BINS) * count // BINS, np.searchsorted(blocks.brightness[order], steps)]
    ):
        if edge - edges[-1] >= 4 and count - edge >= 4:
            edges.append(edge)
    bins = [blocks.where(part) for part in np.split(order, edges[1:])]
    calmest = np.quantile([ratio for ratio in map(_roughness, bins) if ratio] or [1], 0.15)
    for index, part in enumerate(bins):
        if _roughness(part) > 4 * calmest and part.is_sparse.mean() < 0.5:
            bins[index] = part.where(np.argsort(part.unrest)[: max(6, len(part.level) // 3)])
    levels, variances, sizes = np.array(
        [(p.level.mean(), p.variance.mean(), len(p.level)) for p in bins]
    ).T
    scene = 0.02 * np.array([part.is_sparse.mean() < 0.5 for part in bins])
    scene *= np.maximum(np.array([_roughness(part) for part in bins]) / calmest - 1, 0)
    # A few photons, each multiplied at random, scatter far more than Gaussian noise does.
    scatter = np.median([part.variance.var() / (part.variance.mean() ** 2 or 1) for part in bins])
    return Points(
        levels, variances, np.sqrt(0.03**2 + max(2 / freedom, scatter) / sizes + scene**2)
    )


def _roughness(blocks: Blocks) -> float:
    return float(blocks.unrest.sum() / (blocks.variance.sum() or np.inf))


def fit_line(points: Points, span: float) -> Line:
    """A gamma regression that discounts bins far from the line. `span` is the data's whole range."""
    noisy = points.variance > 1e-9 * points.variance.max()
    if not noisy.any():
        return _flat_line(points.level.mean(), 0, span)
    level, variance, error = (values[noisy] for values in points)
    centre, width = level.mean(), np.ptp(level)
    slope, height, fit, trust = (
        0.0,
        variance.mean(),
        np.full_like(variance, variance.mean()),
        np.ones_like(variance),
    )
    for _ in range(20 if width else 0):
        weight = trust / (error * fit)
        design = np.stack([(level - centre) / width, np.ones_like(level)], 1) * weight[:, None]
        slope, height = np.linalg.lstsq(design, variance * weight)[0] / (width, 1)
        fit = np.maximum(slope * (level - centre) + height, 0.3 * variance)
        trust = 1 / np.sqrt(1 + ((variance / fit - 1) / (3 * error)) ** 2)
    flat = _flat_line(centre, np.average(variance, weights=(trust / error) ** 2), span)
    if slope <= flat.gain or height < 1e-10 * span**2:
        return flat
    # The model gives nothing below zero photons, so zero must lie under the darkest regions.
    zero = min(centre - height / slope, (points.level - 0.6 * points.variance / slope)[:2].min())
    return Line(float(slope), float(zero))


def _flat_line(level: float, variance: float, span: float) -> Line:
    """Noise that does not depend on the signal is the far end of a very shallow line."""
    reach = min(
        span / FLATTEST, max(3000 * variance**0.5, 2 * span)
    )  # further would cost float32 its precision
    return Line(float(max(variance, 1e-10 * span**2) / reach), float(level - reach))
