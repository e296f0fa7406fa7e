"""`Pooling.forward` on the CPU, without gradients.

A "side" is the frames of one ring that lie before the centre, or after it, numbered as in `Rings`.
Counts are (frame, side, Y, X), or (frame, side, 1, X) where one row serves for all.
"""

import math
from functools import partial

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel, unsigned
from photoncraft.compiled.simd import LANES, Vector, load, store
from photoncraft.compiled.threads import in_bands, in_groups
from photoncraft.networks._kernels import pyramid_cpu as pyramid
from photoncraft.networks._kernels.convolution_cpu import (
    FIRST_FREE_PLANE,
    INSIDE,
    MOST_GROUP_PIXELS,
    OUTPUTS,
    PackedNetwork,
    Workspace,
    row_start,
    workspace,
)
from photoncraft.networks.pooling import (
    BINNED_PIXELS,
    BRIGHTNESS_BOX,
    DARK_PHOTONS,
    DETAIL_BOX,
    FEATURE_COUNT,
    RING_SCALE,
    SIDES,
    STATE_CHANNELS,
    Pooling,
    RingFeatures,
)
from photoncraft.temporal.rings import LEAST_COUNT, RINGS, Rings

# The binned planes of the workspace.
PHOTON_SUM = FIRST_FREE_PLANE
WEIGHT_SUM = PHOTON_SUM + 1
SQUARED_WEIGHT_SUM = WEIGHT_SUM + 1
POOLED_MEAN = SQUARED_WEIGHT_SUM + 1
JOINT_MEANS = POOLED_MEAN + 1  # for each side of this ring: the mean, were it pooled whole
BRIGHTNESS_NORM = JOINT_MEANS + SIDES  # 1 / the pixels of that box that lie in the image
DETAIL_NORM = BRIGHTNESS_NORM + 1
SIDE_MEANS = DETAIL_NORM + 1
SIDE_COUNTS = SIDE_MEANS + SIDES * len(RINGS)
GATES = SIDE_COUNTS + SIDES * len(RINGS)
INPUTS = GATES + SIDES * len(RINGS)
STATE = INPUTS + FEATURE_COUNT
PLANES = STATE + STATE_CHANNELS

CHANGE_FEATURES = INPUTS + RingFeatures._fields.index("change_before")  # and the one after
DETAIL_FEATURE = INPUTS + RingFeatures._fields.index("detail")
FRAMES_FEATURES = INPUTS + RingFeatures._fields.index("frames_before")  # likewise
WEIGHT_FEATURE = INPUTS + RingFeatures._fields.index("weight")
PHOTONS_FEATURE = INPUTS + RingFeatures._fields.index("photons")
DISTANCE_FEATURE = INPUTS + RingFeatures._fields.index("distance")

BLENDED_ROWS = 16  # at a time, so that each side is read in long runs

# The least work that is worth handing to another core.
BAND_ROWS = 16
LIGHT_BAND_PIXELS = 512 * LANES
HEAVY_BAND_PIXELS = 64 * LANES


@inlined
def _tanh(x: Vector) -> Vector:
    """Lambert's continued fraction at x / 2, then the doubling rule: good to 1e-6."""
    half = simd.at_most(simd.at_least(x * 0.5, -4.5), 4.5)
    square = half * half
    above = half * (135135 + square * (17325 + square * (378 + square)))
    below = 135135 + square * (62370 + square * (3150 + square * 28))
    return 2 * above * below / (above * above + below * below)


@inlined
def _log(x: Vector) -> Vector:
    """The series for 16 atanh, on the eighth root: good to 1e-5 from 1 to 65."""
    root = simd.sqrt(simd.sqrt(simd.sqrt(x)))
    ratio = (root - 1) / (root + 1)
    square = ratio * ratio
    tail = 16 / 5 + square * (16 / 7 + square * (16 / 9))
    return ratio * (16 + square * (16 / 3 + square * tail))


@inlined
def _compressed(score: Vector) -> Vector:
    return score / (2 + simd.magnitude(score) * 0.25)


