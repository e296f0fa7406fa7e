"""Measuring a detector's noise from the data alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack, as_stack, movies
from photoncraft.errors import InputError
from photoncraft.noise.blocks import FEWEST_BLOCKS, Fit, fit_blocks
from photoncraft.noise.line import Line, Points, fit_line
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.sampling import RADIUS, Plane, Sample, blocks, draw_sample
from photoncraft.noise.spectrum import correlation_of, spread_of


def calibrate(array: Any, *, axes: str | None = None) -> NoiseModel:
    """Measure the gain, zero level and correlation of one channel's noise, from a time-lapse or a single frame."""
    stack = as_stack(array)
    layout = stack.layout(axes)
    if layout.channels > 1:
        raise InputError(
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
        raise InputError(
            "These files differ in their number of channels, so they cannot share a noise model."
        )
    return [
        measure_noise([plane for planes in channel for plane in planes])
        for channel in zip(*each, strict=True)
    ] or None


def _planes_by_channel(stack: Stack, layout: Layout) -> list[list[Plane]]:
    planes: list[list[Plane]] = [[] for _ in range(layout.channels)]
    for movie in movies(stack, layout, layout.find("S")):
        for index, channel in enumerate(movie.channels):
            planes[channel].append(Plane(movie, index))
    return planes


def noise_for(
    stack: Stack, layout: Layout, given: NoiseModel | Sequence[NoiseModel] | None
) -> list[NoiseModel]:
    """A noise model for each channel: those given, else measured."""
    if given is None:
        return calibrate_channels(stack, layout)
    models = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(model, NoiseModel) for model in models):
        raise InputError("noise must be a NoiseModel, or a list with one for each channel.")
    if len(models) not in (1, layout.channels):
        raise InputError(
            f"There are {len(models)} noise models for {layout.channels} channels. Give one, or one each."
        )
    return [
        model
        for model in models * (layout.channels // len(models))
        if isinstance(model, NoiseModel)
    ]


def measure_noise(planes: list[Plane]) -> NoiseModel:
    sample = draw_sample(planes)
    if sample is None or not np.isfinite(sample.level).any():
        return NoiseModel(gain=1, typical_level=0)
    values = sample.frames[np.isfinite(sample.frames)]
    lowest, highest, typical = values.min(), values.max(), values.mean()
    if lowest == highest:
        return NoiseModel(gain=1, offset=lowest, typical_level=lowest)
    saturation = highest if _piles_up(values, highest) else None
    white = np.ones(RADIUS.shape)
    if np.isfinite(blocks(sample.noise)).all((-2, -1)).sum() < FEWEST_BLOCKS:
        points = _points_from_few_pixels(sample)
        fit = Fit(fit_line(points, highest - lowest), points, white, points)
    else:
        fit = fit_blocks(sample, saturation, lowest, highest - lowest)
    if lowest == 0 and _counts_photons(values, fit.fine_points):
        fit = Fit(Line(values[values > 0].min(), 0), fit.fine_points, white, fit.fine_points)
    return NoiseModel(
        gain=fit.line.gain,
        offset=fit.line.zero,
        spread=spread_of(fit.spectrum),
        correlation=((1,),)
        if (fit.spectrum == 1).all()
        else correlation_of(fit.spectrum).round(3).tolist(),
        lag=sample.lag,
        saturation=saturation,
        typical_level=typical,
        measured=tuple(zip(fit.points.level, fit.points.variance, strict=True)),
    )


def _piles_up(values: np.ndarray, highest: float) -> bool:
    """A limit collects more pixels than the values just under it. The brightest of sparse counts does not."""
    below = values[values < highest]
    top = np.partition(below, -min(len(below), 200))[-200:].min()
    return (
        np.count_nonzero(values == highest)
        > 3 + 2 * np.unique(below[below >= top], return_counts=True)[1][-4:].max()
    )


def _counts_photons(values: np.ndarray, points: Points) -> bool:
    """Whole multiples of one step, with Poisson's variance: then gain and zero are known exactly."""
    step, lit = values[values > 0].min(), points.level > 0
    if not lit.any():
        return False
    ratio = np.median(points.variance[lit] / (step * points.level[lit]))
    steps = values[:: len(values) // 100_000 + 1] / step
    return abs(ratio - 1) < 0.1 + points.error.min() and np.allclose(
        steps, steps.round(), atol=1e-3
    )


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
    levels, variances = np.array(
        [(level[known][g].mean(), (noise[known][g] ** 2).mean()) for g in groups]
    ).T
    return Points(levels, variances, np.sqrt(2 / np.array([len(group) for group in groups])))
