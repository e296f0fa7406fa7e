"""Judging texture: for each place and scale, how much more or less noise the diffusion should assume.

The paper's models each know their peak, and so how far detail stands above the noise. This stands in for that.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from photoncraft.networks.pooling import WIDTH
from photoncraft.planes import mirror

CELL, FEATURES = 4, 8


def features(bands: list[Any], mean: Any, surroundings: Any, share: Any) -> list[Any]:
    """From each cell's power in five bands and its mean, that of the 3 x 3 cells round it, and its share.

    It takes tensors or NumPy arrays alike.
    """
    photons = mean.clip(0) / share + 0.1
    variance, root = photons * share**2, photons**0.25
    amplitudes = [
        (band / variance + 1e-4) ** 0.5 for band in (*bands, (CELL * (mean - surroundings)) ** 2)
    ]
    return [
        *(4 * x / (2 + x) - 1 for x in amplitudes),
        2 * (root - 2) / (root + 2),
        2 * share**0.25 - 1.5,
    ]


def factor(answer: Any) -> Any:
    """From 1/9 to 9, and 1 at zero."""
    bounded = answer / (2 + abs(answer))
    return ((2 + bounded) / (2 - bounded)) ** 2


class Texture(nn.Module):
    def __init__(self, scales: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(FEATURES, WIDTH, 3, padding=1)
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=2, dilation=2)
        self.far = nn.Conv2d(WIDTH, WIDTH, 3, padding=4, dilation=4)
        self.last = nn.Conv2d(WIDTH, scales, 1)
        for weights in self.last.parameters():  # it starts by changing nothing
            nn.init.zeros_(weights)

    def forward(self, frames: Tensor, share: Tensor) -> Tensor:
        """The share to assume at each scale, (batch, scales, Y, X). Sides are multiples of CELL."""
        halved, *fine = _haar(frames)
        mean, across, down, diagonal = _haar(halved)
        bands = [*(F.avg_pool2d(band, 2) for band in fine), 2 * (across + down), 4 * diagonal]
        surroundings = F.avg_pool2d(mirror(mean, 1, 1, 1, 1), 3, 1)
        inputs = torch.cat(features(bands, mean, surroundings, F.avg_pool2d(share, CELL)), 1)
        hidden = self.first(inputs.contiguous(memory_format=torch.channels_last)).relu()
        hidden = hidden + self.near(hidden).relu()
        answer = self.last(hidden + self.far(hidden).relu()).contiguous()
        return share * F.interpolate(factor(answer), scale_factor=CELL)


def _haar(planes: Tensor) -> tuple[Tensor, ...]:
    """Of each 2 x 2 pixels: the mean, and the power of the three differences, which for white noise is its variance."""
    a, b, c, d = F.pixel_unshuffle(planes, 2).split(1, 1)
    differences = a - b + (c - d), a - c + (b - d), a - b - (c - d)
    return (a + b + c + d) / 4, *(difference.square() / 4 for difference in differences)
