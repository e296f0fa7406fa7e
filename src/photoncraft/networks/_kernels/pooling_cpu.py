"""`Pooling.forward` on the CPU, for one frame and without gradients."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from photoncraft.networks._kernels import pyramid_cpu as pyramid
from photoncraft.networks._kernels import simd
from photoncraft.networks._kernels.convolution_cpu import Workspace, packed
from photoncraft.networks._kernels.flux_cpu import SLACK
from photoncraft.networks._kernels.pyramid_cpu import f4, unsigned
from photoncraft.networks._kernels.simd import LANES, load, store
from photoncraft.networks._kernels.threads import in_bands, inlined, kernel, parallel
from photoncraft.networks.pooling import FEATURES, MEMORY, WIDTH, Pooling
from photoncraft.temporal.rings import Rings

# Where each half-resolution plane lies in the workspace.
INSIDE, PHOTONS, FRAMES, SQUARES, MEAN, JOINED, NEIGHBOURS_3, NEIGHBOURS_5, SIDES = (
    0,
    1,
    2,
    3,
    4,
    5,
    7,
    8,
    9,
)
GATES = SIDES + 12
INPUTS = GATES + 12
FIRST = INPUTS + FEATURES + MEMORY
SECOND = FIRST + WIDTH
PLANES = SECOND + WIDTH


@inlined
def _tanh(x: Any) -> Any:
    """A continued fraction at x / 2, then the doubling rule: good to 1e-6."""
    half = simd.at_most(simd.at_least(x * 0.5, -4.5), 4.5)
    square = half * half
    above = half * (135135 + square * (17325 + square * (378 + square)))
    below = 135135 + square * (62370 + square * (3150 + square * 28))
    return 2 * above * below / (above * above + below * below)


@inlined
def _log(x: Any) -> Any:
    """The atanh series on the eighth root: good to 1e-5 from 1 to 65."""
    root = simd.sqrt(simd.sqrt(simd.sqrt(x)))
    t = (root - 1) / (root + 1)
    square = t * t
    return t * (16 + square * (16 / 3 + square * (16 / 5 + square * (16 / 7 + square * (16 / 9)))))


@inlined
def _box_sum(work: Any, at: int, stride: int, radius: int) -> Any:
    total = simd.splat(0)
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            total = total + load(work, at + dy * stride + dx)
    return total


@kernel
def _halve(
    frame: Any, means: Any, work: Any, plane: int, stride: int, origin: int, top: int, bottom: int
) -> None:
    height, width = frame.shape
    line = np.empty(width + 1, f4)
    for index in range(len(means) + 1):
        source, target = (means[index - 1], SIDES + index - 1) if index else (frame, PHOTONS)
        for y in range(top, bottom):
            upper, lower, at = (
                source[2 * y],
                source[min(2 * y + 1, height - 1)],
                target * plane + origin + y * stride,
            )
            for x in range(width):
                line[x] = upper[x] + lower[x]
            line[width] = line[width - 1]
            for x in range((width + 1) // 2):
                work[unsigned(at + x)] = (line[unsigned(2 * x)] + line[unsigned(2 * x + 1)]) * f4(
                    0.25
                )


@kernel
def _advance(
    work: Any, plane: int, origin: int, counts: Any, ring: int, start: int, stop: int
) -> None:
    """Add the ring before this one through its gates, and form the means that this ring's features smooth."""
    for q in range(origin + start, origin + stop, LANES):
        inside, photons = load(work, q), load(work, PHOTONS * plane + q)
        frames = load(work, FRAMES * plane + q) if ring else simd.splat(1)
        squares = load(work, SQUARES * plane + q) if ring else simd.splat(1)
        for side in range(max(2 * ring - 2, 0), 2 * ring):
            gate = load(work, (GATES + side) * plane + q)
            photons = photons + gate * counts[side] * load(work, (SIDES + side) * plane + q)
            frames, squares = frames + gate * counts[side], squares + gate * gate * counts[side]
        simd.store_rows(
            work, PHOTONS * plane + q, plane, (photons, frames, squares, inside * photons / frames)
        )
        for side in range(2):
            count, mean = counts[2 * ring + side], load(work, (SIDES + 2 * ring + side) * plane + q)
            store(
                work,
                (JOINED + side) * plane + q,
                inside * (photons + count * mean) / (frames + count),
            )


