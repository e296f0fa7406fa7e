"""Small convolutional networks of up to 16 channels, on the CPU and without gradients.

Planes are flat, with at least `GAP` zeros between rows and round the edge, which serve as every
layer's padding. Small frames lie one below the other, as far apart, and so share each call. From
layer to layer a pixel's channels lie side by side, as one vector.

A 3 x 3 layer uses Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016): a tile of 16 pixels costs 36
products with the matrix of channels, not 144.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from torch import nn

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Offsets, inlined, kernel, static_count, unsigned
from photoncraft.compiled.simd import LANES, Vector, load, store
from photoncraft.compiled.threads import aligned_zeros, in_bands, scratch
from photoncraft.networks.dilated import DilatedNetwork

GAP = 4  # the largest dilation
TILE_SIDE = 4
POINTS = TILE_SIDE + 2  # of the interpolation along each axis: 0, 1, -1, 2, -2 and infinity
FILTER_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
GROUP = 6  # tiles or pixels that share each load of weights. Their sums fill the AVX2 registers
_GROUP = static_count(GROUP)
NEXT_POINT = (
    GROUP * LANES
)  # in a group of transformed tiles, which is (point, point, tile, channel)
NEXT_ROW = POINTS * NEXT_POINT
BAND_PIXELS = 64 * GROUP * LANES  # the least work that is worth handing to another core

MOST_GROUP_PIXELS = 512**2  # of the frames that share a workspace

# Every workspace starts with these planes.
INSIDE = 0  # 1 in the image, and 0 in the gaps
VECTORS = (1, 1 + LANES)  # each is the room of LANES planes, for a layer's input or output
OUTPUTS = 1 + 2 * LANES  # of `PackedNetwork.run`
FIRST_FREE_PLANE = OUTPUTS + LANES


class Workspace(NamedTuple):
    """Numbered planes of one size, in one array."""

    floats: Flat
    plane: int  # the distance from one plane to the next
    origin: int  # of the first pixel within a plane
    stride: int
    pitch: int  # the rows from one frame's first to the next one's
    frames: int
    height: int
    width: int

    @property
    def length(self) -> int:
        """The places from a plane's first pixel to the end of its last row."""
        return ((self.frames - 1) * self.pitch + self.height) * self.stride

    def view(self, first: int, count: int) -> np.ndarray:
        """Some planes as (count, frame, Y, X)."""
        planes = self.floats.reshape(-1, self.plane)[first : first + count]
        rows = planes[:, self.origin : self.origin + self.frames * self.pitch * self.stride]
        frames = rows.reshape(count, self.frames, self.pitch, self.stride)
        return frames[..., : self.height, : self.width]