@inlined
def _box_sum(floats: Flat, at: int, stride: int, size: int) -> Vector:
    radius = size // 2
    total = simd.splat(0)
    for y in range(-radius, radius + 1):
        for x in range(-radius, radius + 1):
            total = total + load(floats, at + y * stride + x)
    return total


@inlined
def _bin_row(space: Workspace, at: int, line: Flat) -> None:
    """From the sum of two rows, one row of a binned plane. An odd edge is repeated."""
    line[-1] = line[-2]
    for x in range(space.width):
        total = line[unsigned(2 * x)] + line[unsigned(2 * x + 1)]
        space.floats[unsigned(at + x)] = total * float32(1 / BINNED_PIXELS)


@kernel
def _bin(
    space: Workspace, frames: Floats, means: Floats, counts: Floats, top: int, bottom: int
) -> None:
    """Bin the frames and the sides into rows top..bottom, as `Rings.binned` does."""
    floats = space.floats
    _, height, width = frames.shape
    last_count = counts.shape[2] - 1
    line = np.empty(width + 1, float32)
    count_line = np.empty(width + 1, float32)
    for frame in range(len(frames)):
        for y in range(top, bottom):
            upper = unsigned(2 * y)
            lower = unsigned(min(2 * y + 1, height - 1))
            for x in range(width):
                line[x] = frames[frame, upper, x] + frames[frame, lower, x]
            _bin_row(space, row_start(space, PHOTON_SUM, frame, y), line)
        for side in range(counts.shape[1]):
            mean = means[frame, side]
            count = counts[frame, side]
            for y in range(top, bottom):
                upper = unsigned(2 * y)
                lower = unsigned(min(2 * y + 1, height - 1))
                upper_counts = unsigned(min(2 * y, last_count))
                lower_counts = unsigned(min(2 * y + 1, last_count))
                for x in range(width):
                    above = count[upper_counts, x]
                    below = count[lower_counts, x]
                    line[x] = mean[upper, x] * above + mean[lower, x] * below
                    count_line[x] = above + below
                sums = row_start(space, SIDE_MEANS + side, frame, y)
                binned_counts = row_start(space, SIDE_COUNTS + side, frame, y)
                _bin_row(space, sums, line)
                _bin_row(space, binned_counts, count_line)
                for x in range(space.width):
                    least = max(floats[unsigned(binned_counts + x)], float32(LEAST_COUNT))
                    floats[unsigned(sums + x)] /= least


@kernel
def _start(space: Workspace, start: int, stop: int) -> None:
    """Begin with the centre frame alone, and no state."""
    floats = space.floats
    plane = space.plane
    for at in range(space.origin + start, space.origin + stop, LANES):
        store(floats, WEIGHT_SUM * plane + at, simd.splat(1))
        store(floats, SQUARED_WEIGHT_SUM * plane + at, simd.splat(1))
        for norm, box in ((BRIGHTNESS_NORM, BRIGHTNESS_BOX), (DETAIL_NORM, DETAIL_BOX)):
            pixels = _box_sum(floats, INSIDE * plane + at, space.stride, box)
            store(floats, norm * plane + at, 1 / simd.at_least(pixels, 1))
        for channel in range(STATE_CHANNELS):
            store(floats, (STATE + channel) * plane + at, simd.splat(0))


@kernel
def _update_sums(space: Workspace, ring: int, start: int, stop: int) -> None:
    """Add the ring before this one through its gates, and form the means that features smooth."""
    floats = space.floats
    plane = space.plane
    for at in range(space.origin + start, space.origin + stop, LANES):
        inside = load(floats, INSIDE * plane + at)
        photons = load(floats, PHOTON_SUM * plane + at)
        weights = load(floats, WEIGHT_SUM * plane + at)
        squared_weights = load(floats, SQUARED_WEIGHT_SUM * plane + at)
        for side in range(SIDES * max(ring - 1, 0), SIDES * ring):
            gate = load(floats, (GATES + side) * plane + at)
            weight = gate * load(floats, (SIDE_COUNTS + side) * plane + at)
            photons = photons + weight * load(floats, (SIDE_MEANS + side) * plane + at)
            weights = weights + weight
            squared_weights = squared_weights + weight * gate
        store(floats, PHOTON_SUM * plane + at, photons)
        store(floats, WEIGHT_SUM * plane + at, weights)
        store(floats, SQUARED_WEIGHT_SUM * plane + at, squared_weights)
        store(floats, POOLED_MEAN * plane + at, inside * photons / weights)
        for side in range(SIDES):
            count = load(floats, (SIDE_COUNTS + SIDES * ring + side) * plane + at)
            mean = load(floats, (SIDE_MEANS + SIDES * ring + side) * plane + at)
            joint_mean = (photons + count * mean) / (weights + count)
            store(floats, (JOINT_MEANS + side) * plane + at, inside * joint_mean)


