"""Deciding what a wave is.

Interference is as strong in the dark as in the light, and brings no shot noise: it is taken off.
Structured illumination is fine, follows the light and steps through a cycle: it is kept. Any
other wave is the sample's, and is left alone.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.noise.model import NoiseModel
from photoncraft.noise.waves import Stripes, Wave
from photoncraft.sensor.interference import Grating, Interference, Ripple
from photoncraft.sensor.shot_noise import Origin, finest_band, origin_of

MOST_UNEVEN = 0.25  # the variation of interference over the field
LARGEST_UNEXPLAINED = 6  # the variance of a wave of unknown origin, over that of the noise
JUDGED_PLANES = 8

COARSEST_STRIPES = 0.1  # cycles for each pixel. The network keeps anything coarser by itself
TYPICAL_DEPTH = 0.5  # of stripes on a field too even to show what is not modulated
PHASES = (3, 4, 5)  # in the cycle of one orientation
SMALLEST_STEP = 1  # radians: a little under a fifth of a turn
LONGEST_CYCLE = 25  # frames: five phases at five orientations


class _Response(NamedTuple):
    """How a fitted wave's strength, relative to its mean, varies over the field."""

    dark: float
    bright: float
    dark_level: float
    bright_level: float
    unevenness: float

    @property
    def is_even(self) -> bool:
        """Whether one amplitude fits everywhere."""
        return max(self.unevenness, abs(self.bright - self.dark) / 2) < MOST_UNEVEN


def windowed(planes: np.ndarray) -> np.ndarray:
    """Each plane about its mean, under a Hann window."""
    window = np.outer(*(np.hanning(length + 2)[1:-1] for length in planes.shape[1:]))
    return (planes - planes.mean((1, 2), keepdims=True)) * window.astype("f4")


def is_interference(candidate: Interference, planes: np.ndarray, noise: NoiseModel) -> bool:
    """Whether a wave in (plane, Y, X) is even over the field and brings no shot noise."""
    judged = planes[:JUDGED_PLANES]
    fits = np.array([candidate.fit(plane) for plane in judged])
    if not _response(judged, fits).is_even:
        return False
    # Fitted on the left and judged on the right, so that the two share no noise.
    middle = planes.shape[2] // 2
    left = np.where(np.arange(planes.shape[2]) < middle, judged, np.nan)
    variance = finest_band((judged - fits)[..., middle:]) ** 2
    variance = np.minimum(variance, 25 * variance.mean())
    fits = np.array([candidate.fit(plane) for plane in left])[..., middle:]
    # The finest band takes its variance from 3 x 3 pixels, with these weights.
    for axis in (1, 2):
        fits = ndimage.correlate1d(fits, np.array([1, 4, 1]) / 6, axis)
    fits = fits[:, 1:-1, 1:-1]
    power = float(np.mean(fits**2, dtype="f8")) + 1e-100
    level = ndimage.uniform_filter(judged.mean(0), 15)[1:-1, middle + 1 : -1]
    origin = origin_of(fits, variance, power, _noise_under_waves(level, variance) or noise)
    if origin is not Origin.UNKNOWN:
        return origin is Origin.ELECTRONICS
    if power > LARGEST_UNEXPLAINED * variance.mean():
        return False
    if isinstance(candidate, Ripple):
        return bool(candidate.share.mean() > 0.3)  # a narrow one may be a travelling wave
    return _has_random_phase(candidate.wave, planes)


def may_be_illumination(wave: Wave, planes: np.ndarray) -> bool:
    """Fine stripes that come and go, or step through a cycle. A shaken grating does neither."""
    if np.hypot(*wave) < COARSEST_STRIPES:
        return False
    amplitudes = _amplitudes(wave, planes)
    steps = _phase_steps(amplitudes)
    if not steps.size or np.median(abs(steps)) < SMALLEST_STEP:
        return False
    comes_and_goes = np.mean(abs(amplitudes) < abs(amplitudes).max() / 5) > 0.25
    return bool(comes_and_goes) or _closes_a_cycle(amplitudes)


