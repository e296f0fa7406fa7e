"""Telling light from electronics: light brings its own shot noise, and an offset does not.

Where a structure is the sample's, a pixel's variance follows it with the detector's gain as the
slope. Where the camera added it, the variance does not follow it at all.
"""

from enum import Enum, auto

import numpy as np
from scipy import fft

from photoncraft.noise.model import NoiseModel

SURE = 3.5  # standard errors


class Origin(Enum):
    """What made a structure."""

    LIGHT = auto()
    ELECTRONICS = auto()
    MIXED = auto()  # some shot noise, but less than the gain gives: both, or the gain is wrong
    UNKNOWN = auto()  # too few pixels, or noise that does not depend on brightness


def origin_of(
    structure: np.ndarray, variance: np.ndarray, power: float, noise: NoiseModel
) -> Origin:
    """Regress the noise variance on a structure.

    Parameters
    ----------
    structure : numpy.ndarray
        Its values, about zero. Their noise must be independent of `variance`.
    variance : numpy.ndarray
        At the same places, through the same filter.
    power : float
        The structure's mean square, without its noise.
    noise : NoiseModel
        The detector's.
    """
    products = structure * (variance - variance.mean())
    slope = products.mean() / power
    independent = products.size / 2  # filtered neighbours share their noise
    margin = SURE * products.std() / np.sqrt(independent) / power
    if slope > margin:
        return Origin.LIGHT if slope > noise.gain / 2 else Origin.MIXED
    if noise.depends_on_brightness and slope + max(margin, noise.gain / 2) < noise.gain:
        return Origin.ELECTRONICS
    return Origin.UNKNOWN


def finest_band(planes: np.ndarray) -> np.ndarray:
    """The detail that a lens passes least. White noise keeps its variance. The rim is lost."""
    return np.diff(np.diff(planes, 2, axis=-1), 2, axis=-2) / 6


def is_periodic(structure: np.ndarray) -> bool:
    """Whether a few frequencies hold most of the power, as in a grating or a lattice."""
    power = np.sort(abs(fft.rfftn(structure)).ravel() ** 2)
    few = 3 + len(power) // 100
    return bool(power[-few:].sum() > 0.55 * power.sum())
