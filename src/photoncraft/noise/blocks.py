"""The noise's transfer curve and spectrum, from the power in 8 x 8 blocks.

Thresholds with no derivation beside them are empirical. The simulated detectors of the tests
and the real fields of FMD (Zhang et al. 2019) are what holds them in place.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from photoncraft.compiled.threads import in_groups
from photoncraft.noise.block_power import (
    BLOCK,
    FINEST,
    OFF_AXIS,
    RADIUS,
    band_mean,
    block_means,
    block_power,
    blocks,
)
from photoncraft.noise.sampling import Sample, sites_at_once
from photoncraft.noise.scene import ROUNDING, Candidates, Evidence
from photoncraft.noise.shape import CORNER, FLAT, LOWER, NEARLY_FLAT, Shape
from photoncraft.noise.spectrum import COARSE, WHITE, around, noise_spectrum, sparse_spectrum
from photoncraft.noise.transfer_curve import TINY, Blocks, Points, TransferCurve, binned, fit_curve

MIDDLE = (RADIUS > 2) & (RADIUS < 6) & OFF_AXIS
FEWEST_BLOCKS = 12  # three bins of the smallest size

# Step 1: the survey.
MOST_CLIPPED = 0.02  # of a block's pixels: a Gaussian cut there keeps 96% of its variance
ALIKE_SATURATED = 1.5  # times the share of saturated pixels in the least saturated blocks
SPARSE_NEARBY = 0.2  # the share of pixels at the floor round a block of scattered photons
SPARSE_ITSELF = 0.05  # and within it
CLIPPING_CLASSES = 40  # of brightness, in which the pixels at the floor are counted
USUAL_QUANTILE = 0.85  # of blocks' distances from their neighbours' level
STANDS_OUT = 3  # times that distance: the block's own level is the better guide
SURELY_STANDS_OUT = 12  # standard errors of a block's level: likewise

# Step 2: the curve.
BENT = 0.12  # the misfit, in the brightest bins, that shows a floor to have bent the curve
BRIGHTEST_BINS = 8
MOST_RAISED = 1.2  # the factor that lowering the zero to a floor may add to a typical variance
LEAST_EXPECTED = 0.01  # of the mean variance: keeps blocks near zero from taking all the weight

# Step 3: the spectrum.
MOSTLY_SPARSE = 0.8  # of the blocks
DIM_QUANTILE = 0.7  # of sparse blocks: brighter ones may hold a scene
ENLARGED = 40  # the mean power over the finest band's, in an image that was interpolated
SMOOTHED = 4  # likewise, where that band holds little but the rounding to whole numbers

# Step 4: one pixel's variance.
CORRELATED = 1.1  # the mean power over the fitted band's
ENOUGH_TO_SPLIT = 20 * FEWEST_BLOCKS  # blocks, for a spectrum from each end of the range
DARK_QUANTILE = 0.3
BRIGHT_QUANTILE = 0.85
WHITER = 0.9  # bright blocks' mean power over dark ones', under which their noise differs
WHITER_IN_STILL = 0.6  # the scene makes a still's spectra less sure

# Step 5: a scene that fills the field.
SHARP = 6  # a block's power just outside the finest band, over that next to the corner
MOST_CANDIDATES = 8000  # blocks


class Fit(NamedTuple):
    """What was measured of one channel's noise."""

    curve: TransferCurve  # of one pixel's variance
    points: Points
    spectrum: np.ndarray  # of mean 1
    band_points: Points  # of the fitted band alone


@dataclass(frozen=True)
class _Survey:
    """What is known of each block. Arrays are (site, row, column)."""

    power: np.ndarray  # with two more axes, for the DCT coefficients
    level: np.ndarray
    level_error: np.ndarray
    brightness: np.ndarray  # the level, as far as possible without the block's own noise
    coarse_power: np.ndarray
    at_floor: np.ndarray  # the share of its pixels at the data's lowest value
    usable: np.ndarray  # without gaps or saturation
    unclipped: np.ndarray  # usable, and well clear of the floor
    is_sparse: np.ndarray  # it holds scattered photons
    is_still: bool

    @property
    def is_scattered(self) -> bool:
        """Whether the data is scattered photons nearly everywhere."""
        is_mostly_sparse = self.is_sparse.sum() > MOSTLY_SPARSE * self.usable.sum()
        return bool(is_mostly_sparse and self.coarse_power[self.is_sparse].any())


