"""What every denoising network offers."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

Weights = dict[str, Tensor]  # the arrays of a model file, by name


class Network(nn.Module):
    """Estimates the mean of photons within one frame. Pooling may stand in front of any."""

    architecture: ClassVar[str]  # its name in a model file
    description: ClassVar[str]  # for a methods paragraph
    channels: int = 1
    halo: int  # the context, in pixels, beyond which a tile's edge has no visible effect
    multiple: int  # the side of its coarsest pixel, on which a tile must start
    conserves_photons: bool = True
    is_blind: bool = False  # it judges the noise level by itself, so strength has no hold on it

    def forward(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        """Denoise (batch, channels, Y, X), whose variance is `relative_variance` times the mean."""
        raise NotImplementedError

    def for_inference(self) -> Callable[[Tensor, Tensor], Tensor]:
        """The fastest form of `forward` on this device, for these weights and no gradients."""
        return self

    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        raise NotImplementedError

    def weights(self) -> Weights:
        """The arrays of a model file."""
        return dict(self.state_dict())

    def load_weights(self, weights: Weights) -> None:
        """The inverse of `weights`."""
        self.load_state_dict(weights)
