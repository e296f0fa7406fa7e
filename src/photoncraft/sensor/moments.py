"""Each pixel's mean and variance over time, in two halves that share no noise."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from photoncraft.noise.missing import fill
from photoncraft.noise.model import NoiseModel

MOST_DIFFERENCES = 32  # in each half. They cost four times what the mean does
COSMIC_RAY = 10  # standard deviations over a pixel's other values


class Moments(NamedTuple):
    """Each array is (2, Y, X): the earlier planes, and the later. Gaps are filled."""

    mean: np.ndarray
    variance: np.ndarray  # from the differences between consecutive planes
    covariance: np.ndarray  # likewise, with the mean of the four pixels beside it
    is_measured: np.ndarray  # (Y, X): most planes have a value there
    planes: int
    differences: int


def side_mean(plane: np.ndarray) -> np.ndarray:
    """The mean of the four pixels beside each, mirrored at the edges."""
    padded = np.pad(plane, 1, "reflect")
    total = padded[:-2, 1:-1] + padded[2:, 1:-1]
    total += padded[1:-1, :-2]
    total += padded[1:-1, 2:]
    total /= 4
    return total


def measure_moments(planes: Iterable[np.ndarray], count: int, noise: NoiseModel) -> Moments | None:
    """Sum about `count` planes, one at a time. None if too few of them hold anything."""
    planes = iter(planes)
    halves = [_Sums(itertools.islice(planes, count // 2)), _Sums(planes)]
    if min(half.planes for half in halves) < 2:
        return None
    is_measured = halves[0].is_measured & halves[1].is_measured
    if is_measured.mean() < 0.1:
        return None
    maps = np.array([half.maps(noise) for half in halves], "f4").swapaxes(0, 1)
    if not is_measured.all():
        maps = np.array([[fill(plane, ~is_measured) for plane in pair] for pair in maps])
    mean, variance, covariance = maps
    return Moments(
        mean,
        variance,
        covariance,
        is_measured,
        planes=sum(half.planes for half in halves),
        differences=sum(half.differences for half in halves),
    )


class _Sums:
    """Sums over planes, relative to the first one's level so that float32 is exact enough."""

    def __init__(self, planes: Iterable[np.ndarray]) -> None:
        self.planes = 0
        self.differences = 0
        previous = None
        for plane in planes:
            if previous is None:
                self._start(plane)
            elif self.differences < MOST_DIFFERENCES:
                self._add_difference(plane - previous)
            self._add(plane - self._level)
            previous = plane

    @property
    def is_measured(self) -> np.ndarray:
        return (self._gaps < self.planes / 2) & (self._difference_gaps < self.differences)

    def maps(self, noise: NoiseModel) -> list[np.ndarray]:
        """The mean, without any cosmic ray, the variance and the covariance."""
        count = np.maximum(self.planes - self._gaps, 2)
        others = (self._total - self._peak) / (count - 1)
        variance = noise.variance(others + self._level) + noise.gain**2
        is_hit = self._peak - others > COSMIC_RAY * np.sqrt(variance)
        mean = self._level + np.where(is_hit, others, self._total / count)
        differences = 2 * np.maximum(self.differences - self._difference_gaps, 1)
        return [mean, self._squares / differences, self._products / differences]

    def _start(self, plane: np.ndarray) -> None:
        self._level = np.nanmean(plane)
        self._peak = np.full_like(plane, np.nanmin(plane) - self._level)
        sums = np.zeros((5, *plane.shape), "f4")
        self._total, self._gaps, self._squares, self._products, self._difference_gaps = sums

    def _add(self, values: np.ndarray) -> None:
        np.fmax(self._peak, values, out=self._peak)
        self._total += _without_gaps(values, self._gaps)
        self.planes += 1

    def _add_difference(self, difference: np.ndarray) -> None:
        difference = _without_gaps(difference, self._difference_gaps)
        self._squares += difference**2
        self._products += difference * side_mean(difference)
        self.differences += 1


def _without_gaps(values: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Count the NaNs into `gaps`, and make them zero."""
    is_gap = np.isnan(values)
    if is_gap.any():
        gaps += is_gap
        values[is_gap] = 0
    return values
