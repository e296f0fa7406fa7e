"""The linear steps round the flux: shrink and mirror, box mean, enlarge. Each has its adjoint."""

import numpy as np
from numpy import float32

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import (
    Flat,
    Floats,
    StaticCount,
    inlined,
    kernel,
    unsigned,
)
from photoncraft.compiled.simd import LANES, SLACK, load, store

# What a pixel of a doubled plane takes from the two nearest coarse pixels along an axis.
NEAR_WEIGHT = float32(3 / 4)
FAR_WEIGHT = float32(1 / 4)


@inlined
def _mirrored(index: int, length: int) -> int:
    index %= 2 * length
    return min(index, 2 * length - 1 - index)


@kernel
def shrink_and_pad(image: Floats, scale: int, top: int, bottom: int, margin: int) -> Flat:
    """Rows top..bottom of the image (Y, X) halved `scale` times, in a mirrored margin."""
    height = image.shape[0] >> scale
    width = image.shape[1] >> scale
    stride = width + 2 * margin
    rows = bottom - top + 2 * margin
    line = np.empty(image.shape[1], float32)
    halved = np.empty(image.shape[1], float32)  # apart from `line`, or its loop would not vectorise
    out = np.empty(rows * stride + SLACK, float32)
    out[rows * stride :].fill(0)
    for row in range(rows):
        first_source = _mirrored(top + row - margin, height) << scale
        line.fill(0)
        for source in range(first_source, first_source + (1 << scale)):
            for x in range(len(line)):
                line[x] += image[unsigned(source), x]
        for halvings in range(1, scale + 1):
            for x in range(len(line) >> halvings):
                halved[x] = (line[unsigned(2 * x)] + line[unsigned(2 * x + 1)]) * float32(1 / 4)
            for x in range(len(line) >> halvings):
                line[x] = halved[x]
        at = row * stride + margin
        for x in range(width):
            out[unsigned(at + x)] = line[x]
        for x in range(margin):
            out[at - 1 - x] = line[_mirrored(x, width)]
            out[at + width + x] = line[_mirrored(width + x, width)]
    return out


@kernel
def shrink_and_pad_backward(d_padded: Flat, scale: int, margin: int, d_image: Floats) -> None:
    """Add to `d_image` (Y, X) what the gradient of all its padded rows gives."""
    height = d_image.shape[0] >> scale
    width = d_image.shape[1] >> scale
    stride = width + 2 * margin
    side = 1 << scale
    weight = float32(1 / (side * side))
    line = np.empty(width, float32)
    for row in range(height + 2 * margin):
        at = row * stride + margin
        for x in range(width):
            line[x] = d_padded[unsigned(at + x)]
        for x in range(margin):
            line[_mirrored(x, width)] += d_padded[at - 1 - x]
            line[_mirrored(width + x, width)] += d_padded[at + width + x]
        first_target = _mirrored(row - margin, height) << scale
        for target in range(first_target, first_target + side):
            for x in range(d_image.shape[1]):
                d_image[unsigned(target), x] += weight * line[unsigned(x >> scale)]


@inlined
def _running_mean(size: StaticCount, source: Flat, step: int, out: Flat, length: int) -> None:
    for at in range(0, length, LANES):
        total = simd.splat(0)
        for tap in range(len(size)):
            total = total + load(source, at + tap * step)
        store(out, at, total * (1 / len(size)))


@kernel
def box_mean(size: StaticCount, padded: Flat, stride: int) -> Flat:
    """At each place, the mean of the size x size window whose top left corner it is."""
    windows = len(padded) - SLACK - (len(size) - 1) * stride
    out = np.empty(windows + SLACK, float32)
    out[windows:].fill(0)
    _running_mean(size, padded, stride, out, windows)
    _running_mean(size, out, 1, out, windows)
    return out


@kernel
def box_mean_backward(size: StaticCount, d_mean: Flat, stride: int, d_padded: Flat) -> None:
    """Add to `d_padded` what the gradient of its box mean gives."""
    windows = len(d_padded) - SLACK - (len(size) - 1) * stride
    weight = float32(1 / len(size) ** 2)
    along_rows = np.zeros(windows + len(size), float32)
    for x in range(len(size)):
        for at in range(windows):
            along_rows[unsigned(at + x)] += d_mean[at]
    for y in range(len(size)):
        for at in range(windows):
            d_padded[unsigned(at + y * stride)] += weight * along_rows[at]


@inlined
def neighbours(index: int, coarse_length: int) -> tuple[int, int]:
    """The near and the far coarse pixel that a pixel of a doubled plane is blended from."""
    near = index >> 1
    far = near + 1 if index & 1 else near - 1
    return near, min(max(far, 0), coarse_length - 1)


@inlined
def row_buffers(width: int) -> tuple[Flat, Flat]:
    """`blend` and `out` for `enlarge_row`, for doubled rows of this width."""
    return np.zeros(width + SLACK, float32), np.empty(width + 2 * SLACK, float32)


@kernel
def enlarge_row(coarse: Flat, near: int, far: int, width: int, blend: Flat, out: Flat) -> None:
    """One row of bilinear doubling, from the rows of this width that start at `near` and `far`."""
    for x in range(0, width, LANES):
        mixed = NEAR_WEIGHT * load(coarse, near + x) + FAR_WEIGHT * load(coarse, far + x)
        store(blend, 1 + x, mixed)
    blend[0] = blend[1]
    blend[width + 1] = blend[width]
    for x in range(0, width, LANES):
        centre = NEAR_WEIGHT * load(blend, x + 1)
        left = centre + FAR_WEIGHT * load(blend, x)
        right = centre + FAR_WEIGHT * load(blend, x + 2)
        simd.store_rows(out, 2 * x, LANES, simd.interleave(left, right))


@kernel
def enlarge_backward(d_fine: Flat, height: int, width: int, margin: int) -> Flat:
    """The gradient for a height x width plane, from that of its double. Both lie in margins."""
    stride = width + 2 * margin
    fine_stride = 2 * width + 2 * margin
    d_coarse = np.zeros((height + 2 * margin) * stride + SLACK, float32)
    line = np.empty(width, float32)
    for y in range(2 * height):
        at = (y + margin) * fine_stride + margin
        for x in range(width):
            inner = d_fine[at + 2 * x] + d_fine[at + 2 * x + 1]
            outer = d_fine[at + max(2 * x - 1, 0)] + d_fine[at + min(2 * x + 2, 2 * width - 1)]
            line[x] = NEAR_WEIGHT * inner + FAR_WEIGHT * outer
        near, far = neighbours(y, height)
        for row, weight in ((near, NEAR_WEIGHT), (far, FAR_WEIGHT)):
            target = (row + margin) * stride + margin
            for x in range(width):
                d_coarse[unsigned(target + x)] += weight * line[x]
    return d_coarse