class _BandFit(NamedTuple):
    """The transfer curve of one band of frequencies."""

    band: np.ndarray
    curve: TransferCurve
    points: Points
    chosen: np.ndarray  # the blocks that it rests on

    def expected(self, level: np.ndarray) -> np.ndarray:
        """The band's power at these levels, always above zero."""
        least = LEAST_EXPECTED * self.points.variance.mean() + TINY
        return np.maximum(self.curve.variance(level), least)


class _Behind(NamedTuple):
    """The noise behind a scene that fills the field."""

    band: np.ndarray  # where it can be measured
    spectrum: np.ndarray
    share: float = 1.0  # of that band's power


def fit_blocks(sample: Sample, saturation: float | None, floor: float, span: float) -> Fit:
    """Measure the noise of a sample whose values run from `floor` over `span`.

    1. Survey the blocks: their level and power, and which are clipped or nearly empty.
    2. Fit a transfer curve to the band that holds least of the scene.
    3. Measure the other frequencies, relative to that band.
    4. Join the two into the curve of one pixel's variance.
    5. If that spectrum proves to be a scene that fills the field, measure the noise behind it.
    """
    survey = _survey(sample, saturation, floor)
    fit = _fit_band(survey, FINEST, floor, span)
    spectrum = _spectrum(survey, fit)
    is_rounding = np.median(fit.points.variance) < ROUNDING * sample.step**2
    # Enlarging or smoothing can leave too little noise in the finest band to go by.
    if spectrum.mean() >= (SMOOTHED if is_rounding else ENLARGED):
        fit = _fit_band(survey, MIDDLE, floor, span)
        spectrum = _spectrum(survey, fit)
    curve, spectrum = _pixel_curve(survey, fit, spectrum)
    behind = _noise_behind_scene(sample, survey, fit, spectrum)
    if behind is not None:
        if behind.band is CORNER:
            survey = _without_sharp_blocks(survey)
        fit = _fit_band(survey, behind.band, floor, span)
        spectrum = behind.spectrum / behind.spectrum[behind.band].mean()
        curve = fit.curve._replace(gain=fit.curve.gain * spectrum.mean() * behind.share)
    level = fit.points.level
    ratio = curve.variance(level).clip(0) / np.maximum(fit.curve.variance(level), TINY)
    points = fit.points._replace(variance=fit.points.variance * ratio)
    return Fit(curve, points, spectrum / spectrum.mean(), fit.points)


def _survey(sample: Sample, saturation: float | None, floor: float) -> _Survey:
    power = np.empty(blocks(sample.noise).shape)
    level, at_top, at_floor = (np.zeros(power.shape[:3]) for _ in range(3))

    def measure(sites: slice) -> None:
        block_power(sample.noise[sites], out=power[sites])
        level[sites] = block_means(sample.level[sites])
        at_floor[sites] = _share_at(sample.frames[:, sites], floor)
        if saturation is not None:
            at_top[sites] = _share_at(sample.frames[:, sites], saturation)

    in_groups(measure, len(level), sites_at_once(sample.level[0]))
    is_whole = np.isfinite(level)
    # Where nearly every block touches saturation, the least saturated have to serve, and with
    # them all that are much alike: a dozen blocks that chance has spared give any curve.
    least_saturated = np.sort(at_top[is_whole])[FEWEST_BLOCKS - 1]
    most_saturated = max(MOST_CLIPPED, ALIKE_SATURATED * least_saturated)
    usable = is_whole & (at_top <= most_saturated)
    is_sparse = usable & (around(at_floor) > SPARSE_NEARBY) & (at_floor > SPARSE_ITSELF)
    # Correlated noise shakes a block's mean far more than its finest detail shows.
    mean_power = np.maximum(
        around(band_mean(power, FINEST)), np.nanmedian(band_mean(power, RADIUS == 1))
    )
    level_error = np.where(is_sparse, np.inf, np.sqrt(mean_power) / BLOCK)
    brightness = _brightness(level, level_error)
    clipped_up_to = _brightest_clipped(brightness[usable], at_floor[usable])
    return _Survey(
        power=power,
        level=level,
        level_error=level_error,
        brightness=brightness,
        coarse_power=band_mean(power, COARSE),
        at_floor=at_floor,
        usable=usable,
        unclipped=usable & (brightness > clipped_up_to),
        is_sparse=is_sparse,
        is_still=sample.is_still,
    )


