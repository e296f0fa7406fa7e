"""Fitting TRDPD's filters to correlated noise with no training."""

import numpy as np
import torch

from photoncraft.networks.estimator import Estimator
from photoncraft.noise.model import NoiseModel

WEAKEST_RESPONSE = 0.15  # a measured spectrum's troughs are not to be trusted further


def adapted(estimator: Estimator, noise: NoiseModel) -> Estimator:
    """Rescale each filter so that this noise excites it as much as white noise did.

    Its influence function is scaled by the square, which keeps the size of its diffusion step.
    """
    weights = estimator.weights()
    kernels = weights["diffusion.kernels"].cpu()  # (stage, scale, filter, Y, X)
    variances = [
        _response_variance(kernels[:, scale].numpy(force=True), 2**scale, noise)
        for scale in range(kernels.shape[1])
    ]
    deviations = np.sqrt(np.stack(variances, 1).clip(WEAKEST_RESPONSE**2))
    response = torch.tensor(deviations, dtype=torch.float32)[..., None]
    weights["diffusion.kernels"] = kernels / response[..., None]
    weights["diffusion.tables"] = weights["diffusion.tables"].cpu() * response**2
    return estimator.with_weights(weights)


def _response_variance(kernels: np.ndarray, binning: int, noise: NoiseModel) -> np.ndarray:
    """Of filters (stage, filter, Y, X) on a binned image, relative to that under white noise."""
    enlarged = kernels.repeat(binning, -1).repeat(binning, -2)
    pixels = np.indices(enlarged.shape[-2:]).reshape(2, -1)
    covariance = noise.correlation_at(*(pixels[:, :, None] - pixels[:, None])) / noise.spread
    taps = enlarged.reshape(*kernels.shape[:2], -1)
    return ((taps @ covariance) * taps).sum(-1) / (taps**2).sum(-1)
