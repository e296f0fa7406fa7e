"""One stage of `diffusion.diffuse` as one CPU kernel, and its backward pass.

At each scale, planes are flat and lie in a mirrored margin of one less than the filters' size.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import (
    ZERO,
    Flat,
    Floats,
    StaticCount,
    inlined,
    kernel,
    unsigned,
)
from photoncraft.compiled.simd import LANES, SLACK, load, store
from photoncraft.networks._kernels import flux_cpu, winograd_flux_cpu
from photoncraft.networks._kernels import pyramid_cpu as pyramid
from photoncraft.networks._kernels.flux_cpu import PackedFilters
from photoncraft.networks.diffusion import ROOT_GUARD

LEAST_VARIANCE = 1e-20  # windows that wrap round a row's end must not divide by zero either


class Stage(NamedTuple):
    """One stage's weights."""

    size: StaticCount  # the side of a filter
    filters: PackedFilters
    filters_at_points: Floats  # for `winograd_flux_cpu`
    lam: float32
    floors: Floats  # (scale,)
    level: float  # stands in for the local mean, unless it is 0


class Measurement(NamedTuple):
    """What all the stages are given. The same layout holds its gradient."""

    photons: Floats  # (Y, X)
    variances: Floats  # (scale, flat): the mean relative variance in each window


class StageGradients(NamedTuple):
    """The gradients for one stage's weights."""

    filters: Floats  # (scale, flat), as `flux_cpu.packed_gradients` makes it
    lines: Floats  # likewise
    lam: Floats  # (1,)
    floors: Floats  # (scale,)


@kernel
def _local_noise(
    stage: Stage, scale: int, padded: Flat, stride: int, relative_variance: Flat
) -> tuple[Flat, Flat]:
    """Each window's mean photons, and the standard deviation of its noise."""
    floor = stage.floors[scale]
    level = stage.level
    means = pyramid.box_mean(stage.size, padded, stride)
    sigma = np.empty(len(means), float32)
    for at in range(0, len(means) - SLACK, LANES):
        variance = load(relative_variance, at)
        mean = simd.splat(level) if level else simd.at_least(load(means, at), 0) + floor * variance
        store(means, at, mean)
        store(sigma, at, simd.sqrt(simd.at_least(mean * variance, LEAST_VARIANCE)))
    return means, sigma


