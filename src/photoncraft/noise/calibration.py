"""Measuring a detector's noise from the data alone."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack, as_stack, movies
from photoncraft.errors import GuessedAxesWarning, InputError
from photoncraft.noise.blocks import FEWEST_BLOCKS, Fit, fit_blocks
from photoncraft.noise.model import UNCORRELATED, NoiseModel, noise_models
from photoncraft.noise.sampling import Plane, Sample, blocks, draw_sample
from photoncraft.noise.spectrum import WHITE, correlation_of, spread_of
from photoncraft.noise.transfer_curve import Points, TransferCurve, fit_curve

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

BRIGHTEST_PIXELS = 200  # under the highest value, which it is compared with
POISSON_TOLERANCE = 0.1  # of the variance, beyond chance. The next candidate gain is 100% away
WHOLE_NUMBERS_TESTED = 100_000
PIXELS_IN_BIN = 100  # where there are no blocks: their variance is then good to 14%
MOST_PIXEL_BINS = 12


def calibrate(array: ArrayLike, *, axes: str | None = None) -> NoiseModel:
    """Measure one channel's noise, from a time-lapse or a single frame.

    Parameters
    ----------
    array : numpy.ndarray, dask.array.Array or Stack
        The raw data of one channel, in the detector's own units. About two million pixels of it
        are measured, whatever its size.
    axes : str, optional
        A letter for each axis, such as "TYX". By default from the metadata, else guessed from
        the shape, with a `GuessedAxesWarning`.

    Returns
    -------
    NoiseModel
        The gain, zero level, correlation and saturation that the data shows.

    Raises
    ------
    InputError
        If the array is not an image, or has several channels.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> light = np.broadcast_to(np.linspace(5, 50, 128), (10, 128, 128))
    >>> counts = 100 + 2 * np.random.default_rng(0).poisson(light)
    >>> noise = pc.calibrate(counts, axes="TYX")
    >>> round(noise.gain, 1), round(noise.offset)
    (2.0, 100)
    """
    stack = as_stack(array)
    layout = stack.layout(axes)
    if layout.channels > 1:
        raise InputError(
            f"Each channel has its own noise, and axes {layout} make {layout.channels} channels: "
            "calibrate one at a time, or pass axes= if these are not channels."
        )
    if layout.guess:
        warnings.warn(f"The axes were taken to be {layout}.", GuessedAxesWarning, stacklevel=2)
    return calibrate_channels(stack, layout)[0]


def calibrate_channels(stack: Stack, layout: Layout) -> list[NoiseModel]:
    """A noise model for each channel."""
    return [measure_noise(planes) for planes in _planes_by_channel(stack, layout)]


def calibrate_together(stacks: list[Stack], axes: str | None) -> list[NoiseModel] | None:
    """A noise model for each channel, from all the stacks at once. None if there are none."""
    if not stacks:
        return None
    by_stack = [_planes_by_channel(stack, stack.layout(axes)) for stack in stacks]
    if len({len(channels) for channels in by_stack}) > 1:
        raise InputError(
            "These files differ in their number of channels, so they cannot share a noise model."
        )
    return [
        measure_noise([plane for planes in channel for plane in planes])
        for channel in zip(*by_stack, strict=True)
    ]


def _planes_by_channel(stack: Stack, layout: Layout) -> list[list[Plane]]:
    planes: list[list[Plane]] = [[] for _ in range(layout.channels)]
    for movie in movies(stack, layout, layout.find("S")):
        for colour, channel in enumerate(movie.channels):
            planes[channel].append(Plane(movie, colour))
    return planes


def noise_for(
    stack: Stack, layout: Layout, given: NoiseModel | Sequence[NoiseModel] | None
) -> list[NoiseModel]:
    """A noise model for each channel: those given, else measured."""
    models = noise_models(given)
    if models is None:
        return calibrate_channels(stack, layout)
    if len(models) not in (1, layout.channels):
        raise InputError(
            f"There are {len(models)} noise models for {layout.channels} channels: "
            "give one, or one each."
        )
    return list(models) * (layout.channels // len(models))


def measure_noise(planes: list[Plane]) -> NoiseModel:
    """The noise model of planes that come from one detector."""
    sample = draw_sample(planes)
    if sample is None or not np.isfinite(sample.level).any():
        return NoiseModel(gain=1, typical_level=0)
    values = sample.frames[np.isfinite(sample.frames)]
    lowest = values.min()
    highest = values.max()
    if lowest == highest:
        return NoiseModel(gain=1, offset=lowest, typical_level=lowest)
    saturation = highest if _piles_up(values, highest) else None
    whole_blocks = np.isfinite(blocks(sample.noise)).all(axis=(-2, -1)).sum()
    if whole_blocks < FEWEST_BLOCKS:
        points = _points_from_few_pixels(sample)
        fit = Fit(fit_curve(points, highest - lowest), points, WHITE, points)
    else:
        fit = fit_blocks(sample, saturation, lowest, highest - lowest)
    if lowest == 0 and _counts_photons(values, fit.band_points):
        exact = TransferCurve(gain=values[values > 0].min(), zero=0)
        fit = Fit(exact, fit.band_points, WHITE, fit.band_points)
    is_white = (fit.spectrum == 1).all()
    return NoiseModel(
        gain=fit.curve.gain,
        offset=fit.curve.zero,
        spread=spread_of(fit.spectrum),
        correlation=UNCORRELATED if is_white else correlation_of(fit.spectrum).round(3).tolist(),
        lag=sample.lag,
        saturation=saturation,
        typical_level=values.mean(),
        measured=tuple(zip(fit.points.level, fit.points.variance, strict=True)),
    )


def _piles_up(values: np.ndarray, highest: float) -> bool:
    """A limit collects more pixels than the values just under it. A chance maximum does not."""
    below = values[values < highest]
    rank = min(len(below), BRIGHTEST_PIXELS)
    threshold = np.partition(below, -rank)[-rank]
    _, populations = np.unique(below[below >= threshold], return_counts=True)
    by_chance = 3 + 2 * populations[-4:].max()
    return np.count_nonzero(values == highest) > by_chance


def _counts_photons(values: np.ndarray, points: Points) -> bool:
    """Whole multiples of one step, with Poisson's variance: then gain and zero are exact."""
    lit = points.level > 0
    if not lit.any():
        return False
    step = values[values > 0].min()
    fano_factor = np.median(points.variance[lit] / (step * points.level[lit]))
    is_poisson = abs(fano_factor - 1) < POISSON_TOLERANCE + points.error.min()
    photons = values[:: len(values) // WHOLE_NUMBERS_TESTED + 1] / step
    return is_poisson and np.allclose(photons, photons.round(), atol=1e-3)


def _points_from_few_pixels(sample: Sample) -> Points:
    """For images too small or too full of gaps for blocks: single pixels, taken as white noise."""
    if sample.is_still:
        lines = sample.level if sample.level.shape[2] > 1 else sample.level.mT
        values = lines[np.isfinite(lines)]
        level = (values[1:] + values[:-1]) / 2
        noise = np.diff(values) / 2**0.5
    else:
        known = np.isfinite(sample.noise)
        level = sample.level[known]
        noise = sample.noise[known]
    count = int(np.clip(len(level) // PIXELS_IN_BIN, 1, MOST_PIXEL_BINS))
    bins = np.array_split(np.argsort(level), count)
    return Points(
        level=np.array([level[members].mean() for members in bins]),
        variance=np.array([(noise[members] ** 2).mean() for members in bins]),
        error=np.sqrt([2 / len(members) for members in bins]),
    )
