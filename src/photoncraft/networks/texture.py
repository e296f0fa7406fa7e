"""Judging texture: how much more or less noise the diffusion should assume, by place and scale.

The paper's models each know their peak, and so how far detail stands above the noise. This stands
in for that. The constants here are part of the trained weights: changing one needs a new model.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from photoncraft.networks.dilated import DilatedNetwork
from photoncraft.planes import mirror

BLOCK_SIDE = 4  # texture is judged on blocks of pixels that two Haar steps reduce to one
HAAR_BANDS = 5  # fine across, down and diagonal; coarse straight and diagonal
FEATURE_COUNT = HAAR_BANDS + 3  # and the block against its surroundings, brightness and variance
DARK_PHOTONS = 0.1  # added to a block's brightness, so that darkness has some variance
LEAST_POWER = 1e-4  # of the variance; it keeps the gradient of a square root finite

Array = TypeVar("Array", Tensor, np.ndarray)


def block_features(
    powers: Sequence[Array], mean: Array, surroundings: Array, relative_variance: Array
) -> list[Array]:
    """What the network is told about each block, each feature brought to order one.

    Parameters
    ----------
    powers : sequence of arrays
        The power in each Haar band, scaled so that for white noise it is the variance.
    mean, surroundings : array
        The mean of the block, and of the 3 x 3 blocks round it.
    relative_variance : array
        The block's variance over its mean.
    """
    pooled_photons = mean.clip(0) / relative_variance + DARK_PHOTONS
    variance = pooled_photons * relative_variance**2
    features = [_amplitude_feature(power, variance) for power in powers]
    features.append(_amplitude_feature((BLOCK_SIDE * (mean - surroundings)) ** 2, variance))
    root = pooled_photons**0.25
    features.append(2 * (root - 2) / (root + 2))
    features.append(2 * relative_variance**0.25 - 1.5)
    return features


def _amplitude_feature(power: Array, variance: Array) -> Array:
    sigmas = (power / variance + LEAST_POWER) ** 0.5
    return 4 * sigmas / (2 + sigmas) - 1


def variance_factor(output: Array) -> Array:
    """Turn the network's output into a factor from 1/9 to 9, which is 1 at zero."""
    bounded = output / (2 + abs(output))
    return ((2 + bounded) / (2 - bounded)) ** 2


class Texture(DilatedNetwork):
    """Scales the noise that each scale of the diffusion assumes. Untrained, it changes nothing."""

    def __init__(self, scales: int) -> None:
        super().__init__(FEATURE_COUNT, scales, last_size=1)
        for weights in self.last.parameters():
            nn.init.zeros_(weights)

    def forward(self, frames: Tensor, relative_variance: Tensor) -> Tensor:
        """The relative variance to assume, (batch, scales, Y, X). The sides are whole blocks."""
        fine = _haar(frames)
        coarse = _haar(fine.mean)
        powers = [F.avg_pool2d(power, 2) for power in (fine.across, fine.down, fine.diagonal)]
        # The coarse step sees means of four pixels, which have a quarter of the variance.
        powers += [2 * (coarse.across + coarse.down), 4 * coarse.diagonal]
        surroundings = F.avg_pool2d(mirror(coarse.mean, 1, 1, 1, 1), 3, stride=1)
        block_variance = F.avg_pool2d(relative_variance, BLOCK_SIDE)
        outputs = self.run_layers(block_features(powers, coarse.mean, surroundings, block_variance))
        return relative_variance * F.interpolate(variance_factor(outputs), scale_factor=BLOCK_SIDE)


class _HaarStep(NamedTuple):
    """Of each 2 x 2 pixels: the mean, and three powers that for white noise are its variance."""

    mean: Tensor
    across: Tensor
    down: Tensor
    diagonal: Tensor


def _haar(planes: Tensor) -> _HaarStep:
    top_left, top_right, bottom_left, bottom_right = F.pixel_unshuffle(planes, 2).split(1, dim=1)
    top = top_left - top_right
    bottom = bottom_left - bottom_right
    left = top_left - bottom_left
    right = top_right - bottom_right
    return _HaarStep(
        mean=(top_left + top_right + bottom_left + bottom_right) / 4,
        across=(top + bottom).square() / 4,
        down=(left + right).square() / 4,
        diagonal=(top - bottom).square() / 4,
    )
