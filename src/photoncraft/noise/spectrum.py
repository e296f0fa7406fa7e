"""The noise's power at each spatial frequency, told apart from the scene's.

A spectrum is a (BLOCK, BLOCK) table of power over a block's DCT coefficients. Thresholds with no
derivation beside them are empirical. What holds them in place is the tests' white, smeared, boxed
and striped noise, and FMD, whose confocal noise is nearly white and whose widefield noise is not.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.noise.block_power import BLOCK, COSINES, OFF_AXIS, RADIUS, band_mean

BANDS = (RADIUS > 5, (RADIUS == 4) | (RADIUS == 5), RADIUS == 3, RADIUS == 2, RADIUS == 1)
COARSE = (RADIUS > 0) & (RADIUS < 3)
OBLIQUE = (RADIUS < 4) & OFF_AXIS  # blind to stripes along rows or columns
WHITE = np.ones((BLOCK, BLOCK))
NEIGHBOURS = np.array([[[1, 1, 1], [1, 0, 1], [1, 1, 1]]], float)

# The calmest blocks are a twentieth of all, or as many as this if that is under a quarter.
ENOUGH_CALMEST = 60
CALM_PER_CALMEST = 5
SAME_POWER = 0.05  # the relative difference that two bands may have, beyond chance, and be equal
SAME_SPARSE_POWER = 0.1  # likewise among scattered photons, whose tails are longer
FLAT_FINE_BANDS = 1.2  # the second band over the first, under which the detector does not blur
FLAT_MIDDLE_BAND = 1.6  # likewise the third band over the fitted one, in a still
LOWEST_NOISE_SHARE = 0.6  # of the power in a still's calmest blocks
STRONG_SCENE = 1.3  # calm blocks' power over the calmest's
LEVELLING = 0.7  # the exponent by which a blurred noise's rise slows from one band to the next
SPIKE = 1.4  # how far the power on an axis stands over the lines beside it, if it is stripes

# The network has learned to cope with this much coarse or striped power, over white noise's.
TOLERATED_BLUR = 1.3
TOLERATED_STRIPES = 1.5
# Past that it needs a generous level, which these exponents give.
BLUR_EXPONENT = 1.4
STRIPE_EXPONENT = 0.8
ONSET_EXPONENT = 3


class _Average(NamedTuple):
    spectrum: np.ndarray  # relative to the fitted coefficients
    error: float  # one coefficient's relative standard error

    def band_error(self, band: np.ndarray) -> float:
        """The relative standard error of a band's mean."""
        return self.error / band.sum() ** 0.5


def around(values: np.ndarray) -> np.ndarray:
    """The mean of each block's neighbours, whose noise is not the block's own."""
    known = np.isfinite(values)
    total = ndimage.correlate(np.where(known, values, 0), NEIGHBOURS, mode="constant")
    count = ndimage.correlate(known.astype(float), NEIGHBOURS, mode="constant")
    return np.divide(total, count, out=values.copy(), where=count > 0)


def noise_spectrum(
    power: np.ndarray, expected: np.ndarray, usable: np.ndarray, fitted: np.ndarray, is_still: bool
) -> np.ndarray:
    """The noise's spectrum, relative to the coefficients that the transfer curve was fitted to.

    Parameters
    ----------
    power : numpy.ndarray
        (site, row, column, BLOCK, BLOCK), the power of each block.
    expected : numpy.ndarray
        (site, row, column), the power that the curve gives each block's fitted coefficients.
    usable : numpy.ndarray
        (site, row, column), a mask of the blocks to measure.
    fitted : numpy.ndarray
        (BLOCK, BLOCK), a mask of those coefficients.
    is_still : bool
        Whether the blocks hold the whole scene, and not only its changes.
    """
    spectrum = _calm_spectrum(power, expected, usable, fitted, COARSE, is_still)
    if _has_stripes(spectrum):
        # Neighbours share a stripe, so choosing calm ones would favour weak stripes.
        return _calm_spectrum(power, expected, usable, fitted, OBLIQUE, is_still)
    # In a still, power at coarse scales alone is the scene's. A detector's blur shows at finer too.
    finest, fine, middle = (spectrum[band].mean() for band in BANDS[:3])
    if is_still and fine < FLAT_FINE_BANDS * finest and middle < FLAT_MIDDLE_BAND:
        return WHITE
    return spectrum


