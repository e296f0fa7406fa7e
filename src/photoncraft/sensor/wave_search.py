"""Finding waves that change from frame to frame, and deciding what they are.

Interference is as strong in the dark as in the light, and brings no shot noise: it is taken off.
Structured illumination is fine, follows the light and steps through a cycle: it is kept. Any
other wave is the sample's, and is left alone.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage, optimize

from photoncraft.noise.model import NoiseModel
from photoncraft.noise.waves import Stripes, Wave, carrier, demodulated
from photoncraft.sensor.interference import Grating, Interference, Ripple, taper
from photoncraft.sensor.shot_noise import Origin, finest_band, origin_of

FEWEST_PLANES = 3
MOST_WAVES = 16
PROMINENCE = 5  # a peak's power over that of the scene and the noise beside it
FAINTEST = 0.005  # a wave's variance over that of the noise. The network removes fainter ones
RIDGE_PROMINENCE = 1.5  # likewise, over all the frequencies down the rows
MOST_COUNTED = 20  # of one frequency's prominence, so that a single peak makes no ridge
BESIDE = np.r_[-10:-3, 4:11]  # FFT bins, clear of a peak's own width
FEWEST_CYCLES = 3  # across the frame
LEAST_CHANGE = 0.25  # of a wave's power. Random phases give 1, and steps of 40 degrees this
MOST_UNEVEN = 0.25  # the variation of interference over the field
LARGEST_UNEXPLAINED = 6  # the variance of a wave of unknown origin, over that of the noise
JUDGED_PLANES = 8

COARSEST_STRIPES = 0.1  # cycles for each pixel. The network keeps anything coarser by itself
STRIPES_APART = 0.04  # likewise. Nearer peaks are side lobes that the sample's shape gives
TYPICAL_DEPTH = 0.5  # of stripes on a field too even to show what is not modulated
PHASES = (3, 4, 5)  # in the cycle of one orientation
LONGEST_CYCLE = 25  # frames: five phases at five orientations


class Waves(NamedTuple):
    """What was found."""

    interference: tuple[Interference, ...] = ()
    stripes: Stripes | None = None


class _Power(NamedTuple):
    """Mean spectra, as `fft2` orders them."""

    total: np.ndarray
    changing: np.ndarray  # half that of the differences between consecutive planes
    background: np.ndarray  # its local geometric mean


class _Response(NamedTuple):
    """How a fitted wave's strength, relative to its mean, varies over the field."""

    dark: float
    bright: float
    dark_level: float
    bright_level: float
    unevenness: float

    @property
    def is_even(self) -> bool:
        return max(self.unevenness, abs(self.bright - self.dark) / 2) < MOST_UNEVEN


def find_waves(planes: np.ndarray, whole: Callable[[], np.ndarray], noise: NoiseModel) -> Waves:
    """Search (plane, Y, X) without gaps. `whole` reads a few uncropped planes, if need be."""
    if len(planes) < FEWEST_PLANES:
        return Waves()
    fft_bin = 1 / min(planes.shape[1:])
    power = _power(planes)
    gratings: list[Interference] = []
    lit: list[Wave] = []
    changes = _changes(planes)
    for rough, height in _peaks(power, len(planes)):
        has_gone = np.mean(abs(rough.project(changes)) ** 2) / 2 < height / 2
        if has_gone or any(_distance(rough, known) < STRIPES_APART for known in lit):
            continue  # a side lobe of a stronger wave
        wave = _refined(rough, changes, fft_bin)
        if _is_interference(Grating(wave), planes, noise):
            planes = planes - np.array([Grating(wave).fit(plane) for plane in planes])
            changes = _changes(planes)
            gratings.append(Grating(_refined(wave, _changes(whole()), fft_bin / 4)))
        elif _is_illumination(wave, planes):
            lit.append(wave)
    if gratings:
        power = _power(planes)
    ripples = [
        replace(ripple, across=_refined_across(ripple.across, whole(), fft_bin / 4))
        for ripple in _ridges(power, planes)
        if _is_interference(ripple, planes, noise)
    ]
    return Waves((*gratings, *ripples), _stripes(lit, planes, whole()) if lit else None)


