"""Measuring a detector's noise from the data alone."""

from collections.abc import Sequence

import numpy as np

from photoncraft.compiled.compiler import Doubles, kernel
from photoncraft.compiled.threads import overlapped
from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack, movies
from photoncraft.errors import InputError
from photoncraft.noise.block_power import FINEST, block_means
from photoncraft.noise.blocks import FEWEST_BLOCKS, Fit, fit_blocks
from photoncraft.noise.model import UNCORRELATED, NoiseModel, noise_models
from photoncraft.noise.offset import checked_offset
from photoncraft.noise.pixels import pixel_points, points_between_edges
from photoncraft.noise.ratios import refuse_ratio
from photoncraft.noise.sampling import Plane, Sample, draw_sample
from photoncraft.noise.scene import ROUNDING
from photoncraft.noise.shape import Shape
from photoncraft.noise.spectrum import WHITE, correlation_of, spread_of
from photoncraft.noise.transfer_curve import Points, TransferCurve, fit_curve

BRIGHTEST_PIXELS = 200  # under the highest value, which it is compared with
FEWEST_SATURATED = 3  # pixels
OFTEN_CLIPPED = 0.25  # of all pixels
FEWEST_DIPS = 0.02  # of the pixels at the limit: more than a camera has dead ones
POISSON_TOLERANCE = 0.1  # of the variance, beyond chance. The next candidate gain is 100% away
WHOLE_NUMBERS_TESTED = 100_000
WILD = 1000  # times the range of all but the extreme 2% of the values
SURE_BLOCKS = 100  # fewer cannot tell correlated noise from a scene
# Variances from blocks, over those from pixels. Up to twice too high does the result no harm.
TOO_HIGH = 1.6
FAR_TOO_HIGH = 2.5  # over a median, which real noise with long tails also lowers
GAUSSIAN_PHOTONS = 3  # in a pixel: under that a median says little


def calibrate_channels(stack: Stack, layout: Layout) -> list[NoiseModel]:
    """A noise model for each channel."""
    samples = map(draw_sample, _planes_by_channel(stack, layout))
    if layout.channels == 1:  # which can then use all the cores
        return [_noise_of(next(samples))]
    return list(overlapped(_noise_of, samples))


def _planes_by_channel(stack: Stack, layout: Layout) -> list[list[Plane]]:
    planes: list[list[Plane]] = [[] for _ in range(layout.channels)]
    for movie in movies(stack, layout, layout.find("S")):
        for colour, channel in enumerate(movie.channels):
            planes[channel].append(Plane(movie, colour))
    return planes