@kernel
def _features(space: Workspace, ring: int, start: int, stop: int) -> None:
    """Work out `RingFeatures`. They are zero in the gaps, as the convolutions need."""
    floats = space.floats
    plane = space.plane
    stride = space.stride
    for at in range(space.origin + start, space.origin + stop, LANES):
        inside = load(floats, INSIDE * plane + at)
        weights = load(floats, WEIGHT_SUM * plane + at)
        mean = load(floats, POOLED_MEAN * plane + at)
        relative_variance = load(floats, SQUARED_WEIGHT_SUM * plane + at) / (weights * weights)
        variance = simd.splat(0)
        for side in range(SIDES):
            count = load(floats, (SIDE_COUNTS + SIDES * ring + side) * plane + at)
            brightness = _box_sum(floats, (JOINT_MEANS + side) * plane + at, stride, BRIGHTNESS_BOX)
            brightness = brightness * load(floats, BRIGHTNESS_NORM * plane + at)
            brightness = simd.at_least(brightness, 0) + DARK_PHOTONS / (weights + count)
            side_variance = brightness * (1 / BINNED_PIXELS)
            variance = variance + side_variance * (1 / SIDES)

            side_mean = load(floats, (SIDE_MEANS + SIDES * ring + side) * plane + at)
            difference = (side_mean - mean) * simd.at_most(count, 1)  # zero for a missing side
            difference_variance = side_variance * (1 / simd.at_least(count, 1) + relative_variance)
            change = _compressed(difference / simd.sqrt(difference_variance))
            store(floats, (CHANGE_FEATURES + side) * plane + at, inside * change)
            store(floats, (FRAMES_FEATURES + side) * plane + at, inside * _log(1 + count / weights))

        surroundings = _box_sum(floats, POOLED_MEAN * plane + at, stride, DETAIL_BOX)
        surroundings = surroundings * load(floats, DETAIL_NORM * plane + at)
        detail = (mean - surroundings) / simd.sqrt(variance * relative_variance)
        root = simd.sqrt(variance * weights)  # tanh(log(x) / 4) is (root - 1) / (root + 1)
        store(floats, DETAIL_FEATURE * plane + at, inside * _compressed(detail))
        store(floats, WEIGHT_FEATURE * plane + at, inside * _log(weights) * 0.5)
        store(floats, PHOTONS_FEATURE * plane + at, inside * (root - 1) / (root + 1))
        store(floats, DISTANCE_FEATURE * plane + at, inside * (ring * RING_SCALE))


@kernel
def _activate(space: Workspace, ring: int, start: int, stop: int) -> None:
    """Turn the last layer's outputs into this ring's gates, and the state for the next."""
    floats = space.floats
    plane = space.plane
    for channel in range(SIDES + STATE_CHANNELS):
        is_gate = channel < SIDES
        target = GATES + SIDES * ring + channel if is_gate else STATE + channel - SIDES
        for at in range(space.origin + start, space.origin + stop, LANES):
            value = _tanh(load(floats, (OUTPUTS + channel) * plane + at))
            if is_gate:  # sigmoid(2 x) is (tanh(x) + 1) / 2
                value = (value * 0.5 + 0.5) * load(floats, INSIDE * plane + at)
            store(floats, target * plane + at, value)