def stripes_of(waves: list[Wave], planes: np.ndarray) -> Stripes | None:
    """The structured illumination that these waves make up, if they do."""
    if len(waves) < 2 and not any(_closes_a_cycle(_amplitudes(wave, planes)) for wave in waves):
        return None  # a single wave that only comes and goes is a standing one
    fits = np.array([sum(Grating(wave).fit(plane) for wave in waves) for plane in planes])
    dark, bright, dark_level, bright_level, _ = _response(planes, fits)
    # The level at which the stripes would vanish, from the dark and the bright parts.
    base = planes.mean() - np.sqrt(2 * np.mean(fits**2)) / TYPICAL_DEPTH
    if bright > 1.2 * dark:
        base = dark_level - max(dark, 0) * (bright_level - dark_level) / (bright - dark)
    stripes = Stripes(tuple(waves), float(base), cycle=1, excess=1)
    excess = np.mean([1 / stripes.illumination(plane) for plane in planes[:JUDGED_PLANES]])
    return replace(stripes, excess=float(excess))


def stripe_cycle(stripes: Stripes, planes: Iterable[np.ndarray]) -> int:
    """The fewest of these consecutive planes after which the illumination repeats, else 1."""
    amplitudes = np.array([stripes.amplitudes(plane) for plane in planes])
    for cycle in range(2, min(LONGEST_CYCLE, len(amplitudes) // 2) + 1):
        change = np.mean(abs(amplitudes[cycle:] - amplitudes[:-cycle]) ** 2)
        if change < 0.1 * np.mean(abs(amplitudes) ** 2):
            return cycle
    return 1


def _response(planes: np.ndarray, fits: np.ndarray) -> _Response:
    # About the mean plane, so that still structure does not count.
    changes = fits - fits.mean(0)
    products = np.mean((planes - planes.mean(0)) * changes, 0, "f8")
    squares = np.mean(changes**2, 0, "f8") + 1e-100
    level = ndimage.uniform_filter((planes - fits).mean(0), 9)
    dark = level <= np.quantile(level, 0.3)
    bright = level >= np.quantile(level, 0.8)
    cells = 3 * np.arange(len(level))[:, None] // len(level) * 3
    cells = (cells + 3 * np.arange(level.shape[1]) // level.shape[1]).ravel()
    by_cell = np.bincount(cells, products.ravel()) / np.bincount(cells, squares.ravel())
    return _Response(
        dark=products[dark].sum() / squares[dark].sum(),
        bright=products[bright].sum() / squares[bright].sum(),
        dark_level=level[dark].mean(),
        bright_level=level[bright].mean(),
        unevenness=by_cell.std(),
    )


def _noise_under_waves(level: np.ndarray, variance: np.ndarray) -> NoiseModel | None:
    """A rough gain, if the light varies enough to show one. Strong waves mislead calibration."""
    light = level - level.mean()
    products = light * (variance.mean(0) - variance.mean())
    if products.mean() <= 10 * products.std() / np.sqrt(products.size):
        return None
    return NoiseModel(gain=float(products.mean() / np.mean(light**2)))


def _amplitudes(wave: Wave, planes: np.ndarray) -> np.ndarray:
    return wave.project(windowed(planes)).astype("c16")


def _has_random_phase(wave: Wave, planes: np.ndarray) -> bool:
    """A travelling wave takes equal steps, and a standing one swells and fades."""
    amplitudes = _amplitudes(wave, planes)
    steps = amplitudes[1:] * amplitudes[:-1].conj()
    is_steady = abs(amplitudes).std() < 0.3 * abs(amplitudes).mean()
    return bool(is_steady and abs(steps.sum()) < 0.8 * abs(steps).sum())


def _phase_steps(amplitudes: np.ndarray) -> np.ndarray:
    """Between consecutive planes that both have the wave."""
    is_on = abs(amplitudes) > abs(amplitudes).max() / 2
    return np.angle(amplitudes[1:] * amplitudes[:-1].conj())[is_on[1:] & is_on[:-1]]


def _closes_a_cycle(amplitudes: np.ndarray) -> bool:
    steps = _phase_steps(amplitudes)
    if np.median(abs(np.sin(steps))) < 0.5:
        return False  # a standing wave only changes its sign
    return any(np.cos(phases * steps).mean() > 0.95 for phases in PHASES)
