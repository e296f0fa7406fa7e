"""The learned stages of the pipeline: pooling over time, a network, and the refit."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from photoncraft.networks._kernels import gpu
from photoncraft.networks._kernels.pooling_cpu import FusedPooling
from photoncraft.networks._kernels.refit_cpu import FusedRefit
from photoncraft.networks.base import Config, Network, NetworkStage, Weights
from photoncraft.networks.pooling import Pooling
from photoncraft.networks.refit import Refit
from photoncraft.temporal.rings import Rings

# The optional stages. Each has this name as an attribute, and before its arrays in a model file.
OPTIONAL_STAGES = ("pooling", "refit")
PoolingStage = Callable[[Tensor, Rings], tuple[Tensor, Tensor]]


class Estimate(NamedTuple):
    """Each tensor is (batch, channels, Y, X)."""

    photons: Tensor
    relative_variance: Tensor  # after pooling, as a fraction of one frame's


class Estimator(nn.Module):
    """Any network, with or without pooling in front of it and a refit behind it.

    This is what is trained and saved. `forward` stops short of the refit, which the pipeline
    applies: least squares, as in retraining, would only teach its gates to stay shut.
    """

    def __init__(
        self, network: Network, pooling: Pooling | None = None, refit: Refit | None = None
    ) -> None:
        super().__init__()
        self.network = network
        self.pooling = pooling
        self.refit = refit

    @classmethod
    def from_weights(cls, kind: type[Network], config: Config, weights: Weights) -> Self:
        """Build one from a model file's arrays. It has the stages that they include."""
        with torch.random.fork_rng([]):  # building draws weights, and must spare the user's seed
            pooling = Pooling() if "pooling" in stages_in(weights) else None
            refit = Refit() if "refit" in stages_in(weights) else None
            estimator = cls(kind(**config), pooling, refit)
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
        return max(stage.halo for stage in (self.network, self.pooling, self.refit) if stage)

    @property
    def multiple(self) -> int:
        """The side of its coarsest pixel, on which a tile must start."""
        stages = (self.network, self.pooling, self.refit)
        return math.lcm(*(stage.multiple for stage in stages if stage))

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

    def refit_for_inference(self) -> Refit | None:
        """Likewise, of the refit."""
        if self.refit and self.network.fused and next(self.parameters()).is_cpu:
            return FusedRefit(self.refit)
        return self.refit

    def weights(self) -> Weights:
        """The arrays of a model file."""
        weights = self.network.weights()
        for name in OPTIONAL_STAGES:
            stage = getattr(self, name)
            if stage:
                weights |= stage.state_dict(prefix=f"{name}.")
        return weights

    def load_weights(self, weights: Weights) -> None:
        """The inverse of `weights`."""
        network: Weights = {}
        stages: dict[str, Weights] = {name: {} for name in OPTIONAL_STAGES}
        for name, values in weights.items():
            owner, _, rest = name.partition(".")
            if owner in stages:
                stages[owner][rest] = values
            else:
                network[name] = values
        self.network.load_weights(network)
        for name, arrays in stages.items():
            stage = getattr(self, name)
            if stage:
                stage.load_state_dict(arrays)

    def with_weights(self, weights: Weights) -> Self:
        """A new estimator of this architecture, on the CPU."""
        return self.from_weights(type(self.network), self.network.config(), weights)

    def copy(self) -> Self:
        """A copy on the CPU."""
        return self.with_weights(self.weights())


def stages_in(weights: Weights) -> set[str]:
    """The optional stages that a model file has arrays of."""
    return {name.partition(".")[0] for name in weights}.intersection(OPTIONAL_STAGES)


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
        self._with_rings = gpu.Replayed(partial(_run_flat, estimator, True))
        self._without_rings = gpu.Replayed(partial(_run_flat, estimator, False))

    def __call__(
        self, frames: Tensor, rings: Rings | None, pooled: Estimate | None = None
    ) -> Estimate:
        replayed = self._with_rings if rings else self._without_rings
        return Estimate(*replayed(frames, *(rings or ()), *(pooled or ())))


def _run_flat(estimator: Estimator, has_rings: bool, frames: Tensor, *others: Tensor) -> Estimate:
    """Run an estimator on plain tensors, which are all that a graph takes."""
    rings = Rings(*others[:2]) if has_rings else None
    pooled = others[2:] if has_rings else others
    return estimator(frames, rings, Estimate(*pooled) if pooled else None)
