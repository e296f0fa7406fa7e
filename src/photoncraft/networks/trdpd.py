"""TRDPD: trained reaction-diffusion for Poisson noise."""

import numpy as np
import torch
from torch import Tensor

from photoncraft.compiled.threads import in_groups
from photoncraft.errors import InputError
from photoncraft.networks import diffusion
from photoncraft.networks._kernels import diffusion_cpu, gpu
from photoncraft.networks._kernels.convolution_cpu import MOST_GROUP_PIXELS
from photoncraft.networks._kernels.texture_cpu import FusedTexture
from photoncraft.networks.base import Config, Network, NetworkStage, Weights, check_size
from photoncraft.networks.diffusion_weights import TrainableWeights, untrained
from photoncraft.networks.texture import BLOCK_SIDE, Texture
from photoncraft.planes import grow_to_multiple

# Well past the largest shipped models (7 x 7, 8 stages, 3 scales), and still only 12 MB of weights.
FILTER_SIZES = range(3, 12, 2)
STAGE_COUNTS = range(1, 33)
SCALE_COUNTS = range(1, 6)
HIGHEST_LEVEL = 1e9  # photons


class Trdpd(Network):
    """Stages of learned diffusion, each followed by a step back towards the photons.

    Parameters
    ----------
    size, filters : int
        The side of a filter, and their number at each stage and scale.
    stages, scales : int
        The number of steps, and of levels in the pyramid. The paper's model has one scale.
    level : float or None
        The photons that set the noise everywhere (in the paper, half the peak). With None the
        local mean does, so that one model serves any light.
    texture : bool
        Whether a small network adjusts that noise to the local texture.
    """

    architecture = "trdpd"
    description = "trained reaction-diffusion for Poisson noise"
    halo = 64
    has_kernels = True

    def __init__(
        self,
        size: int,
        filters: int,
        stages: int,
        scales: int,
        level: float | None,
        texture: bool = False,
    ) -> None:
        check_size("size", size, FILTER_SIZES)
        check_size("filters", filters, range(1, size * size))  # no more are independent
        check_size("stages", stages, STAGE_COUNTS)
        check_size("scales", scales, SCALE_COUNTS)
        if level is not None and not 0 < level < HIGHEST_LEVEL:
            raise InputError(f"level must lie between 0 and {HIGHEST_LEVEL:g} photons.")
        super().__init__()
        self.level = level
        self.conserves_photons = level is None
        self.multiple = max(2 ** (scales - 1), BLOCK_SIDE if texture else 1)
        self.diffusion = TrainableWeights(untrained(size, filters, stages, scales))
        self.texture = Texture(scales) if texture else None

    def config(self) -> Config:
        """The constructor's arguments."""
        sizes = self.sizes_in(self.state_dict())
        return sizes | {"level": self.level, "texture": self.texture is not None}

    @classmethod
    def sizes_in(cls, weights: Weights) -> Config:
        """The sizes that the array of filters has."""
        stages, scales, filters, size, _ = weights["diffusion.kernels"].shape
        return {"size": size, "filters": filters, "stages": stages, "scales": scales}

    def weights(self) -> Weights:
        """The arrays of a model file, with what training has changed folded in."""
        present = self.diffusion()._asdict()
        arrays = {f"diffusion.{name}": values.detach() for name, values in present.items()}
        if self.texture:
            arrays |= self.texture.state_dict(prefix="texture.")
        return arrays

    def load_weights(self, weights: Weights) -> None:
        """Take these as the base weights, with no changes to them."""
        changes = self.diffusion.named_parameters(prefix="diffusion")
        no_changes = {name: torch.zeros_like(values) for name, values in changes}
        self.load_state_dict(weights | no_changes)

    def forward(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        """Denoise (batch, 1, Y, X) of any size."""
        height, width = photons.shape[2:]
        photons = grow_to_multiple(photons, self.multiple)
        relative_variance = grow_to_multiple(relative_variance, self.multiple)
        if self.texture:
            relative_variance = self.texture(photons, relative_variance)
        return self._diffuse(photons, relative_variance)[..., :height, :width]

    def _diffuse(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        weights = self.diffusion()
        if self.fused and photons.is_cpu:
            return diffusion_cpu.diffuse(photons, relative_variance, weights, self.level)
        flux = gpu.flux_for(photons.device) if self.fused else diffusion.flux
        return diffusion.diffuse(photons, relative_variance, weights, self.level, flux)

    def for_inference(self) -> NetworkStage:
        """On a CPU, the fused kernels with the weights packed once."""
        if self.fused and self.diffusion.kernels.is_cpu:
            return _CpuInference(self)
        return self


class _CpuInference:
    """Each core takes whole frames where there are several, and a band of rows of a single one."""

    def __init__(self, network: Trdpd) -> None:
        self._multiple = network.multiple
        self._texture = FusedTexture(network.texture) if network.texture else None
        self._diffusion = diffusion_cpu.FusedDiffusion(network.diffusion(), network.level)

    def __call__(self, photons: Tensor, relative_variance: Tensor) -> Tensor:
        count, _, height, width = photons.shape
        frames = self._grown(photons.numpy()[:, 0])
        variances = self._grown(relative_variance.numpy()[:, 0])
        out = np.empty(photons.shape, np.float32)

        def denoise(group: slice) -> None:
            if self._texture:
                assumed = self._texture.run(frames[group], variances[group])
            else:
                assumed = variances[group, None]
            out[group, 0] = self._diffusion.run(frames[group], assumed)[:, :height, :width]

        in_groups(denoise, count, MOST_GROUP_PIXELS // (height * width))
        return torch.from_numpy(out)

    def _grown(self, planes: np.ndarray) -> np.ndarray:
        """As `grow_to_multiple`, and contiguous."""
        padding = [(0, -side % self._multiple) for side in planes.shape[1:]]
        if np.any(padding):
            planes = np.pad(planes, [(0, 0), *padding], "symmetric")
        return np.ascontiguousarray(planes)