@inlined
def _add_enlarged(
    coarse: Flat,
    coarse_top: int,
    fine: Flat,
    top: int,
    bottom: int,
    fine_shape: tuple[int, int],
    margin: int,
) -> None:
    """Add a band of a coarse plane, doubled, to the band top..bottom of a fine one."""
    height, width = fine_shape
    stride = width + 2 * margin
    coarse_stride = width // 2 + 2 * margin
    origin = (margin - coarse_top) * coarse_stride + margin  # where coarse row 0 would start
    blend, line = pyramid.row_buffers(width)
    for y in range(top, bottom):
        near_row, far_row = pyramid.neighbours(y, height // 2)
        near = origin + near_row * coarse_stride
        far = origin + far_row * coarse_stride
        pyramid.enlarge_row(coarse, near, far, width // 2, blend, line)
        at = (y - top + margin) * stride + margin
        for x in range(width):
            fine[unsigned(at + x)] += line[x]


@kernel
def _total_flux(
    stage: Stage, variances: Floats, estimate: Floats, top: int, bottom: int
) -> tuple[Flat, Flat]:
    """For rows top..bottom, the flux summed over the scales, and the finest scale's local mean."""
    margin = len(stage.size) - 1
    coarsest = len(stage.floors) - 1
    coarse = np.empty(0, float32)
    coarse_top = 0
    for scale in range(coarsest, -1, -1):
        height = estimate.shape[0] >> scale
        width = estimate.shape[1] >> scale
        stride = width + 2 * margin
        # Enlarging reads one row beyond the band. A whole group rounds as the whole plane does.
        overlap = winograd_flux_cpu.ROWS if scale else 0
        first = max((top >> scale) - overlap, 0)
        last = min((bottom >> scale) + overlap, height)
        padded = pyramid.shrink_and_pad(estimate, scale, first, last, margin)
        relative_variance = variances[scale][first * stride :]
        means, sigma = _local_noise(stage, scale, padded, stride, relative_variance)
        if len(stage.size) == winograd_flux_cpu.SIZE:
            weights = stage.filters_at_points[scale]
            lines = stage.filters.lines[scale]
            total = winograd_flux_cpu.flux(padded, sigma, stride, weights, lines)
        else:
            total = flux_cpu.flux(stage.size, padded, sigma, stride, stage.filters, scale)
        if scale < coarsest:
            _add_enlarged(coarse, coarse_top, total, first, last, (height, width), margin)
        coarse = total
        coarse_top = first
    return total, means


@inlined
def _root(shifted: float32, weight: float32, positive: float32) -> float32:
    """The square root in `diffusion.poisson_step`."""
    return np.sqrt(shifted * shifted + float32(4) * weight * positive + float32(ROOT_GUARD))


@kernel
def forward(
    stage: Stage,
    measurements: Measurement,
    estimates: Floats,
    out: Floats,
    shifted_out: Floats,
    top: int,
    bottom: int,
) -> None:
    """Write rows top..bottom of each frame's next estimate to `out`. Each first axis is the frame.

    Unless it is empty, `shifted_out` gets what `diffusion.poisson_step` calls `shifted`, for
    `backward`.
    """
    margin = len(stage.size) - 1
    stride = out.shape[2] + 2 * margin
    lam = stage.lam
    is_training = shifted_out.size > 0
    for frame in range(len(out)):
        variances = measurements.variances[frame]
        total, means = _total_flux(stage, variances, estimates[frame], top, bottom)
        for y in range(top, bottom):
            flux = total[(y - top + margin) * stride + margin :]
            mean = means[(y - top + margin // 2) * stride + margin // 2 :]
            photons = measurements.photons[frame, y]
            before = estimates[frame, y]
            after = out[frame, y]
            for x in range(len(after)):
                weight = lam * mean[x]
                shifted = before[x] - flux[x] + lam * min(photons[x], ZERO) - weight
                root = _root(shifted, weight, max(photons[x], ZERO))
                after[x] = (shifted + root) * float32(1 / 2)
                if is_training:
                    shifted_out[frame, unsigned(y), x] = shifted


@kernel
def window_means(size: StaticCount, planes: Floats, out: Floats, first: int, stop: int) -> None:
    """Fill scales first..stop of `out` (frame, scale, flat) from (frame, scales or 1, Y, X)."""
    frames, count, height, width = planes.shape
    margin = len(size) - 1
    for frame in range(frames):
        for scale in range(first, stop):
            plane = planes[frame, scale if count > 1 else 0]
            padded = pyramid.shrink_and_pad(plane, scale, 0, height >> scale, margin)
            means = pyramid.box_mean(size, padded, (width >> scale) + 2 * margin)
            for at in range(len(means)):
                out[frame, scale, at] = means[at]


@kernel
def _poisson_step_backward(
    stage: Stage,
    photons: Floats,
    means: Flat,
    shifted: Floats,
    d_estimate: Floats,
    d_photons: Floats,
    d_means: Flat,
) -> tuple[Flat, float]:
    """Take `d_estimate` back through the step, and return the gradients for the flux and lambda."""
    height, width = photons.shape
    margin = len(stage.size) - 1
    stride = width + 2 * margin
    lam = stage.lam
    d_lam = 0.0
    d_total = np.zeros(len(d_means), float32)
    for y in range(height):
        for x in range(width):
            window = unsigned((y + margin // 2) * stride + margin // 2 + x)
            positive = max(photons[y, x], ZERO)
            weight = lam * means[window]
            over_root = d_estimate[y, x] / _root(shifted[y, x], weight, positive)
            d_shifted = (d_estimate[y, x] + shifted[y, x] * over_root) * float32(1 / 2)
            d_weight = positive * over_root - d_shifted
            d_photons[y, x] += weight * over_root if photons[y, x] > 0 else lam * d_shifted
            d_lam += d_weight * means[window] + d_shifted * min(photons[y, x], ZERO)
            d_estimate[y, x] = d_shifted
            d_means[window] = d_weight * lam
            d_total[unsigned((y + margin) * stride + margin + x)] = -d_shifted
    return d_total, d_lam


@kernel
def _local_noise_backward(
    stage: Stage,
    scale: int,
    relative_variance: Flat,
    means: Flat,
    sigma: Flat,
    d_relative_variance: Flat,
    d_means: Flat,
    d_sigma: Flat,
) -> float32:
    """Turn `d_means` into the gradient for the plain box mean, and return that for the floor."""
    floor = stage.floors[scale]
    level = stage.level
    d_floor = ZERO
    for at in range(len(means) - SLACK):
        d_variance = d_sigma[at] / (float32(2) * sigma[at])
        d_mean = ZERO if level else d_means[at] + d_variance * relative_variance[at]
        d_relative_variance[at] += d_variance * means[at] + d_mean * floor
        d_floor += d_mean * relative_variance[at]
        was_positive = means[at] > floor * relative_variance[at]
        d_means[at] = d_mean if was_positive else ZERO
    return d_floor


@kernel
def backward(
    stage: Stage,
    measurement: Measurement,
    estimate: Floats,
    shifted: Floats,
    d_stage: StageGradients,
    d_measurement: Measurement,
    d_estimate: Floats,
) -> None:
    """Turn `d_estimate` from the gradient for a stage's output into that for its input.

    It fills in `d_stage`, and adds to `d_measurement`. The flux is worked out anew, not stored.
    """
    size = stage.size
    margin = len(size) - 1
    d_total = np.empty(0, float32)
    for scale in range(len(stage.floors)):
        height = estimate.shape[0] >> scale
        width = estimate.shape[1] >> scale
        stride = width + 2 * margin
        variance = measurement.variances[scale]
        padded = pyramid.shrink_and_pad(estimate, scale, 0, height, margin)
        means, sigma = _local_noise(stage, scale, padded, stride, variance)

        d_means = np.zeros(len(padded), float32)
        if scale == 0:
            d_photons = d_measurement.photons
            d_total, d_stage.lam[0] = _poisson_step_backward(
                stage, measurement.photons, means, shifted, d_estimate, d_photons, d_means
            )
        else:
            d_total = pyramid.enlarge_backward(d_total, height, width, margin)

        d_filters = d_stage.filters[scale]
        d_lines = d_stage.lines[scale]
        d_padded, d_sigma = flux_cpu.flux_backward(
            size, padded, sigma, stride, stage.filters, scale, d_total, d_filters, d_lines
        )
        d_variance = d_measurement.variances[scale]
        d_stage.floors[scale] = _local_noise_backward(
            stage, scale, variance, means, sigma, d_variance, d_means, d_sigma
        )
        pyramid.box_mean_backward(size, d_means, stride, d_padded)
        pyramid.shrink_and_pad_backward(d_padded, scale, margin, d_estimate)
