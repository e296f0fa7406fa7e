"""The 3 x 3 convolutions of a `DilatedNetwork`, on the CPU and without gradients.

Planes are flat, with `GAP` zeros between rows and round the edge, which serve as every layer's
padding.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import nn

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, Offsets, kernel, static_count
from photoncraft.compiled.simd import LANES, load, store
from photoncraft.compiled.threads import in_bands, scratch
from photoncraft.networks.dilated import HIDDEN_CHANNELS, DilatedNetwork

GAP = 4  # the largest dilation
# Output channels that share each load. Six sums just fill the AVX2 registers, and both of the
# widths in use, 16 and 10, leave four.
CHANNEL_GROUP = 6
LAST_GROUP = 4
BAND_MULTIPLE = 16 * LANES  # the fewest pixels that are worth handing to another core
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
    stride = width + GAP
    origin = math.ceil((GAP + 1) * stride / LANES) * LANES
    vectors = (2 * origin + height * stride) // LANES + 2
    plane = (vectors | 1) * LANES  # an odd number spreads the planes over the cache's sets
    floats = scratch(owner, (height, width), planes * plane)
    space = Workspace(floats, plane, origin, stride, height, width)
    space.view(INSIDE, 1)[:] = 1
    return space


@kernel
def _convolve(
    space: Workspace,
    taps: Offsets,
    weights: Flat,
    bias: Floats,
    source: int,
    target: int,
    is_residual: bool,
    lowest: float,
    start: int,
    stop: int,
) -> None:
    floats = space.floats
    plane = space.plane
    sums = np.empty(len(bias) * LANES, np.float32)
    last_group = len(bias) - LAST_GROUP
    for at in range(space.origin + start, space.origin + stop, LANES):
        inputs = source * plane + at
        inside = load(floats, INSIDE * plane + at)
        for first in range(0, last_group, CHANNEL_GROUP):
            group = simd.weighted_sums(
                _WHOLE_GROUP, floats, inputs, taps, weights, first * len(taps)
            )
            simd.store_rows(sums, first * LANES, LANES, group)
        rest = simd.weighted_sums(
            _LAST_GROUP, floats, inputs, taps, weights, last_group * len(taps)
        )
        simd.store_rows(sums, last_group * LANES, LANES, rest)
        for channel in range(len(bias)):
            value = simd.at_least(load(sums, channel * LANES) + bias[channel], lowest)
            if is_residual:
                value = value + load(floats, inputs + channel * plane)
            store(floats, (target + channel) * plane + at, value * inside)


class PackedLayer:
    """A convolution's weights, in the order that they are read."""

    def __init__(
        self, layer: nn.Conv2d, *, has_relu: bool = True, is_residual: bool = False
    ) -> None:
        assert layer.bias is not None
        assert layer.out_channels % CHANNEL_GROUP == LAST_GROUP
        groups = layer.weight.detach().flatten(1).split(CHANNEL_GROUP)
        self._weights = np.concatenate([group.T.numpy(force=True).ravel() for group in groups])
        self._bias = layer.bias.numpy(force=True)
        self._lowest = 0.0 if has_relu else -np.inf
        self._is_residual = is_residual
        # The channel, row and column that each weight of a filter reads.
        channel, row, column = np.indices((layer.in_channels, 3, 3)).reshape(3, -1)
        dilation = layer.dilation[0]
        self._taps = np.stack([channel, dilation * (row - 1), dilation * (column - 1)], axis=1)

    def run(self, space: Workspace, source: int, target: int) -> None:
        """Convolve the planes that start at `source` into those that start at `target`."""
        taps = self._taps @ (space.plane, space.stride, 1)
        layer = partial(_convolve, space, taps, self._weights, self._bias)
        band = partial(layer, source, target, self._is_residual, self._lowest)
        in_bands(band, space.length, BAND_MULTIPLE)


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