def stripe_cycle(stripes: Stripes, planes: np.ndarray) -> int:
    """The fewest of these consecutive planes after which the illumination repeats, else 1."""
    amplitudes = np.array([stripes.amplitudes(plane) for plane in planes])
    power = np.mean(abs(amplitudes) ** 2)
    for cycle in range(2, min(LONGEST_CYCLE, len(planes) // 2) + 1):
        if np.mean(abs(amplitudes[cycle:] - amplitudes[:-cycle]) ** 2) < 0.1 * power:
            return cycle
    return 1


def _windowed(planes: np.ndarray) -> np.ndarray:
    window = np.outer(*(np.hanning(length + 2)[1:-1] for length in planes.shape[1:]))
    return (planes - planes.mean((1, 2), keepdims=True)) * window.astype("f4")


def _changes(planes: np.ndarray) -> np.ndarray:
    return _windowed(np.diff(planes, axis=0))


def _power(planes: np.ndarray) -> _Power:
    spectra = fft.rfft2(_windowed(planes))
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
        is_prominent = (
            power.changing[row, column] > PROMINENCE * np.median([above, beside], 1).max()
        )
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


def _amplitudes(wave: Wave, planes: np.ndarray) -> np.ndarray:
    return wave.project(_windowed(planes)).astype("c16")


def _has_random_phase(wave: Wave, planes: np.ndarray) -> bool:
    """A travelling wave takes equal steps, and a standing one swells and fades."""
    amplitudes = _amplitudes(wave, planes)
    steps = amplitudes[1:] * amplitudes[:-1].conj()
    is_steady = abs(amplitudes).std() < 0.3 * abs(amplitudes).mean()
    return bool(is_steady and abs(steps.sum()) < 0.8 * abs(steps).sum())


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


def _is_interference(candidate: Interference, planes: np.ndarray, noise: NoiseModel) -> bool:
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


def _noise_under_waves(level: np.ndarray, variance: np.ndarray) -> NoiseModel | None:
    """A rough gain, if the light varies enough to show one. Strong waves mislead calibration."""
    light = level - level.mean()
    products = light * (variance.mean(0) - variance.mean())
    if products.mean() <= 10 * products.std() / np.sqrt(products.size):
        return None
    return NoiseModel(gain=float(products.mean() / np.mean(light**2)))


def _is_illumination(wave: Wave, planes: np.ndarray) -> bool:
    """Fine stripes that come and go, or step through a cycle. A shaken grating does neither."""
    if np.hypot(*wave) < COARSEST_STRIPES:
        return False
    amplitudes = _amplitudes(wave, planes)
    power = abs(amplitudes) ** 2
    is_on = power > power.max() / 4
    comes_and_goes = np.mean(power < power.max() / 25) > 0.25 and is_on.sum() > 1
    steps = np.angle(amplitudes[1:] * amplitudes[:-1].conj())[is_on[1:] & is_on[:-1]]
    if not steps.size or np.median(abs(steps)) < 1:
        return False
    closes_a_cycle = any(np.mean(np.exp(1j * phases * steps)).real > 0.95 for phases in PHASES)
    return bool(comes_and_goes or closes_a_cycle)


def _stripes(waves: list[Wave], planes: np.ndarray, whole: np.ndarray) -> Stripes:
    fits = np.array([sum(Grating(wave).fit(plane) for wave in waves) for plane in planes])
    dark, bright, dark_level, bright_level, _ = _response(planes, fits)
    # The level at which the stripes would vanish, from the dark and the bright parts.
    base = planes.mean() - np.sqrt(2 * np.mean(fits**2)) / TYPICAL_DEPTH
    if bright > 1.2 * dark:
        base = dark_level - max(dark, 0) * (bright_level - dark_level) / (bright - dark)
    reach = 0.25 / min(planes.shape[1:])
    if whole.shape[1:] != planes.shape[1:]:
        waves = [_refined(wave, _changes(whole), reach) for wave in waves]
    stripes = Stripes(tuple(waves), float(base), cycle=1, excess=1)
    excess = np.mean([1 / stripes.illumination(plane) for plane in planes[:JUDGED_PLANES]])
    return replace(stripes, excess=float(excess))
