"""Separable filters of planes."""

from functools import partial

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel, static_count, unsigned
from photoncraft.compiled.simd import LANES
from photoncraft.compiled.threads import in_bands

RUN = 4 * LANES  # pixels at a time, whose sums do not wait for one another
_RUN_VECTORS = static_count(RUN // LANES)


@inlined
def _filter(source: Flat, at: int, step: int, taps: Flat, out: Flat, to: int, length: int) -> None:
    for x in range(0, length, RUN):
        sums = simd.zeros(_RUN_VECTORS)
        for tap in range(len(taps)):
            weight = simd.splat(taps[tap])
            sums = simd.add_products(sums, weight, source, at + x + tap * step, LANES)
        simd.store_rows(out, to + x, LANES, sums)


@kernel
def _sum_planes(
    planes: Floats, down: Flat, across: Flat, out: Floats, start: int, stop: int
) -> None:
    _, height, width = planes.shape
    stride = ((width + RUN) // LANES | 1) * LANES  # an odd number spreads rows over the cache
    filtered = simd.aligned_floats((height + len(down)) * stride)
    filtered.fill(0)
    line = np.zeros(stride + len(across), float32)
    result = np.empty(stride, float32)
    for index in range(start, stop):
        for y in range(height):
            middle = line[len(across) // 2 :]
            for x in range(width):
                middle[x] = planes[index, y, x]
            _filter(line, 0, 1, across, filtered, (y + len(down) // 2) * stride, width)
        for y in range(height):
            _filter(filtered, y * stride, stride, down, result, 0, width)
            for x in range(width):
                out[index, y, x] = result[x]


@kernel
def _smooth_planes(planes: Floats, out: Floats) -> None:
    count, height, width = planes.shape
    line = np.empty(width + 2, float32)
    two = float32(2)
    for index in range(count):
        plane = planes[index]
        for y in range(height):
            above = unsigned(max(y - 1, 0))
            below = unsigned(min(y + 1, height - 1))
            for x in range(width):
                line[x + 1] = plane[above, x] + two * plane[y, x] + plane[below, x]
            line[0] = line[1]
            line[width + 1] = line[width]
            for x in range(width):
                out[index, y, x] = (line[x] + two * line[x + 1] + line[x + 2]) * float32(1 / 16)


def binomial(planes: Tensor) -> Tensor:
    """A binomial filter of 3 x 3 along the last two axes. The edge is repeated."""
    flat = planes.reshape(-1, *planes.shape[-2:]).contiguous().numpy()
    out = np.empty_like(flat)
    _smooth_planes(flat, out)
    return torch.from_numpy(out).view(planes.shape)


def filtered(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Filter the last two axes by these taps, of odd lengths. Outside is zero."""
    flat = planes.reshape(-1, *planes.shape[-2:]).contiguous().numpy()
    out = np.empty_like(flat)
    in_bands(partial(_sum_planes, flat, down.numpy(), across.numpy(), out), len(flat), 1)
    return torch.from_numpy(out).view(planes.shape)