def noise_for(
    stack: Stack, layout: Layout, given: NoiseModel | Sequence[NoiseModel] | None
) -> list[NoiseModel]:
    """A noise model for each channel: those given, if the data allows them, else measured."""
    models = noise_models(given)
    if models is None:
        return calibrate_channels(stack, layout)
    if len(models) not in (1, layout.channels):
        raise InputError(
            f"There are {len(models)} noise models for {layout.channels} channels: "
            "give one, or one each."
        )
    for_each = models * (layout.channels // len(models))
    planes = _planes_by_channel(stack, layout)
    return [checked_offset(*channel) for channel in zip(for_each, planes, strict=True)]


def measure_noise(planes: list[Plane]) -> NoiseModel:
    """The noise model of planes that come from one detector."""
    return _noise_of(draw_sample(planes))


def _noise_of(sample: Sample | None) -> NoiseModel:
    if sample is None or not np.isfinite(sample.level).any():
        return NoiseModel(gain=1, typical_level=0)
    refuse_ratio(sample)
    sample = _without_wild_values(sample)
    values = sample.frames.ravel()
    lowest, least_positive, highest, mean = _extremes_and_mean(values)
    if lowest == highest:
        return NoiseModel(gain=1, offset=lowest, typical_level=lowest)
    saturation = highest if _piles_up(sample, highest) else None
    fit = _fit(sample, saturation, lowest, highest - lowest)
    if saturation is not None:
        fit = fit._replace(curve=_raised_to_dips(fit.curve, sample.frames, saturation))
    if lowest == 0 and _counts_photons(values, least_positive, fit.band_points):
        curve = TransferCurve(gain=least_positive, zero=0)
        fit = Fit(curve, fit.band_points, WHITE, fit.band_points)
    is_white = (fit.spectrum == 1).all()
    return NoiseModel(
        gain=fit.curve.gain,
        offset=fit.curve.zero,
        spread=spread_of(fit.spectrum),
        correlation=UNCORRELATED if is_white else correlation_of(fit.spectrum).round(3).tolist(),
        lag=sample.lag,
        saturation=saturation,
        typical_level=mean,
        measured=tuple(zip(fit.points.level, fit.points.variance, strict=True)),
    )


def _fit(sample: Sample, saturation: float | None, floor: float, span: float) -> Fit:
    """From blocks, unless single pixels show those to have taken the scene for noise."""
    whole_blocks = np.isfinite(block_means(sample.noise)).sum()
    if whole_blocks < FEWEST_BLOCKS:
        return _white_fit(pixel_points(sample), span)
    fit = fit_blocks(sample, saturation, floor, span)
    is_smeared = Shape.of(fit.spectrum).filtered_axis is not None
    if whole_blocks < (SURE_BLOCKS / 2 if is_smeared else SURE_BLOCKS):
        points = pixel_points(sample)
        claimed = fit.curve.variance(points.level).clip(0) * spread_of(fit.spectrum)
        if claimed.mean() > TOO_HIGH * points.variance.mean():
            return _white_fit(points, span)
    between = points_between_edges(sample)
    if between is not None and _counts_edges(fit, between, sample.step):
        return _white_fit(between, span)
    return fit


def _raised_to_dips(curve: TransferCurve, frames: np.ndarray, limit: float) -> TransferCurve:
    """Where pixels often clip, their noise shows best in the single ones that dip under the limit.

    Those are far deeper than the variance of the clipped values allows, and would pass for detail.
    """
    at_limit = frames == limit
    is_enclosed = at_limit[..., :-2, 1:-1] & at_limit[..., 2:, 1:-1]
    is_enclosed &= at_limit[..., 1:-1, :-2] & at_limit[..., 1:-1, 2:]
    depths = limit - frames[..., 1:-1, 1:-1][is_enclosed]
    dips = depths[depths > 0]
    if at_limit.mean() < OFTEN_CLIPPED or len(dips) < FEWEST_DIPS * at_limit.sum():
        return curve
    return curve._replace(gain=max(curve.gain, np.mean(dips**2) / (limit - curve.zero)))


def _counts_edges(fit: Fit, between: Points, step: float) -> bool:
    """Whether a fit is far above the noise between edges, in much of the brighter half."""
    claimed = fit.curve.variance(between.level) * fit.spectrum[FINEST].mean()
    # Noise under one step between values leaves most differences at zero.
    is_too_high = claimed > FAR_TOO_HIGH * np.maximum(between.variance, ROUNDING * step**2)
    is_gaussian = between.level - fit.curve.zero > GAUSSIAN_PHOTONS * fit.curve.gain
    return (is_too_high & is_gaussian)[len(claimed) // 2 :].mean() >= 1 / 2


def _white_fit(points: Points, span: float) -> Fit:
    return Fit(fit_curve(points, span), points, WHITE, points)


def _without_wild_values(sample: Sample) -> Sample:
    """Leave out what a division by nearly zero or a marker put among the measurements."""
    some = sample.some_values
    low, high = np.quantile(some, [0.01, 0.99])
    reach = WILD * (high - low)
    if not reach or (some == some.round()).all():
        return sample
    is_wild = (sample.frames < low - reach) | (sample.frames > high + reach)
    if not is_wild.any():
        return sample
    gaps = np.where(is_wild.any(axis=0), np.nan, 0)
    return Sample(sample.level + gaps, sample.noise + gaps, sample.frames + gaps, sample.lag)


def _piles_up(sample: Sample, highest: float) -> bool:
    """A limit collects more pixels than the values just under it. A chance maximum does not."""
    some = np.sort(sample.some_values[sample.some_values < highest])
    # Most of the sample is far too dim to matter, and would be slow to rank.
    dimmest = some[-2 * BRIGHTEST_PIXELS] if len(some) > 2 * BRIGHTEST_PIXELS else -np.inf
    values = sample.frames[sample.frames >= dimmest]
    at_top = np.count_nonzero(values == highest)
    if at_top <= FEWEST_SATURATED:
        return False
    below = values[values < highest]
    rank = min(len(below), BRIGHTEST_PIXELS)
    threshold = np.partition(below, -rank)[-rank]
    _, populations = np.unique(below[below >= threshold], return_counts=True)
    return at_top > FEWEST_SATURATED + 2 * populations[-4:].max()


@kernel
def _extremes_and_mean(values: Doubles) -> tuple[float, float, float, float]:
    """The lowest value, the least above zero, the highest and the mean, in one pass. NaN aside."""
    lowest = least_positive = np.inf
    highest = -np.inf
    total = 0.0
    count = 0
    for index in range(len(values)):
        value = values[index]
        is_measured = not np.isnan(value)
        lowest = min(lowest, value if is_measured else np.inf)
        least_positive = min(least_positive, value if value > 0 else np.inf)
        highest = max(highest, value if is_measured else -np.inf)
        total += value if is_measured else 0.0
        count += is_measured
    return lowest, least_positive, highest, total / count


def _counts_photons(values: np.ndarray, step: float, points: Points) -> bool:
    """Whole multiples of one step, with Poisson's variance: then gain and zero are exact."""
    lit = points.level > 0
    if not lit.any():
        return False
    fano_factor = np.median(points.variance[lit] / (step * points.level[lit]))
    is_poisson = abs(fano_factor - 1) < POISSON_TOLERANCE + points.error.min()
    photons = values[:: len(values) // WHOLE_NUMBERS_TESTED + 1] / step
    return is_poisson and np.allclose(photons, photons.round(), atol=1e-3, equal_nan=True)
