"""The patch-craft paper's two bias-free networks, after Mohan et al. (2020)."""

import math
from typing import ClassVar

import torch
from torch import Tensor, nn

from photoncraft.networks.base import Config, Network, Weights, check_size
from photoncraft.planes import local_mean

CHANNEL_COUNTS = range(1, 4, 2)  # grey or RGB
BASELINE_BOX = 15  # pixels; the shipped weights were trained with it
ANSCOMBE_SHIFT = 3 / 8  # photons (Anscombe 1948)

DNCNN_LAYERS = 20  # as for blind denoising in Zhang et al. (2017)
DNCNN_WIDTH = 64
# Random weights are scaled by these, so that DnCNN starts near the identity and trains without
# batch normalisation.
HIDDEN_START_SCALE = 0.3
LAST_START_SCALE = 0.1


def anscombe(photons: Tensor) -> Tensor:
    """Stabilise the variance of Poisson noise. Below zero it goes on along its tangent."""
    curve = 2 * (photons.relu() + ANSCOMBE_SHIFT).sqrt()
    return curve + photons.clamp(max=0) / math.sqrt(ANSCOMBE_SHIFT)


def algebraic_inverse(stabilised: Tensor) -> Tensor:
    """Undo `anscombe` for values that had no noise."""
    return (stabilised.relu() / 2).square() - ANSCOMBE_SHIFT


def unbiased_inverse(stabilised: Tensor) -> Tensor:
    """Undo `anscombe` for the mean of noisy values: the closed form of Mäkitalo and Foi (2011)."""
    reciprocal = 1 / stabilised.clamp(min=2 * math.sqrt(ANSCOMBE_SHIFT))
    root = math.sqrt(3 / 2)
    series = reciprocal * (root / 4 + reciprocal * (reciprocal * 5 * root / 8 - 11 / 8))
    return (stabilised.relu() / 2).square() - 1 / 8 + series


class BiasFree(Network):
    """Predicts the noise. Having no bias it ignores scale, and it is not shown the baseline."""

    is_blind = True
    input_weight: ClassVar[str]  # the name of the first convolution's array

    def __init__(self, channels: int) -> None:
        check_size("channels", channels, CHANNEL_COUNTS)
        super().__init__()
        self.channels = channels
        self.stabilises = True  # off in pretraining, whose noise is Gaussian already

    def config(self) -> Config:
        """The constructor's arguments."""
        return {"channels": self.channels}

    @classmethod
    def sizes_in(cls, weights: Weights) -> Config:
        """The channels that the first convolution takes."""
        return {"channels": weights[cls.input_weight].shape[1]}

    def predict_noise(self, detail: Tensor) -> Tensor:
        """The noise in (batch, channels, Y, X), whose baseline has been taken off."""
        raise NotImplementedError

    def forward(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        """Denoise between the Anscombe transform and its inverse."""
        if not self.stabilises:
            return self._remove_noise(photons)
        stabilised = self._remove_noise(anscombe(photons))
        # The transform's bias is in proportion to the variance, of which pooling leaves little.
        return algebraic_inverse(stabilised).lerp(unbiased_inverse(stabilised), relative_variance)

    def _remove_noise(self, noisy: Tensor) -> Tensor:
        detail = noisy - local_mean(noisy, BASELINE_BOX)
        noise = self.predict_noise(detail.contiguous(memory_format=torch.channels_last))
        return noisy - noise.float()  # pretraining on a GPU predicts in half precision


class DnCNN(BiasFree):
    """A plain stack of 3 x 3 convolutions."""

    architecture = "dncnn"
    description = "a DnCNN"
    halo = 28
    multiple = 1
    input_weight = "layers.0.weight"

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        hidden = [_convolution(DNCNN_WIDTH, DNCNN_WIDTH) for _ in range(DNCNN_LAYERS - 2)]
        first = _convolution(channels, DNCNN_WIDTH)
        last = _convolution(DNCNN_WIDTH, channels)
        self.layers = nn.ModuleList([first, *hidden, last])
        with torch.no_grad():
            for layer in hidden:
                identity = nn.init.dirac_(torch.empty_like(layer.weight))
                layer.weight.mul_(HIDDEN_START_SCALE).add_(identity)
            last.weight.mul_(LAST_START_SCALE)

    def predict_noise(self, detail: Tensor) -> Tensor:
        """Run the layers, with a ReLU after all but the last."""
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
    input_weight = "head.0.weight"

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.head = nn.ModuleList([_convolution(channels, 32, size=5), _convolution(32, 32)])
        down = _convolution(32, 64, stride=2)
        dilated = [_convolution(64, 64, dilation=dilation) for dilation in (1, 2, 4)]
        self.body = nn.ModuleList([down, *dilated])
        self.up = nn.ConvTranspose2d(64, 64, kernel_size=4, stride=2, padding=1, bias=False)
        self.merge = _convolution(64 + 32, 32)
        self.tail = _convolution(32, channels, size=5)

    def predict_noise(self, detail: Tensor) -> Tensor:
        """Merge features found at full and at half resolution."""
        fine = detail
        for layer in self.head:
            fine = layer(fine).relu_()
        coarse = fine
        for layer in self.body:
            coarse = layer(coarse).relu_()
        height, width = fine.shape[2:]
        enlarged = self.up(coarse).relu_()[..., :height, :width]
        merged = self.merge(torch.cat([enlarged, fine], dim=1)).relu_()
        return self.tail(merged)


def _convolution(
    inputs: int, outputs: int, size: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Conv2d:
    padding = dilation * (size - 1) // 2
    return nn.Conv2d(inputs, outputs, size, stride, padding, dilation, bias=False)
