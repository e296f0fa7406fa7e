"""What every denoising network offers."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

RINGS = ((1, 1), (2, 2), (3, 4), (5, 8), (9, 16), (17, 32))  # nearest and farthest neighbouring frame in each ring
REACH = RINGS[-1][1]


class Rings(NamedTuple):
    """A frame's neighbours in time: each ring before it, then the same ring after it, nearest first."""

    means: Tensor  # (batch, 12, Y, X)
    counts: Tensor  # (batch, 12, 1, 1): the frames in each mean, 0 for a missing ring


class Estimate(NamedTuple):
    photons: Tensor  # (batch, channels, Y, X)
    share: Tensor | None = None  # variance after pooling over time, relative to one frame's


class Network(nn.Module):
    """Takes photons, whose variance equals their mean, and estimates that mean."""

    architecture: ClassVar[str]
    channels: int = 1
    halo: int  # the context, in pixels, beyond which a tile's edge has no visible effect
    pools_time: bool = False
    conserves_photons: bool = True
    is_blind: bool = False  # it judges the noise level by itself, so strength has no hold on it

    def forward(self, frames: Tensor, rings: Rings | None = None) -> Estimate:
        raise NotImplementedError

    def for_inference(self) -> Callable[[Tensor, Rings | None], Estimate]:
        """The fastest form of `forward` on the network's device, with its present weights and without gradients."""
        return self

    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        raise NotImplementedError

    def weights(self) -> dict[str, Tensor]:
        """The arrays of a model file."""
        return dict(self.state_dict())

    @classmethod
    def from_weights(cls, config: dict[str, Any], weights: dict[str, Tensor]) -> Self:
        with torch.random.fork_rng([]):  # building draws weights, which must not disturb the caller's seed
            network = cls(**config)
        network.load_weights(weights)
        return network

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        self.load_state_dict(weights)

    def copy(self) -> Self:
        return self.from_weights(self.config(), self.weights())