def workspace(owner: str, shape: tuple[int, ...], planes: int) -> Workspace:
    """This thread's planes (frame, Y, X) for one network. Only the gaps are sure to be zero."""
    frames, height, width = shape
    widest_tile = TILE_SIDE * GAP
    pitch, stride = (math.ceil(side / widest_tile) * widest_tile + GAP for side in shape[1:])
    origin = math.ceil((GAP + 1) * stride / LANES) * LANES
    vectors = (2 * origin + frames * pitch * stride) // LANES + 2
    plane = (vectors | 1) * LANES  # an odd number spreads the planes over the cache's sets
    # Room for more frames serves as well, and a run's groups are not all of one length.
    floats = scratch(owner, (height, width), planes * plane)
    space = Workspace(floats, len(floats) // planes, origin, stride, pitch, frames, height, width)
    space.view(INSIDE, 1)[:] = 1
    return space


@inlined
def row_start(space: Workspace, plane: int, frame: int, y: int) -> int:
    """Where a row of one frame starts."""
    return plane * space.plane + space.origin + (frame * space.pitch + y) * space.stride


class Layer(NamedTuple):
    """A convolution's weights, transformed and in the order that they are read."""

    weights: Flat  # (point, point, input, output), or (input, output) for a filter of 1 x 1
    bias: Flat
    dilation: int  # 0 for a filter of 1 x 1
    is_residual: bool
    lowest: float  # zero for a ReLU


def packed(layer: nn.Conv2d, *, has_relu: bool = True, is_residual: bool = False) -> Layer:
    """Pack a convolution of 3 x 3 or 1 x 1. Blank channels fill the vectors."""
    assert layer.bias is not None
    filters = layer.weight.numpy(force=True)
    is_pointwise = filters.shape[-1] == 1
    transform = np.ones((1, 1)) if is_pointwise else FILTER_TRANSFORM
    weights = aligned_zeros(len(transform) ** 2 * LANES**2)
    matrices = weights.reshape(len(transform), len(transform), LANES, LANES)
    transformed = (transform @ filters @ transform.T).transpose(2, 3, 1, 0)
    matrices[..., : layer.in_channels, : layer.out_channels] = transformed
    return Layer(
        weights=weights,
        bias=np.pad(layer.bias.numpy(force=True), (0, LANES - layer.out_channels)),
        dilation=0 if is_pointwise else layer.dilation[0],
        is_residual=is_residual,
        lowest=0.0 if has_relu else -np.inf,
    )


@inlined
def _at_points(floats: Flat, at: int, step: int) -> tuple[Vector, ...]:
    """Six pixels that lie `step` apart, at the six points."""
    pixel_0 = load(floats, at)
    pixel_1 = load(floats, at + step)
    pixel_2 = load(floats, at + 2 * step)
    pixel_3 = load(floats, at + 3 * step)
    pixel_4 = load(floats, at + 4 * step)
    pixel_5 = load(floats, at + 5 * step)
    even_at_1 = pixel_4 - 4 * pixel_2
    odd_at_1 = pixel_3 - 4 * pixel_1
    even_at_2 = pixel_4 - pixel_2
    half_odd_at_2 = pixel_3 - pixel_1
    return (
        4 * (pixel_0 - pixel_2) + even_at_2,
        even_at_1 + odd_at_1,
        even_at_1 - odd_at_1,
        even_at_2 + 2 * half_odd_at_2,
        even_at_2 - 2 * half_odd_at_2,
        (pixel_5 - pixel_3) - 4 * half_odd_at_2,
    )


@inlined
def _from_points(products: Flat, at: int, step: int) -> tuple[Vector, ...]:
    """Four pixels of output, from the products at the six points, which lie `step` apart."""
    even_at_1 = load(products, at + step) + load(products, at + 2 * step)
    odd_at_1 = load(products, at + step) - load(products, at + 2 * step)
    even_at_2 = load(products, at + 3 * step) + load(products, at + 4 * step)
    odd_at_2 = load(products, at + 3 * step) - load(products, at + 4 * step)
    return (
        load(products, at) + even_at_1 + even_at_2,
        odd_at_1 + 2 * odd_at_2,
        even_at_1 + 4 * even_at_2,
        odd_at_1 + 8 * odd_at_2 + load(products, at + 5 * step),
    )


@inlined
def _mixed(source: Flat, at: int, weights: Flat, matrix: int) -> tuple[Vector, ...]:
    """A group of vectors, each multiplied by one of the matrices of channels."""
    sums = simd.zeros(_GROUP)
    for channel in range(LANES):
        row = load(weights, (matrix * LANES + channel) * LANES)
        sums = simd.add_weighted(sums, row, source, at + channel, LANES)
    return sums


@inlined
def _finish(
    space: Workspace, layer: Layer, source: int, target: int, pixel: int, total: Vector
) -> None:
    """Store a pixel's output, given its sums with the bias."""
    floats = space.floats
    value = simd.at_least(total, layer.lowest)
    if layer.is_residual:
        value = value + load(floats, source * space.plane + pixel * LANES)
    inside = floats[unsigned(INSIDE * space.plane + pixel)]
    store(floats, target * space.plane + pixel * LANES, value * inside)


@kernel
def _convolve(
    space: Workspace,
    layer: Layer,
    corners: Offsets,
    source: int,
    target: int,
    start: int,
    stop: int,
) -> None:
    """Run a layer of 3 x 3 on the tiles start..stop."""
    across = layer.dilation
    down = layer.dilation * space.stride
    bias = load(layer.bias, 0)
    tiles = simd.aligned_floats(POINTS * NEXT_ROW)
    tiles.fill(0)
    for first in range(start, stop, GROUP):
        count = min(GROUP, stop - first)
        for tile in range(count):
            at = source * space.plane + (corners[unsigned(first + tile)] - down - across) * LANES
            for column in range(POINTS):
                points = _at_points(space.floats, at + column * across * LANES, down * LANES)
                simd.store_rows(tiles, column * NEXT_POINT + tile * LANES, NEXT_ROW, points)
        for tile in range(count):
            for at in range(tile * LANES, POINTS * NEXT_ROW, NEXT_ROW):
                simd.store_rows(tiles, at, NEXT_POINT, _at_points(tiles, at, NEXT_POINT))
        for point in range(POINTS * POINTS):
            # The next group comes from memory meanwhile, one pixel of each tile at a time.
            offset = (point // POINTS - 1) * down + (point % POINTS - 1) * across
            for tile in range(first + GROUP, min(first + 2 * GROUP, stop)):
                at = (corners[unsigned(tile)] + offset) * LANES
                simd.prefetch(space.floats, source * space.plane + at)
                simd.prefetch(space.floats, target * space.plane + at)
            at = point * NEXT_POINT
            simd.store_rows(tiles, at, LANES, _mixed(tiles, at, layer.weights, point))
        for at in range(0, NEXT_ROW, LANES):
            simd.store_rows(tiles, at, NEXT_ROW, _from_points(tiles, at, NEXT_ROW))
        for tile in range(count):
            for row in range(TILE_SIDE):
                totals = _from_points(tiles, row * NEXT_ROW + tile * LANES, NEXT_POINT)
                for column in range(TILE_SIDE):
                    pixel = corners[unsigned(first + tile)] + row * down + column * across
                    _finish(space, layer, source, target, pixel, totals[column] + bias)


@kernel
def _mix(space: Workspace, layer: Layer, source: int, target: int, start: int, stop: int) -> None:
    """Run a layer of 1 x 1 on the places start..stop."""
    bias = load(layer.bias, 0)
    for first in range(space.origin + start, space.origin + stop, GROUP):
        totals = _mixed(space.floats, source * space.plane + first * LANES, layer.weights, 0)
        for number in range(GROUP):
            _finish(space, layer, source, target, first + number, totals[number] + bias)


@kernel
def _to_vectors(space: Workspace, source: int, target: int, start: int, stop: int) -> None:
    floats = space.floats
    plane = space.plane
    for at in range(space.origin + start, space.origin + stop, LANES):
        simd.transpose(
            floats, source * plane + at, plane, floats, target * plane + at * LANES, LANES
        )


@kernel
def _to_planes(space: Workspace, source: int, target: int, start: int, stop: int) -> None:
    floats = space.floats
    plane = space.plane
    for at in range(space.origin + start, space.origin + stop, LANES):
        simd.transpose(
            floats, source * plane + at * LANES, LANES, floats, target * plane + at, plane
        )


@lru_cache(64)
def _corners(
    origin: int, stride: int, pitch: int, frames: int, height: int, width: int, dilation: int
) -> Offsets:
    """The first pixel of each tile. A dilated tile is interleaved with its neighbours."""
    rows, columns = (
        np.flatnonzero(np.arange(length) % (TILE_SIDE * dilation) < dilation)
        for length in (height, width)
    )
    all_rows = np.add.outer(pitch * np.arange(frames), rows)
    return origin + np.add.outer(all_rows * stride, columns).ravel()


class PackedNetwork:
    """Layers that run one after the other."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers = layers

    @classmethod
    def of_dilated(cls, network: DilatedNetwork) -> "PackedNetwork":
        """As `DilatedNetwork.run_layers`."""
        residual = (packed(layer, is_residual=True) for layer in (network.near, network.far))
        return cls([packed(network.first), *residual, packed(network.last, has_relu=False)])

    def run(self, space: Workspace, inputs: int) -> None:
        """From the LANES planes that start at `inputs` to those at `OUTPUTS`."""
        source, target = VECTORS
        in_bands(partial(_to_vectors, space, inputs, source), space.length, BAND_PIXELS)
        for layer in self._layers:
            if layer.dilation:
                corners = _corners(*space[2:], layer.dilation)
                convolve = partial(_convolve, space, layer, corners, source, target)
                in_bands(convolve, len(corners), BAND_PIXELS // TILE_SIDE**2)
            else:
                in_bands(partial(_mix, space, layer, source, target), space.length, BAND_PIXELS)
            source, target = target, source
        in_bands(partial(_to_planes, space, source, OUTPUTS), space.length, BAND_PIXELS)
