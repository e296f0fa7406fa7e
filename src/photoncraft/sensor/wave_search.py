"""Finding waves that change from frame to frame, as peaks and ridges of the power spectrum."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, optimize

from photoncraft.compiled.threads import workers
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.waves import Stripes, Wave, carrier, demodulated
from photoncraft.sensor.interference import Grating, Interference, Ripple, taper
from photoncraft.sensor.wave_origin import (
    is_interference,
    may_be_illumination,
    stripes_of,
    windowed,
)

FEWEST_PLANES = 3
MOST_WAVES = 16
PROMINENCE = 5  # a peak's power over that of the scene and the noise beside it
RIDGE_PROMINENCE = 1.5  # likewise, over all the frequencies down the rows
MOST_COUNTED = 20  # of one frequency's prominence, so that a single peak makes no ridge
FAINTEST = 0.005  # a wave's variance over that of the noise. The network removes fainter ones
BESIDE = np.r_[-10:-3, 4:11]  # FFT bins, clear of a peak's own width
FEWEST_CYCLES = 3  # across the frame
LEAST_CHANGE = 0.25  # of a wave's power. Random phases give 1, and steps of 40 degrees this
STRIPES_APART = 0.04  # cycles for each pixel. Nearer peaks are side lobes, from the sample's shape


class Waves(NamedTuple):
    """What was found."""

    interference: tuple[Interference, ...] = ()
    stripes: Stripes | None = None


class _Power(NamedTuple):
    """Mean spectra, as `fft2` orders them."""

    total: np.ndarray
    changing: np.ndarray  # half that of the differences between consecutive planes
    background: np.ndarray  # its local geometric mean


def find_waves(planes: np.ndarray, whole: Callable[[], np.ndarray], noise: NoiseModel) -> Waves:
    """Search (plane, Y, X) without gaps. `whole` reads a few uncropped planes, if need be."""
    if len(planes) < FEWEST_PLANES:
        return Waves()
    fft_bin = 1 / min(planes.shape[1:])
    power = _power(planes)
    gratings: list[Interference] = []
    lit: list[Wave] = []
    peaks = _peaks(power, len(planes))
    changes = _changes(planes if peaks else planes[:1])
    for rough, height in peaks:
        has_gone = np.mean(abs(rough.project(changes)) ** 2) / 2 < height / 2
        if has_gone or any(_distance(rough, known) < STRIPES_APART for known in lit):
            continue  # a side lobe of a stronger wave
        wave = _refined(rough, changes, fft_bin)
        if is_interference(Grating(wave), planes, noise):
            planes = planes - np.array([Grating(wave).fit(plane) for plane in planes])
            changes = _changes(planes)
            gratings.append(Grating(_refined(wave, _changes(whole()), fft_bin / 4)))
        elif may_be_illumination(wave, planes):
            lit.append(wave)
    if gratings:
        power = _power(planes)
    ripples = [
        replace(ripple, across=_refined_across(ripple.across, whole(), fft_bin / 4))
        for ripple in _ridges(power, planes)
        if is_interference(ripple, planes, noise)
    ]
    stripes = stripes_of(lit, planes)
    if stripes:
        changes = _changes(whole())
        exact = tuple(_refined(wave, changes, fft_bin / 4) for wave in stripes.waves)
        stripes = replace(stripes, waves=exact)
    return Waves((*gratings, *ripples), stripes)


def _changes(planes: np.ndarray) -> np.ndarray:
    return windowed(np.diff(planes, axis=0))


def _power(planes: np.ndarray) -> _Power:
    spectra = fft.rfft2(windowed(planes), workers=workers())
    halves = [np.mean(abs(spectra) ** 2, 0), np.mean(abs(np.diff(spectra, axis=0)) ** 2, 0) / 2]
    height, width = planes.shape[1:]
    mirror = np.ix_(-np.arange(height), np.arange((width - 1) // 2, 0, -1))
    floor = 1e-9 * halves[0].mean(dtype="f8") + 1e-100
    total, changing = (np.hstack([half, half[mirror]]).astype("f8") + floor for half in halves)
    background = np.exp(ndimage.uniform_filter(np.log(changing), 21, mode="wrap"))
    return _Power(total, changing, background)


def _peaks(power: _Power, planes: int) -> list[tuple[Wave, float]]:
    """The frequencies that stand out and change, with their power, strongest first."""
    height, width = power.total.shape
    is_peak = power.changing > (PROMINENCE + 60 / planes) * power.background
    # Under a Hann window a wave's peak holds 2/9 of its power.
    is_peak &= power.changing > 2 / 9 * FAINTEST * np.median(power.background) * height * width
    is_peak &= power.changing > LEAST_CHANGE * power.total
    is_peak[:, width // 2 + 1 :] = False
    is_peak[height // 2 + 1 :, 0] = False
    if not is_peak.any():
        return []
    is_peak &= power.changing == ndimage.maximum_filter(power.changing, 3, mode="wrap")
    peaks = []
    for row, column in np.argwhere(is_peak)[np.argsort(-power.changing[is_peak])]:
        above = power.total[(row + BESIDE) % height, column]
        beside = power.total[row, (column + BESIDE) % width]
        rival = max(np.median(above), np.median(beside))
        is_prominent = power.changing[row, column] > PROMINENCE * rival
        if is_prominent and np.hypot(min(row, height - row), column) >= FEWEST_CYCLES:
            wave = Wave(fft.fftfreq(height)[row], column / width)
            peaks.append((wave, power.changing[row, column]))
    return peaks[:MOST_WAVES]


def _ridges(power: _Power, planes: np.ndarray) -> list[Ripple]:
    """Frequencies along the rows that stand out at many frequencies down them."""
    height, width = power.total.shape
    profile = np.log(np.minimum(power.changing / power.background, MOST_COUNTED).mean(0))
    beside = (np.arange(width)[:, None] + BESIDE) % width
    # The higher side, so that a slope or a shoulder is no ridge.
    background = np.median(profile[beside].reshape(width, 2, -1), 2).max(1)
    chance = 12 / np.sqrt(height * (len(planes) - 1))
    is_ridge = profile - background > np.log(RIDGE_PROMINENCE) + chance
    is_ridge &= profile == ndimage.maximum_filter1d(profile, 5, mode="wrap")
    ripples: list[Ripple] = []
    for column in np.flatnonzero(is_ridge):
        if FEWEST_CYCLES <= column < width // 2 - 1:
            excess = power.changing[:, column] - np.median(power.changing[:, beside[column]], 1)
            spectra = [excess, power.total[:, column]]
            excess, total = ndimage.uniform_filter1d(spectra, 7, mode="wrap")
            across = _refined_across(column / width, planes, 1 / width)
            if all(abs(across - known.across) > 1 / width for known in ripples):
                ripples.append(Ripple(across, np.clip(excess / total, 0, 1)))
    return ripples


def _best_frequency(lines: np.ndarray, near: float, reach: float) -> float:
    """Where the power of these lines is greatest."""

    def loss(frequency: float) -> float:
        return -float(np.linalg.norm(lines @ carrier(-frequency, lines.shape[1])))

    bounds = (near - reach, near + reach)
    options = {"xatol": 0.002 / lines.shape[1]}
    return float(optimize.minimize_scalar(loss, bounds=bounds, options=options).x)


def _refined(wave: Wave, changes: np.ndarray, reach: float) -> Wave:
    """A frequency to a small part of an FFT bin, without which a fit would leave beats."""
    down = _best_frequency(demodulated(changes, wave.across), wave.down, reach)
    return Wave(down, _best_frequency(demodulated(changes.mT, down), wave.across, reach))


def _refined_across(across: float, planes: np.ndarray, reach: float) -> float:
    # Differences down the rows leave the ripple and lose the scene.
    rows = np.diff(planes[:4], axis=1).reshape(-1, planes.shape[2])
    some = rows[:: len(rows) // 512 + 1]
    return _best_frequency(some * taper(rows.shape[1]), across, reach)


def _distance(first: Wave, second: Wave) -> float:
    return float(min(np.hypot(*np.subtract(first, second)), np.hypot(*np.add(first, second))))