@kernel
def _features(
    work: Any, plane: int, stride: int, origin: int, counts: Any, ring: int, start: int, stop: int
) -> None:
    for q in range(origin + start, origin + stop, LANES):
        inside, at = load(work, q), INPUTS * plane + q
        if not ring:
            store(
                work, NEIGHBOURS_3 * plane + q, 1 / simd.at_least(_box_sum(work, q, stride, 1), 1)
            )
            store(
                work, NEIGHBOURS_5 * plane + q, 1 / simd.at_least(_box_sum(work, q, stride, 2), 1)
            )
            for index in range(FEATURES, FEATURES + MEMORY):
                store(work, at + index * plane, simd.splat(0))
        frames, mean = load(work, FRAMES * plane + q), load(work, MEAN * plane + q)
        share, both = load(work, SQUARES * plane + q) / (frames * frames), simd.splat(0)
        for side in range(2):
            count = counts[2 * ring + side]
            level = _box_sum(work, (JOINED + side) * plane + q, stride, 1) * load(
                work, NEIGHBOURS_3 * plane + q
            )
            variance = (simd.at_least(level, 0) + 0.05 / (frames + count)) * 0.25
            change = (load(work, (SIDES + 2 * ring + side) * plane + q) - mean) * min(count, 1)
            change = change / simd.sqrt(variance * (1 / max(count, 1) + share))
            store(work, at + side * plane, inside * change / (2 + simd.magnitude(change) * 0.25))
            store(work, at + (3 + side) * plane, inside * _log(1 + count / frames))
            both = both + variance * 0.5
        smooth = _box_sum(work, MEAN * plane + q, stride, 2) * load(work, NEIGHBOURS_5 * plane + q)
        detail, root = (mean - smooth) / simd.sqrt(both * share), simd.sqrt(both * frames)
        store(work, at + 2 * plane, inside * detail / (2 + simd.magnitude(detail) * 0.25))
        rest = _log(frames) * 0.5 * inside, (root - 1) / (root + 1) * inside, inside * (ring / 4)
        simd.store_rows(work, at + 5 * plane, plane, rest)


@kernel
def _answer(work: Any, plane: int, origin: int, ring: int, start: int, stop: int) -> None:
    """Turn the last layer's outputs into this ring's gates and the next ring's memory."""
    for index in range(2 + MEMORY):
        target = GATES + 2 * ring + index if index < 2 else INPUTS + FEATURES + index - 2
        for q in range(origin + start, origin + stop, LANES):
            value = _tanh(load(work, (SECOND + index) * plane + q))
            if index < 2:
                value = (value * 0.5 + 0.5) * load(work, q)
            store(work, target * plane + q, value)


@kernel
def _blend(
    frame: Any,
    means: Any,
    counts: Any,
    work: Any,
    plane: int,
    stride: int,
    origin: int,
    out: Any,
    top: int,
    bottom: int,
) -> None:
    height, width = frame.shape
    blend, gates = np.zeros(width + SLACK, f4), np.empty(width + 2 * SLACK, f4)
    total = np.empty(width, f4)
    for y in range(top, bottom):
        pooled, share, (near, far) = out[0, y], out[1, y], pyramid.neighbours(y, (height + 1) // 2)
        for x in range(width):
            pooled[x], share[x], total[x] = frame[y, x], 1, 1
        for side in range(len(means)):
            if counts[side]:
                at, mean, count = (GATES + side) * plane + origin, means[side, y], counts[side]
                pyramid.enlarge_row(
                    work, at + near * stride, at + far * stride, (width + 1) // 2, blend, gates
                )
                for x in range(width):
                    pooled[x] += gates[x] * count * mean[x]
                    share[x] += gates[x] * count * gates[x]
                    total[x] += gates[x] * count
        for x in range(width):
            pooled[x] /= total[x]
            share[x] /= total[x] * total[x]


class FusedPooling:
    def __init__(self, pooling: Pooling) -> None:
        self.layers = [
            packed(layer) for layer in (pooling.first, pooling.near, pooling.far, pooling.last)
        ]

    def __call__(self, frames: Tensor, rings: Rings) -> tuple[Tensor, Tensor]:
        """As `Pooling.forward`. Each core takes whole frames where there are several."""
        pooled, relative_variance = np.empty((2, *frames.shape), "f4")

        def pool(index: int) -> None:
            frame = np.ascontiguousarray(frames.numpy()[index, 0])
            means = np.ascontiguousarray(rings.means.numpy()[index])
            counts = rings.counts.numpy()[index].flatten()
            result = self.run(frame, means, counts) if counts.any() else (frame, 1)
            pooled[index, 0], relative_variance[index, 0] = result

        parallel(pool, range(len(frames)))
        return torch.from_numpy(pooled), torch.from_numpy(relative_variance)

    def run(
        self, frame: np.ndarray, means: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pooled frame and its share of one frame's variance, from a frame and its rings' means and counts."""
        height, width = (-(-length // 2) for length in frame.shape)
        space = Workspace("pooling", height, width, PLANES)
        work, plane, stride, origin, length = (
            space.work,
            space.plane,
            space.stride,
            space.origin,
            space.length,
        )
        in_bands(_halve, height, 16, frame, means, work, plane, stride, origin)
        for ring in range(np.flatnonzero(counts)[-1] // 2 + 1):
            in_bands(_advance, length, 512 * LANES, work, plane, origin, counts, ring)
            in_bands(_features, length, 64 * LANES, work, plane, stride, origin, counts, ring)
            first, near, far, last = self.layers
            space.convolve(first, INPUTS, FIRST, skip=0)
            space.convolve(near, FIRST, SECOND, skip=1)
            space.convolve(far, SECOND, FIRST, skip=1)
            space.convolve(last, FIRST, SECOND, skip=0, relu=False)
            in_bands(_answer, length, 512 * LANES, work, plane, origin, ring)
        out = np.empty((2, *frame.shape), "f4")
        in_bands(_blend, len(frame), 16, frame, means, counts, work, plane, stride, origin, out)
        return out[0], out[1]
