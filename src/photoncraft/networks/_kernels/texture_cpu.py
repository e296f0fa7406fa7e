"""`Texture.forward` on the CPU, without gradients."""

from functools import partial

import numpy as np
from numpy import float32
from scipy import ndimage

from photoncraft.compiled.compiler import Floats, inlined, kernel, unsigned
from photoncraft.compiled.simd import LANES
from photoncraft.compiled.threads import in_bands
from photoncraft.networks._kernels.convolution_cpu import (
    FIRST_FREE_PLANE,
    OUTPUTS,
    PackedNetwork,
    workspace,
)
from photoncraft.networks.texture import (
    BLOCK_SIDE,
    FEATURE_COUNT,
    HAAR_BANDS,
    Texture,
    block_features,
    variance_factor,
)

INPUTS = FIRST_FREE_PLANE  # of the workspace
BAND_ROWS = 32  # the fewest rows of blocks that are worth handing to another core

# What is measured of each block, after the powers of the three fine bands.
COARSE_STRAIGHT = 3
COARSE_DIAGONAL = 4
MEAN = HAAR_BANDS
RELATIVE_VARIANCE = MEAN + 1

_HaarStep = tuple[float32, float32, float32, float32]


@inlined
def _haar(
    top_left: float32, top_right: float32, bottom_left: float32, bottom_right: float32
) -> _HaarStep:
    """The mean, and four times the powers across, down and diagonally."""
    across = (top_left - top_right) + (bottom_left - bottom_right)
    down = (top_left - bottom_left) + (top_right - bottom_right)
    diagonal = (top_left - top_right) - (bottom_left - bottom_right)
    mean = (top_left + top_right + bottom_left + bottom_right) * float32(1 / 4)
    return mean, across * across, down * down, diagonal * diagonal


@inlined
def _haar_at(plane: Floats, y: int, x: int) -> _HaarStep:
    return _haar(
        plane[unsigned(y), unsigned(x)],
        plane[unsigned(y), unsigned(x + 1)],
        plane[unsigned(y + 1), unsigned(x)],
        plane[unsigned(y + 1), unsigned(x + 1)],
    )


@inlined
def _quarters(plane: Floats, row: int, column: int) -> tuple[_HaarStep, ...]:
    """The fine Haar step on each quarter of a block."""
    y = BLOCK_SIDE * row
    x = BLOCK_SIDE * column
    return (
        _haar_at(plane, y, x),
        _haar_at(plane, y, x + 2),
        _haar_at(plane, y + 2, x),
        _haar_at(plane, y + 2, x + 2),
    )


@inlined
def _coarse_step(fine: tuple[_HaarStep, ...]) -> _HaarStep:
    return _haar(fine[0][0], fine[1][0], fine[2][0], fine[3][0])


@kernel
def _measure_blocks(
    frames: Floats, relative_variance: Floats, out: Floats, top: int, bottom: int
) -> None:
    """Fill rows top..bottom of `out` (measure, frame, row, column)."""
    for index in range(len(frames)):
        frame = frames[index]
        variance = relative_variance[index]
        for row in range(top, bottom):
            for column in range(out.shape[3]):
                fine = _quarters(frame, row, column)
                for band in range(1, 4):
                    total = fine[0][band] + fine[1][band] + fine[2][band] + fine[3][band]
                    out[band - 1, index, row, column] = total * float32(1 / 16)
                mean, across, down, diagonal = _coarse_step(fine)
                out[COARSE_STRAIGHT, index, row, column] = (across + down) * float32(1 / 2)
                out[COARSE_DIAGONAL, index, row, column] = diagonal
                out[MEAN, index, row, column] = mean
                variances = _quarters(variance, row, column)
                out[RELATIVE_VARIANCE, index, row, column] = _coarse_step(variances)[0]


@kernel
def _scale_blocks(
    factors: Floats, relative_variance: Floats, out: Floats, top: int, bottom: int
) -> None:
    """Multiply the pixels in rows of blocks top..bottom by their block's factor for each scale."""
    frames, scales, _, width = out.shape
    line = np.empty(width, float32)
    for frame in range(frames):
        variance = relative_variance[frame]
        for scale in range(scales):
            scaled = out[frame, scale]
            for row in range(top, bottom):
                for x in range(width):
                    line[x] = factors[scale, frame, row, unsigned(x) // unsigned(BLOCK_SIDE)]
                for y in range(BLOCK_SIDE * row, BLOCK_SIDE * (row + 1)):
                    for x in range(width):
                        scaled[unsigned(y), x] = variance[unsigned(y), x] * line[x]


class FusedTexture:
    """A texture network's weights, packed once."""

    def __init__(self, texture: Texture) -> None:
        self._network = PackedNetwork.of_dilated(texture)
        self._scales = texture.last.out_channels

    def run(self, frames: Floats, relative_variance: Floats) -> Floats:
        """The relative variance to assume, (frame, scale, Y, X). The sides are whole blocks."""
        count, height, width = frames.shape
        rows = height // BLOCK_SIDE
        blocks = np.empty((RELATIVE_VARIANCE + 1, count, rows, width // BLOCK_SIDE), float32)
        in_bands(partial(_measure_blocks, frames, relative_variance, blocks), rows, BAND_ROWS)
        *powers, mean, block_variance = blocks
        surroundings = ndimage.uniform_filter(mean, 3, axes=(1, 2))
        features = block_features(powers, mean, surroundings, block_variance)

        space = workspace("texture", mean.shape, INPUTS + LANES)
        space.view(INPUTS, FEATURE_COUNT)[:] = features
        self._network.run(space, INPUTS)

        factors = variance_factor(space.view(OUTPUTS, self._scales))
        out = np.empty((count, self._scales, height, width), float32)
        in_bands(partial(_scale_blocks, factors, relative_variance, out), rows, BAND_ROWS)
        return out
