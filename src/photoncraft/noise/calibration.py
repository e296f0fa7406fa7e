"""Measuring a detector's noise from the data alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from photoncraft.axes import Layout
from photoncraft.noise.line import Blocks, Line, Points, binned, fit_line
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.sampling import FINEST, RADIUS, Plane, Sample, block_power, blocks, draw_sample
from photoncraft.noise.spectrum import COARSE, OBLIQUE, around, correlation_of, has_stripes, noise_spectrum, sparse_spectrum, spread_of
from photoncraft.stack import Stack, as_stack, movies

MIDDLE = (RADIUS > 2) & (RADIUS < 6) & (np.minimum(*np.indices(RADIUS.shape)) > 0)
FEWEST_BLOCKS = 12
MOST_CLIPPED = 0.02  # of a block's pixels


def calibrate(array: Any, *, axes: str | None = None) -> NoiseModel:
    """Measure the gain, zero level and correlation of one channel's noise, from a time-lapse or a single frame."""
    stack = as_stack(array)
    layout = stack.layout(axes)
    if layout.channels > 1:
        raise ValueError(
            f"Each channel has its own noise, and axes {layout} make {layout.channels} channels. "
            "Calibrate one at a time, or pass axes= if these are not channels."
        )
    return calibrate_channels(stack, layout)[0]


def calibrate_channels(stack: Stack, layout: Layout) -> list[NoiseModel]:
    return [measure_noise(planes) for planes in _planes_by_channel(stack, layout)]


def calibrate_together(stacks: list[Stack], axes: str | None) -> list[NoiseModel] | None:
    """One noise model for each channel, from all the stacks at once. None if there are none."""
    each = [_planes_by_channel(stack, stack.layout(axes)) for stack in stacks]
    if len({len(channels) for channels in each}) > 1:
        raise ValueError("These files differ in their number of channels, so they cannot share a noise model.")
    return [measure_noise([plane for planes in channel for plane in planes]) for channel in zip(*each, strict=True)] or None


def _planes_by_channel(stack: Stack, layout: Layout) -> list[list[Plane]]:
    planes: list[list[Plane]] = [[] for _ in range(layout.channels)]
    for movie in movies(stack, layout, layout.find("S")):
        for index, channel in enumerate(movie.channels):
            planes[channel].append(Plane(movie, index))
    return planes


