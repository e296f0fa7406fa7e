"""Separable filters of planes, with zeros outside."""

from functools import partial

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel, static_count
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


def filtered(planes: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Filter the last two axes by these taps, of odd lengths. Each core takes whole planes."""
    flat = planes.reshape(-1, *planes.shape[-2:]).contiguous().numpy()
    out = np.empty_like(flat)
    in_bands(partial(_sum_planes, flat, down.numpy(), across.numpy(), out), len(flat), 1)
    return torch.from_numpy(out).view(planes.shape)