def _calm_spectrum(
    power: np.ndarray,
    expected: np.ndarray,
    usable: np.ndarray,
    fitted: np.ndarray,
    telling: np.ndarray,
    is_still: bool,
) -> np.ndarray:
    """Measure each band where the scene is calmest, as the `telling` coefficients show.

    Only a block's other bands and its neighbours choose it, so that the choice biases nothing.
    """
    lit = np.flatnonzero(usable & (np.einsum("...ij->...", power) > 0))
    if not len(lit):
        return WHITE
    nearby = (around(band_mean(power, telling)) / around(expected)).ravel()[lit]
    power = power.reshape(-1, BLOCK, BLOCK)
    expected = expected.ravel()
    count = max(len(lit) // 20, min(len(lit) // 4, ENOUGH_CALMEST), 1)
    spectrum = WHITE.copy()
    is_white = True
    finer: list[float] = []
    for band in BANDS:
        own = band_mean(power, telling & ~band)[lit] / expected[lit]
        order = lit[_lowest(own * nearby**0.5, CALM_PER_CALMEST * count)]
        calmest, calm = (
            _average(power[chosen], expected[chosen], fitted) for chosen in (order[:count], order)
        )
        average, noise_power = _band_power(band, calmest, calm, finer, is_still)
        is_white &= abs(noise_power - 1) < SAME_POWER + 3 * average.band_error(band)
        shape = average.spectrum[band]
        spectrum[band] = shape * noise_power / max(shape.mean(), 1e-12)
        finer.append(max(noise_power, 1e-6))
    return WHITE if is_white else _with_mean_term(spectrum)


def _lowest(scores: np.ndarray, count: int) -> np.ndarray:
    """The first `count` of a stable `argsort`, which is far slower than a sort of the values."""
    highest = np.sort(scores)[:count][-1]
    low = np.flatnonzero(~(scores > highest))
    return low[np.argsort(scores[low], kind="stable")[:count]]


def _band_power(
    band: np.ndarray, calmest: _Average, calm: _Average, finer: list[float], is_still: bool
) -> tuple[_Average, float]:
    """The average that gives a band its shape, and the noise's power there.

    Noise is the same in calm blocks as in the calmest, and the many measure it better. What
    rises from the one to the other is scene. `finer` is the power in the bands before this one.
    """
    power = calmest.spectrum[band].mean()
    rise = calm.spectrum[band].mean() / max(power, 1e-12)
    if rise <= 1 + SAME_POWER + 2 * calmest.band_error(band):
        return calm, calm.spectrum[band].mean()
    if is_still and len(finer) > 1 and finer[1] < FLAT_FINE_BANDS * finer[0]:
        # The calmest blocks hold scene too.
        power = max(power * max(1 / rise, LOWEST_NOISE_SHARE), min(power, finer[-1]))
    if rise > STRONG_SCENE and len(finer) > 2:
        # Noise levels off towards coarse scales, where a scene's power climbs.
        power = min(power, finer[-1] * max(finer[-1] / finer[-2], 1) ** LEVELLING)
    return calmest, power


def sparse_spectrum(power: np.ndarray, expected: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """The spectrum of scattered photons, where a calm block is only one that they missed."""
    average = _average(power, expected, fitted)
    is_white = all(
        abs(average.spectrum[band].mean() - 1) < SAME_SPARSE_POWER + 4 * average.band_error(band)
        for band in BANDS
    )
    return WHITE if is_white else _with_mean_term(average.spectrum)


def _average(power: np.ndarray, expected: np.ndarray, fitted: np.ndarray) -> _Average:
    """The mean spectrum of blocks, weighted so that bright ones do not decide it."""
    weight = 1 / (expected + expected.mean())
    spectrum = np.einsum("b,b...", weight, power)
    if not spectrum[fitted].any():
        return _Average(WHITE, 1.0)
    share = weight * expected
    error = np.sqrt(2 * (share**2).sum()) / share.sum()  # a square of a Gaussian has variance 2
    return _Average(spectrum / spectrum[fitted].mean(), float(error))


def _with_mean_term(spectrum: np.ndarray) -> np.ndarray:
    """A block's mean is mostly scene, so its noise is taken from the coefficients next to it."""
    completed = spectrum.copy()
    completed[0, 0] = max(spectrum[0, 1], spectrum[1, 0])
    return completed


def _has_stripes(spectrum: np.ndarray) -> bool:
    """A spike on an axis, where a smear would give a slope."""
    for lines in (spectrum, spectrum.T):
        on_axis, beside, further = lines[3:, :3].mean(0)
        if on_axis > SPIKE * beside and on_axis * further > SPIKE * beside**2:
            return True
    return False


def correlation_of(spectrum: np.ndarray) -> np.ndarray:
    """The correlation at [rows apart, columns apart]. The last is for half a block and beyond."""
    places = np.arange(BLOCK)
    apart = abs(places[:, None] - places).clip(max=BLOCK // 2)
    # What a unit of covariance at each distance adds to each coefficient's power, in one dimension.
    response = [((COSINES @ (apart == lag)) * COSINES).sum(1) for lag in range(BLOCK // 2 + 1)]
    inverse = np.linalg.pinv(np.transpose(response))
    covariance = inverse @ spectrum @ inverse.T
    return (covariance / covariance[0, 0]).clip(-1, 1)


def spread_of(spectrum: np.ndarray) -> float:
    """The white noise that hides structure as much as this does, over one pixel's variance."""
    coarse = np.mean([spectrum[band].mean() for band in BANDS[-2:]]) / spectrum.mean()
    on_axis = max(spectrum[3:, 0].mean(), spectrum[0, 3:].mean()) / spectrum.mean()
    blurred = min(coarse**BLUR_EXPONENT, (coarse / TOLERATED_BLUR) ** ONSET_EXPONENT)
    striped = min(on_axis**STRIPE_EXPONENT, (on_axis / TOLERATED_STRIPES) ** ONSET_EXPONENT)
    return float(max(1, blurred, striped))
