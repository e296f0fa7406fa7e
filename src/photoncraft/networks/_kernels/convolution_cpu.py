"""The 3 x 3 convolutions of the small networks, on the CPU and without gradients.

Planes are flat, with GAP zeros between rows and round the edge, which serve as every layer's padding.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import nn

from photoncraft.networks._kernels import simd
from photoncraft.networks._kernels.simd import LANES, load, store
from photoncraft.networks._kernels.threads import in_bands, kernel, scratch

GAP, GROUP = 4, 6
_SIX, _FOUR = (
    (0.0,) * GROUP,
    (0.0,) * 4,
)  # 16 outputs are two groups of six and one of four; 10 are one of each


class Layer(NamedTuple):
    inputs: int
    dilation: int
    weights: np.ndarray
    bias: np.ndarray


def packed(layer: nn.Conv2d) -> Layer:
    assert layer.bias is not None and layer.out_channels % GROUP == len(_FOUR)
    groups = layer.weight.detach().flatten(1).split(GROUP)
    weights = np.concatenate([group.T.numpy(force=True).ravel() for group in groups])
    return Layer(layer.in_channels, layer.dilation[0], weights, layer.bias.numpy(force=True))


@kernel
def _convolve(
    work: Any, plane: int, origin: int, taps: Any, weights: Any, bias: Any, source: int, target: int, skip: int,
    floor: float, start: int, stop: int,
) -> None:  # fmt: skip
    sums, groups = np.empty(len(bias) * LANES, np.float32), len(bias) // GROUP
    for q in range(origin + start, origin + stop, LANES):
        at, inside = source * plane + q, load(work, q)
        for group in range(groups):
            six = simd.weighted_sums(_SIX, work, at, taps, weights, group * GROUP * len(taps))
            simd.store_rows(sums, group * GROUP * LANES, LANES, six)
        four = simd.weighted_sums(_FOUR, work, at, taps, weights, groups * GROUP * len(taps))
        simd.store_rows(sums, groups * GROUP * LANES, LANES, four)
        for index in range(len(bias)):
            value = simd.at_least(load(sums, index * LANES) + bias[index], floor)
            if skip:
                value = value + load(work, at + index * plane)
            store(work, (target + index) * plane + q, value * inside)


class Workspace:
    """This thread's planes for one network. The first is 1 inside the image and 0 in the gaps."""

    def __init__(self, owner: str, height: int, width: int, count: int) -> None:
        self.height, self.width, self.stride = height, width, width + GAP
        self.origin, self.length = (
            -(-(GAP + 1) * self.stride // LANES) * LANES,
            height * self.stride,
        )
        self.plane = (
            (2 * self.origin + self.length) // LANES + 2 | 1
        ) * LANES  # an odd count spreads over the cache
        self.work = scratch(owner, (height, width), count * self.plane)
        self.planes(0, 1)[:] = 1

    def planes(self, first: int, count: int) -> np.ndarray:
        """A view (count, Y, X)."""
        flat = self.work.reshape(-1, self.plane)[
            first : first + count, self.origin : self.origin + self.length
        ]
        return flat.reshape(count, self.height, self.stride)[..., : self.width]

    def convolve(
        self, layer: Layer, source: int, target: int, skip: int, relu: bool = True
    ) -> None:
        """From the planes that start at `source` to those at `target`. With `skip`, the input is added."""
        window = (np.arange(3)[:, None] - 1) * self.stride + np.arange(3) - 1
        taps = (
            np.arange(layer.inputs)[:, None] * self.plane + layer.dilation * window.ravel()
        ).ravel()
        operands = taps, layer.weights, layer.bias, source, target, skip, 0.0 if relu else -np.inf
        in_bands(_convolve, self.length, 16 * LANES, self.work, self.plane, self.origin, *operands)
