"""The 3 x 3 convolutions of a `DilatedNetwork`, on the CPU and without gradients.

Planes are flat, with `GAP` zeros between rows and round the edge, which serve as every layer's
padding. Down the columns it uses Winograd's F(4, 3) (Lavin and Gray, 2016): four rows of output
cost six products with a row of the filter, not twelve.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import nn

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, Offsets, inlined, kernel, static_count
from photoncraft.compiled.simd import LANES, Vector, load, store
from photoncraft.compiled.threads import in_bands, scratch
from photoncraft.networks.dilated import HIDDEN_CHANNELS, DilatedNetwork

GAP = 4  # the largest dilation
# Output channels that share each load. Six sums just fill the AVX2 registers, and both of the
# widths in use, 16 and 10, leave four.
CHANNEL_GROUP = 6
LAST_GROUP = 4
OUTPUT_ROWS = 4
POINTS = OUTPUT_ROWS + 2  # of the interpolation: 0, 1, -1, 2, -2 and infinity
FILTER_TRANSFORM = (
    np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
CHUNK = 8 * LANES  # pixels of a row that are transformed at a time
CHUNK_STRIDE = CHUNK + LANES  # with room for the filter's reach on both sides
_WHOLE_GROUP = static_count(CHANNEL_GROUP)
_LAST_GROUP = static_count(LAST_GROUP)

# Every workspace starts with these planes.
INSIDE = 0  # 1 in the image, and 0 in the gaps
HIDDEN = 1  # the output of `PackedNetwork.run_hidden_layers`
SPARE = HIDDEN + HIDDEN_CHANNELS
FIRST_FREE_PLANE = SPARE + HIDDEN_CHANNELS


class Workspace(NamedTuple):
    """Numbered planes of one size, in one array."""

    floats: Flat
    plane: int  # the distance from one plane to the next
    origin: int  # of the first pixel within a plane
    stride: int
    height: int
    width: int

    @property
    def length(self) -> int:
        """The places from a plane's first pixel to the end of its last row."""
        return self.height * self.stride

    def view(self, first: int, count: int) -> np.ndarray:
        """Some planes as (count, Y, X)."""
        planes = self.floats.reshape(-1, self.plane)[first : first + count]
        rows = planes[:, self.origin : self.origin + self.length]
        return rows.reshape(count, self.height, self.stride)[..., : self.width]


def workspace(owner: str, height: int, width: int, planes: int) -> Workspace:
    """This thread's planes for one network. Only the gaps are sure to be zero."""
    stride = max(width + GAP, LANES)
    origin = math.ceil((GAP + 1) * stride / LANES) * LANES
    rows = (
        height + OUTPUT_ROWS * GAP
    )  # the last group of output rows may lie mostly below the image
    vectors = (2 * origin + rows * stride) // LANES + 2
    plane = (vectors | 1) * LANES  # an odd number spreads the planes over the cache's sets
    floats = scratch(owner, (height, width), planes * plane)
    space = Workspace(floats, plane, origin, stride, height, width)
    space.view(INSIDE, 1)[:] = 1
    return space


class _Layer(NamedTuple):
    weights: Flat  # (point, group of outputs, tap, output in the group)
    bias: Floats
    taps: Offsets  # for each input channel and filter column, its place in a transformed chunk
    dilation: int
    is_residual: bool
    lowest: float  # zero for a ReLU


@inlined
def _transformed_rows(floats: Flat, at: int, step: int) -> tuple[Vector, ...]:
    """Six rows of input, `step` apart and from the one above `at`, at the six points."""
    row_0 = load(floats, at - step)
    row_1 = load(floats, at)
    row_2 = load(floats, at + step)
    row_3 = load(floats, at + 2 * step)
    row_4 = load(floats, at + 3 * step)
    row_5 = load(floats, at + 4 * step)
    even_at_1 = row_4 - 4 * row_2
    odd_at_1 = row_3 - 4 * row_1
    even_at_2 = row_4 - row_2
    odd_at_2 = 2 * (row_3 - row_1)
    return (
        4 * row_0 - 5 * row_2 + row_4,
        even_at_1 + odd_at_1,
        even_at_1 - odd_at_1,
        even_at_2 + odd_at_2,
        even_at_2 - odd_at_2,
        4 * row_1 - 5 * row_3 + row_5,
    )


