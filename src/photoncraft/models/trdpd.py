"""TRDPD: trained reaction-diffusion for Poisson noise, with or without pooling over time in front."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photoncraft.models import diffusion
from photoncraft.models.diffusion import Weights
from photoncraft.models.diffusion_weights import DiffusionWeights, untrained
from photoncraft.models.kernels import diffusion_cpu, gpu
from photoncraft.models.kernels.pooling_cpu import FusedPooling
from photoncraft.models.kernels.texture_cpu import FusedTexture
from photoncraft.models.kernels.threads import parallel
from photoncraft.models.network import Estimate, Network, Rings
from photoncraft.models.planes import grow_to_multiple
from photoncraft.models.pooling import Pooling
from photoncraft.models.texture import CELL, Texture


class Trdpd(Network):
    """One scale, a constant `level` (half the peak) and neither small network give the paper's model."""

    architecture, halo = "trdpd", 64

    def __init__(
        self, size: int, filters: int, stages: int, scales: int, level: float | None, pooling: bool,
        texture: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.level, self.pools_time, self.conserves_photons = level, pooling, level is None
        self.diffusion = DiffusionWeights(untrained(size, filters, stages, scales))
        self.pooling = Pooling() if pooling else None
        self.texture = Texture(scales) if texture else None
        self.fused = True  # False runs the plain torch definition, for tests and benchmarks

    @property
    def multiple(self) -> int:
        """The coarsest scale's pixel, or the texture network's."""
        return max(1 << (self.diffusion.kernels.shape[1] - 1), CELL if self.texture else 1)

    def config(self) -> dict[str, Any]:
        stages, scales, filters, size, _ = self.diffusion.kernels.shape
        shape = {"size": size, "filters": filters, "stages": stages, "scales": scales}
        return shape | {"level": self.level, "pooling": self.pools_time, "texture": self.texture is not None}

    def weights(self) -> dict[str, Tensor]:
        arrays = {f"diffusion.{name}": value.detach() for name, value in self.diffusion()._asdict().items()}
        return arrays | {name: value for name, value in self.state_dict().items() if not name.startswith("diffusion.")}

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        changes = {name: torch.zeros_like(value) for name, value in self.diffusion.named_parameters("diffusion")}
        self.load_state_dict(weights | changes)

    def forward(self, frames: Tensor, rings: Rings | None = None) -> Estimate:
        height, width = frames.shape[2:]
        frames, share = self.pooling(frames, rings) if self.pooling and rings else (frames, torch.ones_like(frames))
        grown, grown_share = (grow_to_multiple(planes, self.multiple) for planes in (frames, share))
        assumed = self.texture(grown, grown_share) if self.texture else grown_share
        photons = self._diffuse(grown, assumed, self.diffusion())
        return Estimate(photons[..., :height, :width], share)

    def _diffuse(self, frames: Tensor, share: Tensor, weights: Weights) -> Tensor:
        if self.fused and frames.device.type == "cpu":
            return diffusion_cpu.diffuse(frames, share, weights, self.level)
        flux = gpu.flux_for(frames.device) if self.fused else diffusion.flux
        return diffusion.diffuse(frames, share, weights, self.level, flux)

    def for_inference(self) -> Callable[[Tensor, Rings | None], Estimate]:
        device = self.diffusion.kernels.device.type if self.fused else ""
        return _CpuInference(self) if device == "cpu" else _CudaInference(self) if device == "cuda" else self


class _CudaInference:
    """A batch is some 700 small launches, which on a fast GPU take longer than the arithmetic."""

    def __init__(self, network: Trdpd) -> None:
        self.run = gpu.Replayed(lambda frames, *rings: network(frames, Rings(*rings) if rings else None))
        self.lock = threading.Lock()  # a graph has one set of buffers

    def __call__(self, frames: Tensor, rings: Rings | None = None) -> Estimate:
        with self.lock:
            return Estimate(*self.run(frames, *rings or ()))


class _CpuInference:
    """Each core takes whole frames where there are several, and a band of rows where there is one."""

    def __init__(self, network: Trdpd) -> None:
        self.multiple, self.pooling = network.multiple, network.pooling and FusedPooling(network.pooling)
        self.texture = network.texture and FusedTexture(network.texture)
        self.diffusion = diffusion_cpu.FusedDiffusion(network.diffusion(), network.level)

    def __call__(self, frames: Tensor, rings: Rings | None = None) -> Estimate:
        out = np.ones((2, *frames.shape), "f4")
        height, width = frames.shape[2:]
        spare = ((0, -height % self.multiple), (0, -width % self.multiple))

        def grown(plane: np.ndarray) -> np.ndarray:
            return np.pad(plane, spare, "symmetric") if np.any(spare) else plane

        def denoise(index: int) -> None:
            frame, share = np.ascontiguousarray(frames.numpy()[index, 0]), out[1, index, 0]
            if self.pooling and rings and (counts := rings.counts.numpy()[index].flatten()).any():
                frame, share = self.pooling.run(frame, np.ascontiguousarray(rings.means.numpy()[index]), counts)
                out[1, index] = share
            frame, share = grown(frame), grown(share)
            assumed = self.texture.run(frame, share) if self.texture else share[None]
            out[0, index] = self.diffusion.run(frame, assumed)[:height, :width]

        parallel(denoise, range(len(frames)))
        return Estimate(torch.from_numpy(out[0]), torch.from_numpy(out[1]))
