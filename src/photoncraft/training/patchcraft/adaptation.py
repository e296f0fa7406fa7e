"""Fitting TRDPD's filters to correlated noise with no training."""

import numpy as np
import torch

from photoncraft.networks.estimator import Estimator
from photoncraft.noise.model import NoiseModel

WEAKEST = 0.15  # response; a measured spectrum's troughs are not to be trusted further


def adapted(network: Estimator, noise: NoiseModel) -> Estimator:
    """Divide each filter by its response to this noise, relative to white noise, and scale its table by the square."""
    weights = network.weights()
    kernels = weights["diffusion.kernels"].numpy(force=True)
    responses = np.empty(kernels.shape[:3])
    for scale in range(kernels.shape[1]):
        side = 1 << scale
        enlarged = (
            kernels[:, scale]
            .repeat(side, -1)
            .repeat(side, -2)
            .reshape(len(kernels), kernels.shape[2], -1)
        )
        places = np.indices((kernels.shape[-1] * side,) * 2).reshape(2, -1)
        covariance = noise.correlation_at(*(places[:, :, None] - places[:, None])) / noise.spread
        responses[:, scale] = ((enlarged @ covariance) * enlarged).sum(-1) / (enlarged**2).sum(-1)
    response = torch.tensor(np.sqrt(responses.clip(WEAKEST**2)), dtype=torch.float32)[..., None]
    weights["diffusion.kernels"] = weights["diffusion.kernels"].cpu() / response[..., None]
    weights["diffusion.tables"] = weights["diffusion.tables"].cpu() * response**2
    return network.with_weights(weights)