def noise_for(stack: Stack, layout: Layout, given: NoiseModel | Sequence[NoiseModel] | None) -> list[NoiseModel]:
    """A noise model for each channel: those given, else measured."""
    if given is None:
        return calibrate_channels(stack, layout)
    models = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(model, NoiseModel) for model in models):
        raise ValueError("noise must be a NoiseModel, or a list with one for each channel.")
    if len(models) not in (1, layout.channels):
        raise ValueError(f"There are {len(models)} noise models for {layout.channels} channels. Give one, or one each.")
    return [model for model in models * (layout.channels // len(models)) if isinstance(model, NoiseModel)]


def measure_noise(planes: list[Plane]) -> NoiseModel:
    sample = draw_sample(planes)
    if sample is None or not np.isfinite(sample.level).any():
        return NoiseModel(gain=1, typical_level=0)
    values = sample.frames[np.isfinite(sample.frames)]
    lowest, highest, typical = values.min(), values.max(), values.mean()
    if lowest == highest:
        return NoiseModel(gain=1, offset=lowest, typical_level=lowest)
    saturation = highest if _piles_up(values, highest) else None
    whole_blocks = np.isfinite(blocks(sample.noise)).all((-2, -1)).sum()
    if whole_blocks < FEWEST_BLOCKS:
        points, spectrum = _points_from_few_pixels(sample), np.ones(RADIUS.shape)
        line = fit_line(points, highest - lowest)
    else:
        line, points, spectrum = _fit_blocks(sample, saturation, lowest, highest - lowest)
    if lowest == 0 and _counts_photons(values, points):
        line, spectrum = Line(values[values > 0].min(), 0), np.ones_like(spectrum)
    return NoiseModel(
        gain=line.gain * spectrum.mean(),
        offset=line.zero,
        spread=spread_of(spectrum),
        correlation=((1,),) if (spectrum == 1).all() else correlation_of(spectrum).round(3).tolist(),
        lag=sample.lag,
        saturation=saturation,
        typical_level=typical,
        measured=tuple(zip(points.level, points.variance * spectrum.mean(), strict=True)),
    )


def _piles_up(values: np.ndarray, highest: float) -> bool:
    """A limit collects more pixels than the values just under it. The brightest of sparse counts does not."""
    below = values[values < highest]
    top = np.partition(below, -min(len(below), 200))[-200:].min()
    return np.count_nonzero(values == highest) > 3 + 2 * np.unique(below[below >= top], return_counts=True)[1][-4:].max()


def _counts_photons(values: np.ndarray, points: Points) -> bool:
    """Whole multiples of one step, with Poisson's variance: then gain and zero are known exactly."""
    step, lit = values[values > 0].min(), points.level > 0
    ratio = np.median(points.variance[lit] / (step * points.level[lit]))
    steps = values[:: len(values) // 100_000 + 1] / step
    return abs(ratio - 1) < 0.1 + points.error.min() and np.allclose(steps, steps.round(), atol=1e-3)


def _fit_blocks(sample: Sample, saturation: float | None, floor: float, span: float) -> tuple[Line, Points, np.ndarray]:
    """The line of one band's power, the points behind it, and the whole spectrum relative to that band."""
    level, power = blocks(sample.level).mean((-2, -1)), block_power(sample.noise)
    at_top, at_floor = (blocks(sample.frames == limit).mean((0, -2, -1)) for limit in (saturation, floor))
    whole = np.isfinite(level)
    usable = whole & (at_top <= max(MOST_CLIPPED, np.sort(at_top[whole])[FEWEST_BLOCKS - 1]))
    brightness, unrest = _brightness(level), power[..., COARSE].mean(-1)
    is_sparse = usable & (around(at_floor) > 0.2) & (at_floor > 0.05)
    unclipped = usable & (brightness > _last_clipped(brightness[usable], at_floor[usable]))
    # The finest detail holds least of the scene. Smoothing leaves too little noise there, and then the middle serves.
    for band in (FINEST, MIDDLE):
        measured = Blocks(level, power[..., band].mean(-1), brightness, unrest, is_sparse)
        points = binned(measured.where(usable), band.sum())
        line, chosen = fit_line(points, span), usable
        if max(FEWEST_BLOCKS, usable.sum() / 20) <= unclipped.sum() < usable.sum():
            # A floor bends the line, unless it is the natural one of zero photons.
            upper = binned(measured.where(unclipped), band.sum())
            if np.median(abs(np.log(line(upper.level) / upper.variance.clip(1e-300)))[-8:]) > 0.12:
                line, points, chosen = fit_line(upper, span), upper, unclipped
        if chosen is unclipped or at_floor[usable].mean() > MOST_CLIPPED:
            line = line._replace(zero=min(line.zero, floor))
        expected = np.maximum(line(level), 0.01 * points.variance.mean() + 1e-300)
        if is_sparse.sum() > 0.8 * usable.sum() and unrest[is_sparse].any():
            dim = is_sparse & (brightness <= np.quantile(brightness[is_sparse & (unrest > 0)], 0.7))
            spectrum = sparse_spectrum(power[dim], expected[dim], band)
        else:
            spectrum = noise_spectrum(power, expected, chosen, band)
            if has_stripes(spectrum):  # neighbours share a stripe, so choosing calm ones would favour weak stripes
                spectrum = noise_spectrum(power, expected, chosen, band, telling=OBLIQUE)
        if spectrum.mean() < 40:
            break
    return line, points, spectrum


def _last_clipped(brightness: np.ndarray, at_floor: np.ndarray) -> float:
    """The brightness up to which pixels often sit on the floor. Dropping blocks one by one would drop the noisiest."""
    parts = np.array_split(np.argsort(brightness), min(40, len(brightness) // 4))
    return max((brightness[part[-1]] for part in parts if at_floor[part].mean() > MOST_CLIPPED), default=-np.inf)


def _brightness(level: np.ndarray) -> np.ndarray:
    """The neighbours' level, except where a block stands out from it by far more than noise could."""
    nearby = around(level)
    distance = abs(level - nearby)
    return np.where(distance > 3 * np.nanquantile(distance, 0.85), level, nearby)


def _points_from_few_pixels(sample: Sample) -> Points:
    """For images too small or too full of gaps for blocks: single pixels' differences, taken as white noise."""
    level, noise = sample.level.ravel(), sample.noise.ravel()
    if sample.is_still:
        values = (sample.level if sample.level.shape[2] > 1 else sample.level.mT).ravel()
        values = values[np.isfinite(values)]
        level, noise = (values[1:] + values[:-1]) / 2, np.diff(values) / 2**0.5
    known = np.isfinite(noise)
    order = np.argsort(level[known])
    groups = np.array_split(order, int(np.clip(len(order) // 100, 1, 12)))
    levels, variances = np.array([(level[known][g].mean(), (noise[known][g] ** 2).mean()) for g in groups]).T
    return Points(levels, variances, np.sqrt(2 / np.array([len(group) for group in groups])))
