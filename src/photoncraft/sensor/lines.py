"""The offsets of whole columns and rows, which come from their shared amplifiers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.noise.model import NoiseModel
from photoncraft.sensor.hot_pixels import MOST_SPREAD
from photoncraft.sensor.shot_noise import Origin, is_periodic, origin_of

OCTAVES = 5  # up to periods of about 64 pixels. Anything wider may be shading
FINE_OCTAVES = 2  # these decide whether there are offsets. Resampled data lack the very finest
SPLIT_SENSOR = 384  # rows. From here the halves are measured apart, as many sCMOS read them apart
OUTLIER = 4  # standard deviations. A line that stands out further is the sample's
STEEPEST_RISE = 3  # of the power at coarse scales over that of white offsets
LARGEST_UNEXPLAINED = 4  # the variance of offsets of unknown origin, over that of the noise


class _Octave(NamedTuple):
    """One band of the profile across the columns."""

    profile: np.ndarray
    power: float  # the part of its mean square that is the same all along the columns
    is_significant: bool
    origin: Origin


def column_offsets(mean: np.ndarray, variance: np.ndarray, noise: NoiseModel) -> np.ndarray:
    """The offsets as (Y, X), from both halves' moments (2, Y, X). Zero where none are found."""
    offsets = np.zeros(mean.shape[1:], "f4")
    height = len(offsets)
    parts = [slice(None)]
    if height >= SPLIT_SENSOR:
        parts = [slice(height // 2), slice(height // 2, None)]
    for rows in parts:
        offsets[rows] = _profile(mean[:, rows], variance[:, rows], noise)
    return offsets


def _profile(mean: np.ndarray, variance: np.ndarray, noise: NoiseModel) -> np.ndarray:
    """A Wiener filter, octave by octave."""
    width = mean.shape[2]
    impulse = np.eye(1, 2**OCTAVES * 4 + 1, 2**OCTAVES * 2)
    white_powers = [float(np.square(band).sum()) for band in _octaves(impulse)]
    mean = _in_strips(mean)
    variance = _in_strips(variance)
    bands = zip(_octaves(mean), _octaves(variance), strict=True)
    octaves = [
        _measure_octave(band, variance_band, 2**number, noise)
        for number, (band, variance_band) in enumerate(bands)
    ]
    # A ruling or a bar code in the sample is told by its shot noise, else by its look.
    is_regular = is_periodic(np.sum([octave.profile for octave in octaves[:3]], 0))
    largest = 0 if is_regular else LARGEST_UNEXPLAINED * np.median(variance)
    octaves = [
        octave if _may_be_offsets(octave, largest * white) else octave._replace(power=0)
        for octave, white in zip(octaves, white_powers, strict=True)
    ]
    offsets = np.zeros(width, "f4")
    fine = zip(octaves[:FINE_OCTAVES], white_powers, strict=False)
    white_levels = [octave.power / white for octave, white in fine if octave.is_significant]
    if not any(white_levels):
        return offsets
    for octave, white in zip(octaves, white_powers, strict=True):
        total = _robust_power(octave.profile)
        power = min(octave.power, STEEPEST_RISE * max(white_levels) * white, total)
        if power > 0:
            is_ordinary = 1 / (1 + (octave.profile**2 / (OUTLIER**2 * total)) ** 4)
            offsets += octave.profile * is_ordinary * power / total
    return offsets + _faulty_columns(mean.mean(0) - offsets, np.sqrt(max(white_levels)))


def _may_be_offsets(octave: _Octave, largest_unexplained: float) -> bool:
    if octave.origin in (Origin.MIXED, Origin.UNKNOWN):
        return octave.power <= largest_unexplained
    return octave.origin is Origin.ELECTRONICS


def _faulty_columns(strips: np.ndarray, ordinary: float) -> np.ndarray:
    """Single columns that stand far out. Unlike a fibre, they leave the next columns alone."""
    surround = ndimage.correlate1d(strips, [0.5, 0, 0, 0, 0.5], mode="mirror")
    sides = ndimage.correlate1d(strips, [0.5, 0, 0.5], mode="mirror")
    height = np.median(strips - surround, 0)
    spread = np.median(sides - surround, 0)
    stands_out = abs(height) > OUTLIER * max(ordinary, np.sqrt(_robust_power(height)))
    is_highest = abs(height) == ndimage.maximum_filter1d(abs(height), 5)
    is_sharp = abs(spread) < MOST_SPREAD * abs(height) + ordinary / 2
    return (height - spread) * (stands_out & is_highest & is_sharp)


def _in_strips(planes: np.ndarray) -> np.ndarray:
    """Rows averaged in groups, which keeps the offsets and makes the rest quick."""
    height = planes.shape[1]
    rows = max(height // 64, 2)
    strips = planes[:, : height // rows * rows].reshape(2, -1, rows, planes.shape[2])
    return strips.mean(2, dtype="f8")


def _octaves(planes: np.ndarray) -> Iterator[np.ndarray]:
    """The undecimated wavelet bands along the rows, finest first."""
    for number in range(OCTAVES):
        kernel = np.zeros(2 * 2**number + 1)
        kernel[:: 2**number] = 0.25, 0.5, 0.25
        smooth = ndimage.correlate1d(planes, kernel, mode="mirror")
        yield planes - smooth
        planes = smooth


def _measure_octave(
    band: np.ndarray, variance_band: np.ndarray, scale: int, noise: NoiseModel
) -> _Octave:
    """Compare the top of the earlier planes with the bottom of the later: only offsets match."""
    roughness = ndimage.uniform_filter(np.square(band).mean(0), (1, 8 * scale + 1))
    calm = max(np.median(roughness), 1e-6 * roughness.mean(), 1e-60)
    weights = (calm / np.maximum(roughness, calm)) ** 2

    def along(values: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        return np.average(values[rows], axis=0, weights=weights[rows])

    middle = len(weights) // 2
    top = along(band[0], slice(middle))
    bottom = along(band[1], slice(middle, None))
    together = _robust_power((top + bottom) / 2)
    apart = _robust_power((top - bottom) / 2)
    profile = along(band.mean(0))
    power = together - apart
    if power <= 1e-6 * calm:
        return _Octave(profile, 0, False, Origin.UNKNOWN)
    origin = origin_of(along(band[0]), along(variance_band[1]), float(np.mean(profile**2)), noise)
    # The log of a ratio of two variances has a standard error of 2 / sqrt(degrees of freedom).
    error = 2 / np.sqrt(0.6 * len(profile) / scale)
    return _Octave(profile, power, together > apart * np.exp(5 * error), origin)


def _robust_power(values: np.ndarray) -> float:
    squares = np.square(values)
    return float(np.minimum(squares, 20 * np.median(squares)).mean())  # clipped at 3 sigma
