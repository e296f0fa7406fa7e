"""TRDPD: trained reaction-diffusion for Poisson noise."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photoncraft.networks import diffusion
from photoncraft.networks._kernels import diffusion_cpu, gpu
from photoncraft.networks._kernels.texture_cpu import FusedTexture
from photoncraft.networks._kernels.threads import parallel
from photoncraft.networks.base import Network
from photoncraft.networks.diffusion import Weights
from photoncraft.networks.diffusion_weights import DiffusionWeights, untrained
from photoncraft.networks.texture import CELL, Texture
from photoncraft.planes import grow_to_multiple


class Trdpd(Network):
    """One scale, a constant `level` (half the peak) and neither small network give the paper's model."""

    architecture = "trdpd"
    description = "trained reaction-diffusion for Poisson noise"
    halo = 64

    def __init__(
        self, size: int, filters: int, stages: int, scales: int, level: float | None,
        texture: bool = False,
    ) -> None:  # fmt: skip
        super().__init__()
        self.level = level
        self.conserves_photons = level is None
        self.multiple = max(1 << (scales - 1), CELL if texture else 1)
        self.diffusion = DiffusionWeights(untrained(size, filters, stages, scales))
        self.texture = Texture(scales) if texture else None
        self.fused = True  # False runs the plain torch definition, for tests and benchmarks

    def config(self) -> dict[str, Any]:
        stages, scales, filters, size, _ = self.diffusion.kernels.shape
        shape = {"size": size, "filters": filters, "stages": stages, "scales": scales}
        return shape | {"level": self.level, "texture": self.texture is not None}

    def weights(self) -> dict[str, Tensor]:
        arrays = {
            f"diffusion.{name}": value.detach()
            for name, value in self.diffusion()._asdict().items()
        }
        return arrays | {
            name: value
            for name, value in self.state_dict().items()
            if not name.startswith("diffusion.")
        }

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        changes = {
            name: torch.zeros_like(value)
            for name, value in self.diffusion.named_parameters("diffusion")
        }
        self.load_state_dict(weights | changes)

    def forward(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        height, width = photons.shape[2:]
        photons = grow_to_multiple(photons, self.multiple)
        relative_variance = grow_to_multiple(relative_variance, self.multiple)
        assumed = self.texture(photons, relative_variance) if self.texture else relative_variance
        return self._diffuse(photons, assumed, self.diffusion())[..., :height, :width]

    def _diffuse(self, frames: Tensor, share: Tensor, weights: Weights) -> Tensor:
        if self.fused and frames.device.type == "cpu":
            return diffusion_cpu.diffuse(frames, share, weights, self.level)
        flux = gpu.flux_for(frames.device) if self.fused else diffusion.flux
        return diffusion.diffuse(frames, share, weights, self.level, flux)

    def for_inference(self) -> Callable[[Tensor, Tensor], Tensor]:
        return _CpuInference(self) if self.fused and self.diffusion.kernels.is_cpu else self


class _CpuInference:
    """Each core takes whole frames where there are several, and a band of rows of a single one."""

    def __init__(self, network: Trdpd) -> None:
        self.multiple = network.multiple
        self.texture = network.texture and FusedTexture(network.texture)
        self.diffusion = diffusion_cpu.FusedDiffusion(network.diffusion(), network.level)

    def __call__(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        out = np.empty(photons.shape, "f4")
        height, width = photons.shape[2:]
        spare = ((0, -height % self.multiple), (0, -width % self.multiple))

        def grown(plane: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(
                np.pad(plane, spare, "symmetric") if np.any(spare) else plane
            )

        def denoise(index: int) -> None:
            frame = grown(photons.numpy()[index, 0])
            variance = grown(relative_variance.numpy()[index, 0])
            assumed = self.texture.run(frame, variance) if self.texture else variance[None]
            out[index, 0] = self.diffusion.run(frame, assumed)[:height, :width]

        parallel(denoise, range(len(photons)))
        return torch.from_numpy(out)
