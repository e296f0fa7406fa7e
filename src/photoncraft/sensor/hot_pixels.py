"""Hot and cold pixels, which unlike even the sharpest spot leave the pixels beside them alone."""

from typing import NamedTuple

import numpy as np

from photoncraft.sensor.moments import side_mean

# Heights are in standard deviations of the mean frame, or of the scene round the pixel.
FAINTEST = 4
FAINTEST_HOT = 5
FAINTEST_SIDES = 1  # two standard errors of the mean of four
# The height of the four sides over the peak's. A spot with a sigma of 0.6 pixels has 0.25.
MOST_SPREAD = 0.1
# With no other sign of a pattern, there must be pixels this high with no spread to speak of.
UNMISTAKABLE_HEIGHT = 12
UNMISTAKABLE_SPREAD = 0.04

_ROWS, _COLUMNS = np.mgrid[-2:3, -2:3].reshape(2, -1)
_DISTANCES = _ROWS**2 + _COLUMNS**2
_IS_SIDE = _DISTANCES == 1
_IS_SURROUND = (_DISTANCES == 4) | (_DISTANCES == 5)


class Spikes(NamedTuple):
    """Single pixels that stand out of the mean frame, and of both its halves."""

    rows: np.ndarray
    columns: np.ndarray
    height: np.ndarray  # over the pixels beside it, in counts
    score: np.ndarray  # the same in standard deviations, without its sign
    spread: np.ndarray

    @property
    def is_hot(self) -> np.ndarray:
        """Which of them are sharper than light can be."""
        is_cold = self.height < 0  # a faint one cannot be a spot of light
        return (self.spread < MOST_SPREAD) & (is_cold | (self.score > FAINTEST_HOT))

    @property
    def is_spot(self) -> np.ndarray:
        """Which of them are small, bright things in the sample."""
        is_spread = (self.spread >= MOST_SPREAD) & (self.spread * self.score > FAINTEST_SIDES)
        return is_spread & (self.height > 0)

    @property
    def are_unmistakable(self) -> bool:
        """Whether most of the high ones have no spread, which no sample of small spots gives."""
        high = (self.score > UNMISTAKABLE_HEIGHT) & (self.spread < 3 * MOST_SPREAD)
        high &= self.height > 0
        return bool(high.any() and abs(np.median(self.spread[high])) < UNMISTAKABLE_SPREAD)


def find_spikes(halves: np.ndarray, error: np.ndarray) -> Spikes:
    """From two mean frames (2, Y, X), and the standard deviation of their mean."""
    mean = halves.mean(0)
    first, second = (half - side_mean(half) for half in halves)
    stands_out = abs(first + second) / 2 > 0.7 * FAINTEST * error
    rows, columns = np.nonzero(stands_out & (abs(first - second) < abs(first + second) / 2))
    padded = np.pad(mean, 2, "reflect")
    patches = padded[rows[:, None] + 2 + _ROWS, columns[:, None] + 2 + _COLUMNS]
    surround = patches[:, _IS_SURROUND]
    background = np.median(surround, 1)
    peak = mean[rows, columns] - background
    sides = patches[:, _IS_SIDE].mean(1) - background
    roughness = 1.48 * np.median(abs(surround - background[:, None]), 1)
    roughness = np.maximum(roughness, 1.48 * np.median(abs(first + second)[::2, ::2]) / 2.5)
    score = abs(peak) / np.maximum(error[rows, columns], roughness)
    is_extreme = abs(peak) >= abs(patches - background[:, None])[:, _IS_SIDE].max(1)
    spread = np.divide(sides, peak, out=np.ones_like(peak), where=peak != 0)
    spikes = Spikes(rows, columns, peak - sides, score, spread)
    return Spikes(*(values[is_extreme & (score > FAINTEST)] for values in spikes))
