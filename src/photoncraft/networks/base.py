"""What every denoising network offers."""

from collections.abc import Callable
from typing import ClassVar

from torch import Tensor, nn

from photoncraft.errors import InputError

Weights = dict[str, Tensor]  # the arrays of a model file, by name
Config = dict[str, bool | int | float | None]  # a constructor's arguments, by name
NetworkStage = Callable[[Tensor, Tensor], Tensor]  # as `Network.forward`


class Network(nn.Module):
    """Estimates the mean of photons within one frame. Pooling may stand in front of any.

    A subclass sets the four attributes that have no default, defines `forward` and `config`, and
    is listed in `registry.NETWORKS`. If it takes sizes it also defines `sizes_in`, and its
    constructor passes each to `check_size` before it allocates anything.
    """

    architecture: ClassVar[str]  # its name in a model file
    description: ClassVar[str]  # for a methods paragraph
    halo: int  # the context, in pixels, beyond which a tile's edge has no visible effect
    multiple: int  # the side of its coarsest pixel, on which a tile must start
    channels: int = 1
    conserves_photons: bool = True
    is_blind: bool = False  # it judges the noise level by itself, so strength has no hold on it
    has_kernels: bool = False  # on a CPU, kernels do its work and torch's threads are not needed
    fused: bool = True  # False runs the plain torch definitions, for tests and benchmarks

    def forward(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        """Denoise (batch, channels, Y, X), whose variance is `relative_variance` times the mean."""
        raise NotImplementedError

    def for_inference(self) -> NetworkStage:
        """The fastest form of `forward` on this device, for these weights and no gradients."""
        return self

    def config(self) -> Config:
        """The constructor's arguments."""
        raise NotImplementedError

    @classmethod
    def sizes_in(cls, weights: Weights) -> Config:
        """Those of the constructor's arguments that the shapes of a model file's arrays fix."""
        return {}

    def weights(self) -> Weights:
        """The arrays of a model file."""
        return dict(self.state_dict())

    def load_weights(self, weights: Weights) -> None:
        """The inverse of `weights`."""
        self.load_state_dict(weights)


def check_size(name: str, size: int, allowed: range) -> None:
    """Refuse a size that a network cannot run, or that only a damaged file would ask for."""
    if size in allowed:
        return
    if allowed.step == 1:
        choices = f"from {allowed[0]} to {allowed[-1]}"
    else:
        choices = f"one of {', '.join(map(str, allowed))}"
    raise InputError(f"{name} must be {choices}, not {size}.")
