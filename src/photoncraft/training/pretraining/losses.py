"""What pretraining lowers. Errors are in dB, so that all light levels count alike."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.networks.estimator import Estimator
from photoncraft.planes import binned, blur
from photoncraft.temporal.rings import Rings

PIXELS = (1, 2, 3)  # the axes of one crop
POISSON_FLOOR = 1e-3  # of the noise's variance

# Where a scene changes, the error over a cell's area counts for more. Without this, least squares
# would give up the faint events, which take few pixels.
EVENT_WEIGHT = 1
EVENT_SIGMA = 2.5  # pixels: the area over which a change is sized
EVENT_RINGS = 8  # those that reach 8 frames either way
HALF_WEIGHT_SIZE = 2  # the squared size, in standard deviations, that gets half the weight


def still_loss(floor: float, estimator: Estimator, noisy: Tensor, clean: Tensor) -> Tensor:
    """The squared error, of which less than `floor` has no more to teach."""
    halves_precision = noisy.is_cuda and estimator.network.is_blind
    with torch.autocast("cuda", torch.bfloat16, enabled=halves_precision, cache_enabled=False):
        estimate = estimator(noisy).photons
    return _decibels((estimate - clean).square().mean(PIXELS) + floor)


def time_lapse_loss(
    estimator: Estimator,
    noisy: Tensor,
    clean: Tensor,
    counts: Tensor,
    noisy_stills: Tensor,
    clean_stills: Tensor,
) -> Tensor:
    """The squared error of windows and stills, with more weight on the windows' events."""
    assert estimator.pooling is not None
    pooled, relative_variance = estimator.pooling(noisy[:, :1], Rings(noisy[:, 1:], counts[:, 1:]))
    # One pass through the network for both kinds of crop is faster than two.
    estimate = estimator.network(
        torch.cat([pooled, noisy_stills]),
        torch.cat([relative_variance, torch.ones_like(noisy_stills)]),
    )
    truth = torch.cat([clean[:, :1], clean_stills])
    error = estimate - truth
    cell_error = blur(binned(error[: len(noisy)], 2), 1)
    event_cost = (_event_weights(clean, counts) * cell_error.square()).mean(PIXELS)
    event_cost = F.pad(event_cost, (0, len(noisy_stills)))
    return _decibels(error.square().mean(PIXELS) + EVENT_WEIGHT * event_cost + error_floor(truth))


def error_floor(truth: Tensor) -> Tensor:
    """For each crop of photons, the squared error below which it has no more to teach."""
    return POISSON_FLOOR * truth.mean(PIXELS) + 1e-6


def _event_weights(clean: Tensor, counts: Tensor) -> Tensor:
    """From 0 where the near rings show what the frame does, to 1, at half resolution."""
    light = blur(binned(clean[:, : 1 + EVENT_RINGS], 2), EVENT_SIGMA / 2)
    frame = light[:, :1]
    change = (light - frame) * (counts[:, : 1 + EVENT_RINGS] > 0)
    variance = (frame + 0.02) / (4 * math.pi * EVENT_SIGMA**2)
    squared_size = change.square().amax(1, keepdim=True) / variance
    return squared_size / (squared_size + HALF_WEIGHT_SIZE)


def _decibels(costs: Tensor) -> Tensor:
    return 10 * costs.log10().mean()
