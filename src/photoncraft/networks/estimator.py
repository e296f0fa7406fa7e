"""The learned stages of the pipeline: pooling over time, then a network."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from photoncraft.networks._kernels import gpu
from photoncraft.networks._kernels.pooling_cpu import FusedPooling
from photoncraft.networks.base import Config, Network, NetworkStage, Weights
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
    def from_weights(cls, kind: type[Network], config: Config, weights: Weights) -> Self:
        """Build one from a model file's arrays. It pools if they include pooling's."""
        with torch.random.fork_rng([]):  # building draws weights, and must spare the user's seed
            estimator = cls(kind(**config), Pooling() if holds_pooling(weights) else None)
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
        return math.lcm(self.network.multiple, Pooling.multiple if self.pools_time else 1)

    def forward(
        self, frames: Tensor, rings: Rings | None = None, pooled: Estimate | None = None
    ) -> Estimate:
        """Denoise photons (batch, channels, Y, X). Each of their planes has its own rings.

        The planes of a volume come already `pooled`, along depth as well as time.
        """
        return _run_stages(self.pooling, self.network, frames, rings, pooled)

    def for_inference(self) -> Callable[[Tensor, Rings | None, Estimate | None], Estimate]:
        """The fastest form of `forward` on this device, for these weights and no gradients."""
        if not self.network.fused:
            return self
        device = next(self.parameters()).device.type
        if device == "cuda":
            return _GraphedEstimator(self)
        if device != "cpu":
            return self
        return partial(_run_stages, self.pooling_for_inference(), self.network.for_inference())

    def pooling_for_inference(self) -> PoolingStage | None:
        """Likewise, of pooling alone."""
        if self.pooling and self.network.fused and next(self.parameters()).is_cpu:
            return FusedPooling(self.pooling)
        return self.pooling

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


def holds_pooling(weights: Weights) -> bool:
    """Whether a model file's arrays include those of pooling."""
    return any(name.startswith(POOLING_PREFIX) for name in weights)


def pool_frames(pooling: PoolingStage | None, frames: Tensor, rings: Rings | None) -> Estimate:
    """Pool each plane of (batch, channels, Y, X) with its rings, if there are any."""
    if pooling is None or rings is None:
        return Estimate(frames, frames.new_ones(()).expand_as(frames))
    pooled, relative_variance = pooling(frames.reshape(-1, 1, *frames.shape[2:]), rings)
    return Estimate(pooled.reshape(frames.shape), relative_variance.reshape(frames.shape))


def _run_stages(
    pooling: PoolingStage | None,
    network: NetworkStage,
    frames: Tensor,
    rings: Rings | None,
    pooled: Estimate | None = None,
) -> Estimate:
    photons, relative_variance = pooled or pool_frames(pooling, frames, rings)
    return Estimate(network(photons, relative_variance), relative_variance)


class _GraphedEstimator:
    """A batch is some 700 small launches, which on a fast GPU outlast the arithmetic."""

    def __init__(self, estimator: Estimator) -> None:
        def run(frames: Tensor, *others: Tensor) -> Estimate:
            rings = Rings(*others[:2]) if self._has_rings else None
            pooled = others[2 if rings else 0 :]
            return estimator(frames, rings, Estimate(*pooled) if pooled else None)

        self._has_rings = False
        self._replayed = gpu.Replayed(run)
        self._lock = threading.Lock()  # a graph has one set of buffers

    def __call__(
        self, frames: Tensor, rings: Rings | None, pooled: Estimate | None = None
    ) -> Estimate:
        with self._lock:
            self._has_rings = rings is not None
            return Estimate(*self._replayed(frames, *(rings or ()), *(pooled or ())))
