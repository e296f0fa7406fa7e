"""Holding a given noise model's offset against the data.

Nothing is denoised under the level that the model calls dark, so an offset that is far too high
would give the input back as if it were a result.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from photoncraft.errors import InputError
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.sampling import Plane

PLACES = (0.5, 0.25, 0.75, 0.0, 0.99)  # of the planes and of time, in the order that they are read
MOST_PIXELS = 65_536  # of a frame
FEWEST_PIXELS = 16
# A median is plainly too low if it is this far under the zero level by both measures.
PHOTONS_UNDER = 6
DEVIATIONS_UNDER = 3
MEDIAN_STEP = 0.954  # the median distance of two Gaussian values, in standard deviations
# A measured zero is an extrapolation, and may be off by this share of the way that it went.
EXTRAPOLATION_ERROR = 0.5


class _Level(NamedTuple):
    median: float
    deviation: float  # of one pixel's noise


def checked_offset(noise: NoiseModel, planes: list[Plane]) -> NoiseModel:
    """The noise model, unless the data lies far under its zero level wherever it is read.

    That takes one frame if all is well, and at most five. A model that was measured on brighter
    data, and misses only by what that leaves unknown, gets a lower zero.
    """
    levels = []
    for plane, time in _places(planes):
        level = _level_of(plane.movie.frame(time)[plane.colour])
        if level is None:
            continue
        tolerance = max(PHOTONS_UNDER * noise.photon, DEVIATIONS_UNDER * level.deviation)
        if level.median >= noise.zero - tolerance:
            return noise
        levels.append(level)
    if not levels:
        return noise
    median, deviation = min(levels)
    if noise.typical_level is not None:
        doubt = EXTRAPOLATION_ERROR * (noise.typical_level - noise.zero)
        if median >= noise.zero - doubt:
            return replace(noise, offset=median - deviation**2 / noise.gain, read_noise=0)
    raise InputError(
        f"The noise model's offset of {noise.offset:.6g} cannot be right for data that lies near "
        f"{median:.6g}, far under it: correct the offset, or let the noise be measured."
    )


def _places(planes: list[Plane]) -> list[tuple[Plane, int]]:
    chosen = [planes[int(place * len(planes))] for place in PLACES]
    times = [int(place * len(plane.movie)) for place, plane in zip(PLACES, chosen, strict=True)]
    return list(dict.fromkeys(zip(chosen, times, strict=True)))


def _level_of(frame: np.ndarray) -> _Level | None:
    """Without gaps, or the lowest value, which may be a fill. None for a blank frame."""
    values = frame[:: frame.size // MOST_PIXELS + 1].astype("f8")
    values = values[np.isfinite(values)]
    values = values[values > values.min(initial=np.inf)]
    if len(values) < FEWEST_PIXELS:
        return None
    return _Level(np.median(values), np.median(abs(np.diff(values))) / MEDIAN_STEP)