def _share_at(frames: np.ndarray, value: float) -> np.ndarray:
    """Of each block's pixels in frames (frame, site, Y, X), the share that has this value."""
    return block_means((frames == value).sum(0, "u1")) / len(frames)


def _brightness(level: np.ndarray, level_error: np.ndarray) -> np.ndarray:
    """The neighbours' level, unless a block stands out from it by far more than noise could."""
    nearby = around(level)
    distance = abs(level - nearby)
    usual = np.nanquantile(distance, USUAL_QUANTILE)
    stands_out = distance > np.minimum(STANDS_OUT * usual, SURELY_STANDS_OUT * level_error)
    return np.where(stands_out, level, nearby)


def _brightest_clipped(brightness: np.ndarray, at_floor: np.ndarray) -> float:
    """The brightness up to which pixels often sit on the floor.

    Dropping clipped blocks one by one would drop the noisiest, and so lower the variance.
    """
    classes = np.array_split(np.argsort(brightness), min(CLIPPING_CLASSES, len(brightness) // 4))
    clipped = [members for members in classes if at_floor[members].mean() > MOST_CLIPPED]
    return brightness[clipped[-1][-1]] if clipped else -np.inf


def _fit_band(survey: _Survey, band: np.ndarray, floor: float, span: float) -> _BandFit:
    """A floor bends the curve, unless it is the natural one of zero photons."""
    variance = band_mean(survey.power, band)
    measured = Blocks(
        survey.level, variance, survey.brightness, survey.coarse_power, survey.is_sparse
    )
    chosen = survey.usable
    points = binned(measured.where(chosen), band.sum())
    curve = fit_curve(points, span)
    is_clipped = survey.at_floor[chosen].mean() > MOST_CLIPPED
    if max(FEWEST_BLOCKS, chosen.sum() / 20) <= survey.unclipped.sum() < chosen.sum():
        upper = binned(measured.where(survey.unclipped), band.sum())
        misfit = abs(curve.variance(upper.level) / upper.variance.clip(TINY) - 1)
        if np.median(misfit[-BRIGHTEST_BINS:]) > BENT:
            chosen = survey.unclipped
            points = upper
            curve = fit_curve(upper, span)
            is_clipped = True
    if is_clipped:
        curve = _reaching(floor, curve, points.level.mean())
    return _BandFit(band, curve, points, chosen)


def _reaching(floor: float, curve: TransferCurve, typical_level: float) -> TransferCurve:
    """A curve whose zero is no higher than the floor, and that says much the same elsewhere."""
    if curve.zero <= floor or typical_level <= curve.zero:
        return curve._replace(zero=min(curve.zero, floor))
    steepest = MOST_RAISED * curve.gain * (typical_level - curve.zero) / (typical_level - floor)
    return TransferCurve(min(curve.gain, steepest), floor)


def _spectrum(survey: _Survey, fit: _BandFit) -> np.ndarray:
    if not survey.is_scattered:
        return _spectrum_among(fit.chosen, survey, fit)
    lit = survey.is_sparse & (survey.coarse_power > 0)
    dim_up_to = np.quantile(survey.brightness[lit], DIM_QUANTILE)
    dim = survey.is_sparse & (survey.brightness <= dim_up_to)
    return sparse_spectrum(survey.power[dim], fit.expected(survey.level[dim]), fit.band)


def _spectrum_among(chosen: np.ndarray, survey: _Survey, fit: _BandFit) -> np.ndarray:
    expected = fit.expected(survey.level)
    return noise_spectrum(survey.power, expected, chosen, fit.band, survey.is_still)


def _pixel_curve(
    survey: _Survey, fit: _BandFit, spectrum: np.ndarray
) -> tuple[TransferCurve, np.ndarray]:
    """The curve of one pixel's variance, and the spectrum that goes with it.

    That is the band's curve, scaled, if the spectrum is the same at every level. But correlated
    noise from the electronics does not grow with the light as white shot noise does.
    """
    scaled = fit.curve._replace(gain=fit.curve.gain * spectrum.mean())
    if spectrum.mean() <= CORRELATED or survey.is_scattered or fit.chosen.sum() <= ENOUGH_TO_SPLIT:
        return scaled, spectrum
    dark, bright = _ends_of_range(survey, fit.chosen)
    dark_spectrum = _spectrum_among(dark, survey, fit)
    if (dark_spectrum == 1).all():  # the darkest parts show least of the scene
        return fit.curve, dark_spectrum
    bright_spectrum = _spectrum_among(bright, survey, fit)
    dark_level = survey.level[dark].mean()
    bright_level = survey.level[bright].mean()
    dark_variance = fit.curve.variance(dark_level) * dark_spectrum.mean()
    bright_variance = fit.curve.variance(bright_level) * bright_spectrum.mean()
    whiter = WHITER_IN_STILL if survey.is_still else WHITER
    is_whiter = bright_spectrum.mean() < whiter * dark_spectrum.mean()
    if not (is_whiter and bright_level > dark_level and dark_variance > 0):
        return scaled, spectrum
    gain = max((bright_variance - dark_variance) / (bright_level - dark_level), fit.curve.gain)
    return TransferCurve(gain, dark_level - dark_variance / gain), dark_spectrum


def _ends_of_range(survey: _Survey, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the dark and the bright blocks."""
    low, high = np.quantile(survey.brightness[chosen], [DARK_QUANTILE, BRIGHT_QUANTILE])
    holds_no_spot = survey.level <= low + 4 * survey.level_error
    return chosen & (survey.brightness <= low) & holds_no_spot, chosen & (survey.brightness >= high)


def _noise_behind_scene(
    sample: Sample, survey: _Survey, fit: _BandFit, spectrum: np.ndarray
) -> _Behind | None:
    """None where the measured spectrum is the noise's own."""
    in_corner = band_mean(survey.power, CORNER)
    lit = fit.chosen & (in_corner > 0)
    if lit.sum() < FEWEST_BLOCKS:
        return None
    is_white = (spectrum == 1).all()
    if survey.is_scattered:  # calm blocks are only those that the photons missed
        return None if is_white or Shape.of(spectrum).may_be_filtered else _Behind(CORNER, WHITE)
    evidence = Evidence(_candidates(lit, survey, fit), sample)
    if is_white and evidence.shape.shoulder < NEARLY_FLAT:
        return _Behind(CORNER, WHITE) if _leaks(survey, fit) else None
    corner = np.median(in_corner[lit])
    if not evidence.shows_scene(corner / sample.step**2, is_whole=sample.step >= 1):
        return None
    rim = evidence.rim_spectrum()
    if (rim != 1).any():
        explains_all = evidence.shape.is_separable and evidence.shape.levels_off
        return None if explains_all else _Behind(FINEST, rim)
    return _Behind(CORNER if _leaks(survey, fit) else FINEST, rim, evidence.corner_share())


def _leaks(survey: _Survey, fit: _BandFit) -> bool:
    """Whether the scene reaches the finest band in the brighter blocks, which set the gain."""
    bright = fit.chosen & (survey.level >= np.quantile(survey.level[fit.chosen], BRIGHT_QUANTILE))
    power = np.einsum("b,b...", 1 / fit.expected(survey.level[bright]), survey.power[bright])
    chance = np.sqrt(2 / CORNER.sum() / bright.sum())
    return Shape.of(power).shoulder > FLAT + 3 * chance


def _without_sharp_blocks(survey: _Survey) -> _Survey:
    """Leave out blocks whose scene is so sharp and bright that it may reach even the corner."""
    outer = band_mean(survey.power, MIDDLE & ~FINEST & (RADIUS > 3))
    is_soft = outer < SHARP * band_mean(survey.power, LOWER == 5)
    usable = survey.usable & is_soft
    if usable.sum() < max(FEWEST_BLOCKS, survey.usable.sum() / 3):
        return survey
    return replace(survey, usable=usable, unclipped=survey.unclipped & is_soft)


def _candidates(chosen: np.ndarray, survey: _Survey, fit: _BandFit) -> Candidates:
    places = np.argwhere(chosen)
    places = places[:: len(places) // MOST_CANDIDATES + 1]
    at = tuple(places.T)
    expected = fit.expected(survey.level)
    return Candidates(
        places=places,
        power=survey.power[at],
        expected=expected[at],
        nearby=(around(survey.coarse_power) / around(expected))[at],
        brightness=survey.brightness[at],
    )
