"""An image as blocks of 8 x 8 pixels, and the power of each block at each frequency."""

import numpy as np
from scipy import fft

from photoncraft.compiled.compiler import Doubles, Offsets, inlined, kernel, unsigned

BLOCK = 8  # pixels
# Each DCT coefficient's higher frequency: 0 is a block's mean, and 7 its finest detail.
RADIUS = np.indices((BLOCK, BLOCK)).max(axis=0)
OFF_AXIS = np.indices((BLOCK, BLOCK)).min(axis=0) > 0
FINEST = np.indices((BLOCK, BLOCK)).min(axis=0) >= BLOCK // 2
COSINES = np.ascontiguousarray(fft.dct(np.eye(BLOCK), axis=0, norm="ortho"))  # (frequency, pixel)


def blocks(images: np.ndarray) -> np.ndarray:
    """(..., Y, X) as (..., rows, columns, BLOCK, BLOCK)."""
    rows = images.shape[-2] // BLOCK
    columns = images.shape[-1] // BLOCK
    whole = images[..., : rows * BLOCK, : columns * BLOCK]
    return whole.reshape(*images.shape[:-2], rows, BLOCK, columns, BLOCK).swapaxes(-2, -3)


def block_means(images: np.ndarray) -> Doubles:
    """(..., Y, X) as (..., rows, columns). Masks give the share of each block that they cover."""
    columns = np.einsum("...yx->...x", blocks(images), dtype="f8")  # rows first, which is quicker
    return np.einsum("...x->...", columns) / BLOCK**2


def block_power(images: np.ndarray, out: Doubles | None = None) -> Doubles:
    """The squared DCT coefficients of each block. White noise gives each of them its variance."""
    power = np.empty(blocks(images).shape) if out is None else out
    planes = np.ascontiguousarray(images, "f8").reshape(-1, *images.shape[-2:])
    _block_power(planes, power.reshape(len(planes), *power.shape[-4:]))
    return power


def band_mean(power: Doubles, band: np.ndarray) -> Doubles:
    """Of each block (..., BLOCK, BLOCK), the mean over a mask of its coefficients."""
    flat = np.ascontiguousarray(power).reshape(-1, BLOCK**2)
    return _mean_at(flat, np.flatnonzero(band)).reshape(power.shape[:-2])


@inlined
def _transform(lines: Doubles, out: Doubles) -> None:
    """The DCT down each column of (BLOCK, X). A constant column has exactly no detail."""
    for frequency in range(BLOCK):
        for x in range(out.shape[1]):
            total = 0.0
            for y in range(1, BLOCK):
                total += COSINES[frequency, y] * (lines[y, x] - lines[0, x])
            out[frequency, x] = total
    for x in range(out.shape[1]):
        out[0, x] += BLOCK * COSINES[0, 0] * lines[0, x]


@kernel
def _block_power(planes: Doubles, out: Doubles) -> None:
    """A row of blocks at a time, so that each step runs along many of them."""
    count, rows, columns = out.shape[:3]
    down = np.empty((BLOCK, columns * BLOCK))
    turned = np.empty((BLOCK, columns))
    across = np.empty((BLOCK, columns))
    for index in range(count):
        for row in range(rows):
            _transform(planes[index, row * BLOCK : (row + 1) * BLOCK], down)
            for frequency in range(BLOCK):
                for column in range(columns):
                    for x in range(BLOCK):
                        turned[x, column] = down[frequency, unsigned(column * BLOCK + x)]
                _transform(turned, across)
                for column in range(columns):
                    for x in range(BLOCK):
                        out[index, row, column, frequency, x] = across[x, column] ** 2


@kernel
def _mean_at(rows: Doubles, places: Offsets) -> Doubles:
    means = np.empty(len(rows))
    for row in range(len(rows)):
        total = 0.0
        for place in places:
            total += rows[row, unsigned(place)]
        means[row] = total / len(places)
    return means
