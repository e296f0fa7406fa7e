"""The patch-craft paper's two bias-free networks, after Mohan et al. (2020)."""

from typing import Any

import torch
from torch import Tensor, nn

from photoncraft.networks.base import Network
from photoncraft.planes import local_mean

BASELINE_BOX = 15


def _convolution(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    return nn.Conv2d(
        inputs, outputs, size, stride, dilation * (size - 1) // 2, dilation, bias=False
    )


def anscombe(photons: Tensor) -> Tensor:
    """Makes the noise the same at every brightness, as these networks learned it. It goes on straight below zero."""
    return 2 * (photons.relu() + 3 / 8).sqrt() + photons.clamp(max=0) / (3 / 8) ** 0.5


def unbiased_inverse(even: Tensor) -> Tensor:
    """The closed form of Mäkitalo and Foi (2011)."""
    inverse = 1 / even.clamp(min=2 * (3 / 8) ** 0.5)
    return (
        (even.relu() / 2).square()
        - 1 / 8
        + inverse * (1.5**0.5 / 4 + inverse * (inverse * 5 * 1.5**0.5 / 8 - 11 / 8))
    )


class BiasFree(Network):
    """Predicts the noise. With no bias it ignores scale, and with the baseline taken off it ignores offset too."""

    is_blind = True

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.stabilises = True  # pretraining, whose noise is already even, turns it off

    def config(self) -> dict[str, Any]:
        return {"channels": self.channels}

    def predict_noise(self, detail: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        even = anscombe(photons) if self.stabilises else photons
        detail = (even - local_mean(even, BASELINE_BOX)).contiguous(
            memory_format=torch.channels_last
        )
        even = even - self.predict_noise(detail).float()
        if not self.stabilises:
            return even
        # The transform's bias is in proportion to the variance, of which pooling leaves little.
        algebraic = (even.relu() / 2).square() - 3 / 8
        return algebraic.lerp(unbiased_inverse(even), relative_variance)


class DnCNN(BiasFree):
    """20 layers of 64 channels."""

    architecture = "dncnn"
    description = "a DnCNN"
    halo = 28
    multiple = 1

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        hidden = [_convolution(64, 64) for _ in range(18)]
        self.layers = nn.ModuleList(
            [_convolution(channels, 64), *hidden, last := _convolution(64, channels)]
        )
        with torch.no_grad():  # starting near the identity, it trains without batch normalisation
            for layer in hidden:
                layer.weight.mul_(0.3).add_(nn.init.dirac_(torch.empty_like(layer.weight)))
            last.weight.mul_(0.1)

    def predict_noise(self, detail: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            detail = layer(detail).relu_()
        return last(detail)


class UNet(BiasFree):
    """One halving, then dilations of 1, 2 and 4."""

    architecture = "unet"
    description = "a U-Net"
    halo = 32
    multiple = 2

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.head = nn.ModuleList([_convolution(channels, 32, 5), _convolution(32, 32)])
        self.body = nn.ModuleList(
            [_convolution(32, 64, 3, 2), *(_convolution(64, 64, dilation=d) for d in (1, 2, 4))]
        )
        self.up = nn.ConvTranspose2d(64, 64, 4, 2, 1, bias=False)
        self.merge, self.tail = _convolution(96, 32), _convolution(32, channels, 5)

    def predict_noise(self, detail: Tensor) -> Tensor:
        fine = detail
        for layer in self.head:
            fine = layer(fine).relu_()
        coarse = fine
        for layer in self.body:
            coarse = layer(coarse).relu_()
        coarse = self.up(coarse).relu_()[..., : fine.shape[2], : fine.shape[3]]
        return self.tail(self.merge(torch.cat([coarse, fine], 1)).relu_())
