"""The learned stages of the pipeline: pooling over time, then a network."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from photoncraft.networks._kernels import gpu
from photoncraft.networks._kernels.pooling_cpu import FusedPooling
from photoncraft.networks.base import Network, Weights
from photoncraft.networks.pooling import Pooling
from photoncraft.temporal.rings import Rings

POOLING_PREFIX = "pooling."  # of the names of its arrays in a model file
PoolingStage = Callable[[Tensor, Rings], tuple[Tensor, Tensor]]


class Estimate(NamedTuple):
    """Each tensor is (batch, channels, Y, X)."""

    photons: Tensor
    relative_variance: Tensor  # after pooling, as a fraction of one frame's


class Estimator(nn.Module):
    """Any network, with or without pooling in front of it. This is what is trained and saved."""

    def __init__(self, network: Network, pooling: Pooling | None = None) -> None:
        super().__init__()
        self.network = network
        self.pooling = pooling

    @classmethod
    def from_weights(cls, kind: type[Network], config: dict[str, Any], weights: Weights) -> Self:
        """Build one from a model file's arrays. It pools if they include pooling's."""
        pools_time = any(name.startswith(POOLING_PREFIX) for name in weights)
        with torch.random.fork_rng([]):  # building draws weights, and must spare the user's seed
            estimator = cls(kind(**config), Pooling() if pools_time else None)
        estimator.load_weights(weights)
        return estimator

    @property
    def pools_time(self) -> bool:
        """Whether it uses neighbouring frames."""
        return self.pooling is not None

    @property
    def channels(self) -> int:
        """The colour planes that it takes together."""
        return self.network.channels

    @property
    def halo(self) -> int:
        """The context that a tile needs, in pixels."""
        return max(self.network.halo, Pooling.halo if self.pools_time else 0)

    @property
    def multiple(self) -> int:
        """The side of its coarsest pixel, on which a tile must start."""
        return max(self.network.multiple, Pooling.multiple if self.pools_time else 1)

    def forward(self, frames: Tensor, rings: Rings | None = None) -> Estimate:
        """Denoise photons (batch, channels, Y, X). Each of their planes has its own rings."""
        return _run_stages(self.pooling, self.network, frames, rings)

    def for_inference(self) -> Callable[[Tensor, Rings | None], Estimate]:
        """The fastest form of `forward` on this device, for these weights and no gradients."""
        device = next(self.parameters()).device.type
        if device == "cuda":
            return _GraphedEstimator(self)
        if device != "cpu":
            return self
        pooling = FusedPooling(self.pooling) if self.pooling else None
        network = self.network.for_inference()
        return lambda frames, rings: _run_stages(pooling, network, frames, rings)

    def weights(self) -> Weights:
        """The arrays of a model file."""
        pooling = self.pooling.state_dict(prefix=POOLING_PREFIX) if self.pooling else {}
        return self.network.weights() | pooling

    def load_weights(self, weights: Weights) -> None:
        """The inverse of `weights`."""
        network: Weights = {}
        pooling: Weights = {}
        for name, values in weights.items():
            owner = pooling if name.startswith(POOLING_PREFIX) else network
            owner[name.removeprefix(POOLING_PREFIX)] = values
        self.network.load_weights(network)
        if self.pooling:
            self.pooling.load_state_dict(pooling)

    def with_weights(self, weights: Weights) -> Self:
        """A new estimator of this architecture, on the CPU."""
        return self.from_weights(type(self.network), self.network.config(), weights)

    def copy(self) -> Self:
        """A copy on the CPU."""
        return self.with_weights(self.weights())


def _run_stages(
    pooling: PoolingStage | None,
    network: Callable[[Tensor, Tensor], Tensor],
    frames: Tensor,
    rings: Rings | None,
) -> Estimate:
    if pooling is None or rings is None:
        pooled = frames
        relative_variance = frames.new_ones(()).expand_as(frames)
    else:
        planes = frames.reshape(-1, 1, *frames.shape[2:])
        pooled, relative_variance = (part.reshape(frames.shape) for part in pooling(planes, rings))
    return Estimate(network(pooled, relative_variance), relative_variance)


class _GraphedEstimator:
    """A batch is some 700 small launches, which on a fast GPU outlast the arithmetic."""

    def __init__(self, estimator: Estimator) -> None:
        def run(frames: Tensor, *rings: Tensor) -> Estimate:
            return estimator(frames, Rings(*rings) if rings else None)

        self._replayed = gpu.Replayed(run)
        self._lock = threading.Lock()  # a graph has one set of buffers

    def __call__(self, frames: Tensor, rings: Rings | None) -> Estimate:
        with self._lock:
            return Estimate(*self._replayed(frames, *(rings or ())))
