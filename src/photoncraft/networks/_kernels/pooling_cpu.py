"""`Pooling.forward` on the CPU, without gradients.

A "side" is the frames of one ring that lie before the centre, or after it, numbered as in `Rings`.
Counts are (side, Y, X), or (side, 1, X) where one row serves for all.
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
from photoncraft.compiled.threads import in_bands, parallel
from photoncraft.networks._kernels import pyramid_cpu as pyramid
from photoncraft.networks._kernels.convolution_cpu import (
    FIRST_FREE_PLANE,
    INSIDE,
    OUTPUTS,
    PackedNetwork,
    Workspace,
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
def _bin_row(space: Workspace, plane: int, y: int, line: Flat) -> None:
    """From the sum of two rows, one row of a binned plane. An odd edge is repeated."""
    line[-1] = line[-2]
    at = plane * space.plane + space.origin + y * space.stride
    for x in range(space.width):
        total = line[unsigned(2 * x)] + line[unsigned(2 * x + 1)]
        space.floats[unsigned(at + x)] = total * float32(1 / BINNED_PIXELS)


@kernel
def _bin(
    space: Workspace, frame: Floats, means: Floats, counts: Floats, top: int, bottom: int
) -> None:
    """Bin the frame and the sides into rows top..bottom, as `Rings.binned` does."""
    floats = space.floats
    height, width = frame.shape
    line = np.empty(width + 1, float32)
    count_line = np.empty(width + 1, float32)
    for y in range(top, bottom):
        upper = frame[2 * y]
        lower = frame[min(2 * y + 1, height - 1)]
        for x in range(width):
            line[x] = upper[x] + lower[x]
        _bin_row(space, PHOTON_SUM, y, line)
    for side in range(len(means)):
        for y in range(top, bottom):
            upper = means[side, 2 * y]
            lower = means[side, min(2 * y + 1, height - 1)]
            upper_counts = counts[side, min(2 * y, counts.shape[1] - 1)]
            lower_counts = counts[side, min(2 * y + 1, counts.shape[1] - 1)]
            for x in range(width):
                line[x] = upper[x] * upper_counts[x] + lower[x] * lower_counts[x]
                count_line[x] = upper_counts[x] + lower_counts[x]
            _bin_row(space, SIDE_MEANS + side, y, line)
            _bin_row(space, SIDE_COUNTS + side, y, count_line)
            row = space.origin + y * space.stride
            sums = floats[(SIDE_MEANS + side) * space.plane + row :]
            binned_counts = floats[(SIDE_COUNTS + side) * space.plane + row :]
            for x in range(space.width):
                sums[x] /= max(binned_counts[x], float32(LEAST_COUNT))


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
    frame: Floats,
    means: Floats,
    counts: Floats,
    pooled: Floats,
    relative_variance: Floats,
    top: int,
    bottom: int,
) -> None:
    """Pool rows top..bottom at full resolution, through the enlarged gates."""
    width = frame.shape[1]
    blend, gates = pyramid.row_buffers(width)
    weights = np.empty(width, float32)
    for y in range(top, bottom):
        photons = pooled[y]
        squared_weights = relative_variance[y]
        for x in range(width):
            photons[x] = frame[y, x]
            weights[x] = 1
            squared_weights[x] = 1
        near_row, far_row = pyramid.neighbours(y, space.height)
        for side in range(len(means)):
            count = counts[side, min(y, counts.shape[1] - 1)]
            origin = (GATES + side) * space.plane + space.origin
            near = origin + near_row * space.stride
            far = origin + far_row * space.stride
            pyramid.enlarge_row(space.floats, near, far, space.width, blend, gates)
            mean = means[side, y]
            for x in range(width):
                weight = gates[x] * count[x]
                photons[x] += weight * mean[x]
                squared_weights[x] += weight * gates[x]
                weights[x] += weight
        for x in range(width):
            photons[x] /= weights[x]
            squared_weights[x] /= weights[x] * weights[x]


class FusedPooling:
    """A pooling network's weights, packed once."""

    def __init__(self, pooling: Pooling) -> None:
        self._network = PackedNetwork.of_dilated(pooling)

    def __call__(self, frames: Tensor, rings: Rings) -> tuple[Tensor, Tensor]:
        """As `Pooling.forward`. Each core takes whole frames where there are several."""
        pooled, relative_variance = np.empty((2, *frames.shape), float32)

        def pool(index: int) -> None:
            frame = np.ascontiguousarray(frames.numpy()[index, 0])
            means = np.ascontiguousarray(rings.means.numpy()[index])
            counts = rings.counts[index].expand(-1, -1, frame.shape[1]).contiguous().numpy()
            self._pool(frame, means, counts, pooled[index, 0], relative_variance[index, 0])

        parallel(pool, range(len(frames)))
        return torch.from_numpy(pooled), torch.from_numpy(relative_variance)

    def _pool(
        self,
        frame: Floats,
        means: Floats,
        counts: Floats,
        pooled: Floats,
        relative_variance: Floats,
    ) -> None:
        sides = len(counts)
        while sides and not counts[sides - SIDES : sides].any():
            sides -= SIDES
        if not sides:
            pooled[:] = frame
            relative_variance[:] = 1
            return
        means = means[:sides]  # the empty rings beyond cost nothing
        height, width = (math.ceil(side / 2) for side in frame.shape)
        space = workspace("pooling", height, width, PLANES)
        in_bands(partial(_bin, space, frame, means, counts), height, BAND_ROWS)
        in_bands(partial(_start, space), space.length, LIGHT_BAND_PIXELS)
        for ring in range(sides // SIDES):
            in_bands(partial(_update_sums, space, ring), space.length, LIGHT_BAND_PIXELS)
            in_bands(partial(_features, space, ring), space.length, HEAVY_BAND_PIXELS)
            self._network.run(space, INPUTS)
            in_bands(partial(_activate, space, ring), space.length, LIGHT_BAND_PIXELS)
        blend = partial(_blend, space, frame, means, counts, pooled, relative_variance)
        in_bands(blend, len(frame), BAND_ROWS)
