"""Binning and bilinear enlarging of planes (plane, Y, X), as `planes.py` defines them."""

from functools import partial

import numpy as np
from numpy import float32

from photoncraft.compiled.compiler import Floats, inlined, kernel, unsigned
from photoncraft.compiled.threads import in_bands

BAND_PIXELS = 2**17  # the least work that is worth handing to another core


@kernel
def _bin_rows(
    rows: Floats, weights: Floats, factor: int, out: Floats, start: int, stop: int
) -> None:
    width = rows.shape[1]
    line = np.empty(width, float32)
    halved = np.empty(width, float32)  # apart from `line`, or its loop would not vectorise
    scale = float32(1 / factor**2)
    for row in range(start, stop):
        line.fill(0)
        for y in range(row * factor, (row + 1) * factor):
            if len(weights):
                for x in range(width):
                    line[x] += rows[unsigned(y), x] * weights[unsigned(y), x]
            else:
                for x in range(width):
                    line[x] += rows[unsigned(y), x]
        length = width // 2
        while length > out.shape[1]:
            for x in range(length):
                halved[x] = line[unsigned(2 * x)] + line[unsigned(2 * x + 1)]
            for x in range(length):
                line[x] = halved[x]
            length //= 2
        for x in range(length):
            out[unsigned(row), x] = (line[unsigned(2 * x)] + line[unsigned(2 * x + 1)]) * scale


def binned(planes: Floats, weights: Floats | None, factor: int) -> Floats:
    """Of the planes times any weights. `factor` is a power of two that divides both sides."""
    *leading, height, width = planes.shape
    rows = planes.reshape(-1, width)
    row_weights = rows[:0] if weights is None else weights.reshape(rows.shape)
    out = np.empty((len(rows) // factor, width // factor), float32)
    band_rows = BAND_PIXELS // (width * factor) + 1
    in_bands(partial(_bin_rows, rows, row_weights, factor, out), len(out), band_rows)
    return out.reshape(*leading, height // factor, width // factor)


@inlined
def _between(index: int, factor: int, length: int) -> tuple[unsigned, unsigned, float32]:
    """The two coarse pixels that a fine one lies between, and the second's weight."""
    place = max((index + 0.5) / factor - 0.5, 0)
    return unsigned(place), unsigned(min(int(place) + 1, length - 1)), float32(place - int(place))


@kernel
def _enlarge(planes: Floats, factor: int, out: Floats, start: int, stop: int) -> None:
    _, height, width = planes.shape
    left, right = np.empty((2, width * factor), unsigned)
    shares = np.empty(width * factor, float32)
    for x in range(len(shares)):
        left[x], right[x], shares[x] = _between(x, factor, width)
    wide = np.empty((height, len(shares)), float32)
    for index in range(start, stop):
        for y in range(height):
            row = planes[index, y]
            for x in range(len(shares)):
                wide[y, x] = row[left[x]] + shares[x] * (row[right[x]] - row[left[x]])
        for y in range(height * factor):
            above, below, share = _between(y, factor, height)
            for x in range(len(shares)):
                out[index, y, x] = wide[above, x] + share * (wide[below, x] - wide[above, x])


def enlarged(planes: Floats, factor: int) -> Floats:
    """Each core takes whole planes."""
    *leading, height, width = planes.shape
    flat = planes.reshape(-1, height, width)
    out = np.empty((len(flat), height * factor, width * factor), float32)
    in_bands(partial(_enlarge, flat, factor, out), len(flat), BAND_PIXELS // out[0].size + 1)
    return out.reshape(*leading, *out.shape[1:])