@kernel
def _blend(
    space: Workspace,
    frames: Floats,
    means: Floats,
    counts: Floats,
    pooled: Floats,
    relative_variance: Floats,
    top: int,
    bottom: int,
) -> None:
    """Pool rows top..bottom at full resolution, through the enlarged gates."""
    width = frames.shape[2]
    blend, gates = pyramid.row_buffers(width)
    photons, weights, squared_weights = np.empty((3, BLENDED_ROWS, width), float32)
    for frame in range(len(frames)):
        for first in range(top, bottom, BLENDED_ROWS):
            rows = min(BLENDED_ROWS, bottom - first)
            photons.fill(0)
            weights.fill(1)
            squared_weights.fill(1)
            for side in range(counts.shape[1]):
                mean = means[frame, side]
                count = counts[frame, side]
                for row in range(rows):
                    y = first + row
                    near_row, far_row = pyramid.neighbours(y, space.height)
                    near = row_start(space, GATES + side, frame, near_row)
                    far = row_start(space, GATES + side, frame, far_row)
                    pyramid.enlarge_row(space.floats, near, far, space.width, blend, gates)
                    count_row = unsigned(min(y, len(count) - 1))
                    for x in range(width):
                        weight = gates[x] * count[count_row, x]
                        photons[row, x] += weight * mean[unsigned(y), x]
                        squared_weights[row, x] += weight * gates[x]
                        weights[row, x] += weight
            for row in range(rows):
                at = unsigned(first + row)
                for x in range(width):
                    share = float32(1) / weights[row, x]
                    pooled[frame, at, x] = (frames[frame, at, x] + photons[row, x]) * share
                    relative_variance[frame, at, x] = squared_weights[row, x] * share * share


class FusedPooling:
    """A pooling network's weights, packed once."""

    def __init__(self, pooling: Pooling) -> None:
        self._network = PackedNetwork.of_dilated(pooling)

    def __call__(self, frames: Tensor, rings: Rings) -> tuple[Tensor, Tensor]:
        """As `Pooling.forward`. Each core takes whole frames where there are several."""
        count, _, height, width = frames.shape
        planes = np.ascontiguousarray(frames.numpy()[:, 0])
        pooled, relative_variance = np.empty((2, *planes.shape), float32)

        def pool(group: slice) -> None:
            means = np.ascontiguousarray(rings.means.numpy()[group])
            counts = rings.counts.numpy()[group]
            self._pool(planes[group], means, counts, pooled[group], relative_variance[group])

        in_groups(pool, count, MOST_GROUP_PIXELS // (height * width))
        return torch.from_numpy(pooled[:, None]), torch.from_numpy(relative_variance[:, None])

    def _pool(
        self,
        frames: Floats,
        means: Floats,
        counts: Floats,
        pooled: Floats,
        relative_variance: Floats,
    ) -> None:
        sides = counts.shape[1]
        while sides and not counts[:, sides - SIDES : sides].any():
            sides -= SIDES
        if not sides:
            pooled[:] = frames
            relative_variance[:] = 1
            return
        counts = counts[:, :sides]  # the empty rings beyond cost nothing
        if counts.shape[3] == 1:
            counts = counts.repeat(frames.shape[2], 3)
        counts = np.ascontiguousarray(counts)
        height, width = (math.ceil(side / 2) for side in frames.shape[1:])
        space = workspace("pooling", (len(frames), height, width), PLANES)
        in_bands(partial(_bin, space, frames, means, counts), height, BAND_ROWS)
        in_bands(partial(_start, space), space.length, LIGHT_BAND_PIXELS)
        for ring in range(sides // SIDES):
            in_bands(partial(_update_sums, space, ring), space.length, LIGHT_BAND_PIXELS)
            in_bands(partial(_features, space, ring), space.length, HEAVY_BAND_PIXELS)
            self._network.run(space, INPUTS)
            in_bands(partial(_activate, space, ring), space.length, LIGHT_BAND_PIXELS)
        blend = partial(_blend, space, frames, means, counts, pooled, relative_variance)
        in_bands(blend, frames.shape[1], BAND_ROWS)
