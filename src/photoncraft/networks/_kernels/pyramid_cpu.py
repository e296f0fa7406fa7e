"""The linear steps round the flux on flat planes: shrink and mirror, box mean, enlarge. Each has its adjoint."""

from typing import Any

import numpy as np

from photoncraft.networks._kernels import simd
from photoncraft.networks._kernels.flux_cpu import SLACK
from photoncraft.networks._kernels.simd import LANES, load, store
from photoncraft.networks._kernels.threads import inlined, kernel

f4, unsigned = (
    np.float32,
    np.uint64,
)  # unsigned indices spare numba the check for negative ones, so loops vectorise


@inlined
def _mirrored(index: int, length: int) -> int:
    index %= 2 * length
    return min(index, 2 * length - 1 - index)


@kernel
def shrink_and_pad(image: np.ndarray, scale: int, top: int, bottom: int, margin: int) -> np.ndarray:
    """Rows top..bottom of the image halved `scale` times, in a mirrored margin."""
    height, width = image.shape[0] >> scale, image.shape[1] >> scale
    stride, rows = width + 2 * margin, bottom - top + 2 * margin
    out, line, halved = (
        np.empty(rows * stride + SLACK, f4),
        np.empty(image.shape[1], f4),
        np.empty(image.shape[1], f4),
    )
    out[rows * stride :].fill(0)
    for row in range(rows):
        y, at = _mirrored(top + row - margin, height) << scale, row * stride + margin
        line.fill(0)
        for source in range(y, y + (1 << scale)):
            for x in range(len(line)):
                line[x] += image[unsigned(source), x]
        for step in range(1, scale + 1):
            for x in range(len(line) >> step):
                halved[x] = (line[unsigned(2 * x)] + line[unsigned(2 * x + 1)]) * f4(0.25)
            for x in range(len(line) >> step):
                line[x] = halved[x]
        for x in range(width):
            out[unsigned(at + x)] = line[x]
        for x in range(margin):
            out[at - 1 - x], out[at + width + x] = (
                line[_mirrored(x, width)],
                line[_mirrored(width + x, width)],
            )
    return out


@kernel
def shrink_and_pad_backward(
    d_padded: np.ndarray, scale: int, margin: int, d_image: np.ndarray
) -> None:
    height, width = d_image.shape[0] >> scale, d_image.shape[1] >> scale
    stride, line, weight = width + 2 * margin, np.empty(width, f4), f4(1 / (1 << 2 * scale))
    for row in range(height + 2 * margin):
        y, at = _mirrored(row - margin, height) << scale, row * stride + margin
        for x in range(width):
            line[x] = d_padded[unsigned(at + x)]
        for x in range(margin):
            line[_mirrored(x, width)] += d_padded[at - 1 - x]
            line[_mirrored(width + x, width)] += d_padded[at + width + x]
        for target in range(y, y + (1 << scale)):
            for x in range(d_image.shape[1]):
                d_image[unsigned(target), x] += weight * line[unsigned(x >> scale)]


@kernel
def box_mean(zeros: Any, padded: np.ndarray, stride: int) -> np.ndarray:
    """At each position, the mean of the square whose top left corner it is."""
    size = len(zeros)
    positions = len(padded) - SLACK - (size - 1) * stride
    out = np.empty(positions + SLACK, f4)
    out[positions:].fill(0)
    for step in (stride, 1):
        source = padded if step == stride else out
        for q in range(0, positions, LANES):
            total = simd.splat(0)
            for i in range(size):
                total = total + load(source, q + i * step)
            store(out, q, total * (1 / size))
    return out


@kernel
def box_mean_backward(zeros: Any, d_mean: np.ndarray, stride: int, d_padded: np.ndarray) -> None:
    size = len(zeros)
    positions, weight = len(d_padded) - SLACK - (size - 1) * stride, f4(1 / size**2)
    spread = np.zeros(positions + size, f4)
    for j in range(size):
        for q in range(positions):
            spread[unsigned(q + j)] += d_mean[q]
    for i in range(size):
        for q in range(positions):
            d_padded[unsigned(q + i * stride)] += weight * spread[q]


@inlined
def neighbours(index: int, coarse_length: int) -> tuple[int, int]:
    """The coarse pixels that give a fine one 3/4 and 1/4 of its value."""
    near = index >> 1
    return near, min(max(near + 2 * (index & 1) - 1, 0), coarse_length - 1)


@kernel
def enlarge_row(coarse: Any, near: int, far: int, width: int, blend: Any, out: Any) -> None:
    """One row of bilinear doubling, from the coarse rows at `near` and `far`. `blend` is scratch; both need slack."""
    for x in range(0, width, LANES):
        store(blend, 1 + x, 0.75 * load(coarse, near + x) + 0.25 * load(coarse, far + x))
    blend[0], blend[width + 1] = blend[1], blend[width]
    for x in range(0, width, LANES):
        centre = 0.75 * load(blend, x + 1)
        pair = simd.interleave(centre + 0.25 * load(blend, x), centre + 0.25 * load(blend, x + 2))
        simd.store_rows(out, 2 * x, LANES, pair)


@kernel
def enlarge_backward(d_fine: np.ndarray, height: int, width: int, margin: int) -> np.ndarray:
    """From a fine plane's gradient, that of the height x width plane enlarged into it. Both lie in margins."""
    stride = width + 2 * margin
    d_coarse, line = np.zeros((height + 2 * margin) * stride + SLACK, f4), np.empty(width, f4)
    for y in range(2 * height):
        at = (y + margin) * (2 * width + 2 * margin) + margin
        for x in range(width):
            outer = d_fine[at + max(2 * x - 1, 0)] + d_fine[at + min(2 * x + 2, 2 * width - 1)]
            line[x] = f4(0.75) * (d_fine[at + 2 * x] + d_fine[at + 2 * x + 1]) + f4(0.25) * outer
        near, far = neighbours(y, height)
        for row, weight in ((near, f4(0.75)), (far, f4(0.25))):
            for x in range(width):
                d_coarse[unsigned((row + margin) * stride + margin + x)] += weight * line[x]
    return d_coarse
