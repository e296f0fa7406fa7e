"""Each pixel's own read noise. On an sCMOS a few pixels are ten times as noisy as the rest."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from photoncraft.noise.model import NoiseModel
from photoncraft.sensor.moments import Moments, side_mean

# A flickering spot with a sigma of 0.6 pixels shares a quarter of its variance with its sides.
MOST_SHARED = 0.2
CHANCE = 1.5  # standard errors of a measured variance that are not believed
FEWEST_NOISY = 0.005  # of the pixels, at a level where chance gives a tenth of that
SHARPEST = 0.5  # how far a pixel may differ from its sides, over their height above the background


@dataclass(frozen=True, eq=False)
class ReadNoise:
    """Gives a noisy pixel the weight that it deserves, and its neighbours the rest."""

    excess: np.ndarray  # (Y, X): variance beyond the noise model's, in counts squared
    noise: NoiseModel
    background: float

    def evened(self, plane: np.ndarray) -> np.ndarray:
        """Move each pixel towards its sides, by the share of its variance that is in excess.

        In bright or sharp parts that share is small, so they stay as they are.
        """
        sides = side_mean(plane)
        light = np.maximum(sides - self.background, 0)
        dark_variance = np.float32(self.noise.variance(self.background) + self.noise.gain**2 / 4)
        ordinary = dark_variance + light * (self.noise.gain + SHARPEST**2 * light)
        change = (sides - plane) * (self.excess / (self.excess + ordinary))
        return plane + np.nan_to_num(change, copy=False)


def measure_read_noise(moments: Moments, scene: np.ndarray, noise: NoiseModel) -> ReadNoise | None:
    """None if all pixels are alike. `scene` is the mean frame without the pattern."""
    measured = moments.variance.mean(0)
    own = measured - np.maximum(moments.covariance.mean(0), 0) / MOST_SHARED
    expected = noise.variance(scene) + noise.gain**2 / 4
    expected *= max(np.median((measured / expected)[moments.is_measured]), 1)
    freedom = 2 / 3 * moments.differences  # consecutive differences overlap
    error = expected * np.sqrt(2 / freedom)
    by_chance = special.chdtri(freedom, FEWEST_NOISY / 10) / freedom
    if np.mean(own > by_chance * expected) < FEWEST_NOISY:
        return None
    # A sharp, still spot is no noisy pixel, and its sides cannot stand in for it.
    is_smooth = (scene - side_mean(scene)) ** 2 < expected / 4
    excess = np.maximum(own - expected - CHANCE * error, 0) * (is_smooth & moments.is_measured)
    return ReadNoise(excess.astype("f4"), noise, float(np.quantile(scene, 0.25)))