@inlined
def _output_rows(products: Flat, at: int, step: int) -> tuple[Vector, ...]:
    """Four rows of output, from the products at the six points, which lie `step` apart."""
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
def _multiply(layer: _Layer, chunk: Flat, at: int, products: Flat) -> None:
    """At one place in a transformed chunk, every output channel's product at every point."""
    taps = layer.taps
    weights = layer.weights
    outputs = len(layer.bias)
    last_group = outputs - LAST_GROUP
    for point in range(POINTS):
        source = point * (len(chunk) // POINTS) + at
        for first in range(point * outputs, point * outputs + last_group, CHANNEL_GROUP):
            group = simd.weighted_sums(
                _WHOLE_GROUP, chunk, source, taps, weights, first * len(taps)
            )
            simd.store_rows(products, first * LANES, LANES, group)
        first = point * outputs + last_group
        rest = simd.weighted_sums(_LAST_GROUP, chunk, source, taps, weights, first * len(taps))
        simd.store_rows(products, first * LANES, LANES, rest)


@kernel
def _convolve(
    space: Workspace, layer: _Layer, source: int, target: int, start: int, stop: int
) -> None:
    """Convolve blocks start..stop. A block is OUTPUT_ROWS runs of `dilation` rows each."""
    floats = space.floats
    plane = space.plane
    inputs = len(layer.taps) // 3
    outputs = len(layer.bias)
    step = layer.dilation * space.stride
    chunk = simd.aligned_floats(POINTS * inputs * CHUNK_STRIDE)
    products = simd.aligned_floats(POINTS * outputs * LANES)
    for block in range(start, stop):
        for offset in range(0, step, CHUNK):
            # A run's last vectors overlap earlier ones rather than reach into another core's rows.
            begin = min(offset, step - LANES)
            length = min(CHUNK, step - begin)
            corner = space.origin + block * OUTPUT_ROWS * step + begin
            for channel in range(inputs):
                for x in range(0, length + 2 * layer.dilation, LANES):
                    at = (source + channel) * plane + corner - layer.dilation + x
                    rows = _transformed_rows(floats, at, step)
                    simd.store_rows(chunk, channel * CHUNK_STRIDE + x, inputs * CHUNK_STRIDE, rows)
            for vector in range(0, length, LANES):
                x = min(vector, length - LANES)
                _multiply(layer, chunk, x, products)
                for channel in range(outputs):
                    values = _output_rows(products, channel * LANES, outputs * LANES)
                    for row in range(OUTPUT_ROWS):
                        at = corner + x + row * step
                        value = simd.at_least(values[row] + layer.bias[channel], layer.lowest)
                        if layer.is_residual:
                            value = value + load(floats, (source + channel) * plane + at)
                        inside = load(floats, INSIDE * plane + at)
                        store(floats, (target + channel) * plane + at, value * inside)


class PackedLayer:
    """A convolution's weights, transformed and in the order that they are read."""

    def __init__(
        self, layer: nn.Conv2d, *, has_relu: bool = True, is_residual: bool = False
    ) -> None:
        assert layer.bias is not None
        assert layer.out_channels % CHANNEL_GROUP == LAST_GROUP
        dilation = layer.dilation[0]
        filters = np.einsum("pr,oirc->poic", FILTER_TRANSFORM, layer.weight.numpy(force=True))
        filters = filters.reshape(POINTS, layer.out_channels, -1)
        edges = range(CHANNEL_GROUP, layer.out_channels, CHANNEL_GROUP)
        groups = [group.T.ravel() for point in filters for group in np.split(point, edges)]
        channel, column = np.indices((layer.in_channels, 3)).reshape(2, -1)
        self._layer = _Layer(
            weights=np.concatenate(groups).astype(np.float32),
            bias=layer.bias.numpy(force=True),
            taps=channel * CHUNK_STRIDE + column * dilation,
            dilation=dilation,
            is_residual=is_residual,
            lowest=0.0 if has_relu else -np.inf,
        )

    def run(self, space: Workspace, source: int, target: int) -> None:
        """Convolve the planes that start at `source` into those that start at `target`."""
        block_rows = OUTPUT_ROWS * self._layer.dilation
        convolve = partial(_convolve, space, self._layer, source, target)
        in_bands(convolve, math.ceil(space.height / block_rows), 1)


class PackedNetwork:
    """All of a `DilatedNetwork` but its last layer."""

    def __init__(self, network: DilatedNetwork) -> None:
        self._first = PackedLayer(network.first)
        self._near = PackedLayer(network.near, is_residual=True)
        self._far = PackedLayer(network.far, is_residual=True)

    def run_hidden_layers(self, space: Workspace, inputs: int) -> None:
        """From the planes that start at `inputs` to those at `HIDDEN`. It overwrites `SPARE`."""
        self._first.run(space, inputs, HIDDEN)
        self._near.run(space, HIDDEN, SPARE)
        self._far.run(space, SPARE, HIDDEN)
