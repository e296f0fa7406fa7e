"""TRDPD's arithmetic in plain torch: the definition that the fast kernels are tested against.

Each stage takes a step of learned diffusion, summed over a pyramid of scales, and then a proximal
step back towards the measured photons. Filter responses are judged against `sigma`, the standard
deviation that the noise has at that place.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.planes import mirror

SEGMENTS = 32  # straight pieces in an influence function
KNOTS = SEGMENTS + 1
ROOT_GUARD = 1e-12  # keeps the gradient of the Poisson step's square root finite

Flux = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]  # as `flux`


class DiffusionWeights(NamedTuple):
    """The learned numbers. A model file has each as "diffusion." and its name."""

    kernels: Tensor  # (stage, scale, filter, size, size), each of zero mean
    # (stage, scale, filter, KNOTS): influence functions of a response z, at even steps of
    # z / (|z| + sigma) from -1 to 1
    tables: Tensor
    lam: Tensor  # (stage,): lambda, the weight of the data, relative to the local mean
    floor: Tensor  # (stage, scale): photons added to the local mean, so darkness has some noise


def flux(padded: Tensor, sigma: Tensor, kernels: Tensor, tables: Tensor) -> Tensor:
    """Filter, apply the influence functions, filter by the kernels turned round, and sum.

    Parameters
    ----------
    padded : Tensor
        (batch, 1, Y, X) within a margin of size - 1. Each of the two filterings uses up half.
    sigma : Tensor
        The noise at each filter response, so within half of that margin.
    kernels, tables : Tensor
        Those of one stage and scale.
    """
    responses = F.conv2d(padded, kernels[:, None])
    position = (responses / (responses.abs() + sigma) + 1) * (SEGMENTS // 2)
    influence = sigma * _interpolate(tables, position)
    return F.conv2d(influence, kernels.flip(1, 2)[None])


def _interpolate(tables: Tensor, position: Tensor) -> Tensor:
    """Read each filter's table at positions (batch, filter, Y, X), counted in knots."""
    segment = position.detach().nan_to_num().floor().clamp(0, SEGMENTS - 1)
    index = segment.long()
    # Each row of pixels gathers from its own view of the table, and so sums its own gradient.
    # With `tables[index]`, a GPU would sort millions of equal indices and add them one by one.
    views = tables[:, None].expand(*position.shape[:3], KNOTS)
    left = views[..., :-1].gather(3, index)
    right = views[..., 1:].gather(3, index)
    return torch.lerp(left, right, position - segment)


def poisson_step(diffused: Tensor, photons: Tensor, weight: Tensor, lam: Tensor) -> Tensor:
    """The u that minimises (u - diffused)^2 / 2 + weight (u - photons log u), in closed form.

    Negative photons, from read noise, enter linearly through `lam` rather than being clipped.
    """
    positive = photons.relu()
    shifted = diffused + lam * (photons - positive) - weight
    return (shifted + (shifted * shifted + 4 * weight * positive + ROOT_GUARD).sqrt()) / 2


def diffuse(
    photons: Tensor,
    relative_variance: Tensor,
    weights: DiffusionWeights,
    level: float | None,
    flux: Flux = flux,
) -> Tensor:
    """Run all the stages.

    Parameters
    ----------
    photons : Tensor
        (batch, 1, Y, X). The sides are multiples of the coarsest scale's pixel.
    relative_variance : Tensor
        The variance of `photons` over their mean: one plane, or one for each scale.
    weights : DiffusionWeights
        The learned numbers.
    level : float or None
        A constant in place of the local mean, which gives the paper's model.
    flux : callable
        `flux`, or a faster equal.
    """
    stages, scales, _, size, _ = weights.kernels.shape
    inner = slice(size // 2, -(size // 2))
    planes = relative_variance.expand(-1, scales, -1, -1).split(1, dim=1)
    local_variances = [
        _box_mean(_shrink_and_pad(plane, scale, size), size) for scale, plane in enumerate(planes)
    ]
    estimate = photons
    for stage in range(stages):
        steps = []
        for scale in reversed(range(scales)):
            padded = _shrink_and_pad(estimate, scale, size)
            variance = local_variances[scale]
            if level:
                mean = torch.full_like(variance, level)
            else:
                mean = _box_mean(padded, size).relu() + weights.floor[stage, scale] * variance
            sigma = (mean * variance).sqrt()
            kernels = weights.kernels[stage, scale]
            steps.append(flux(padded, sigma, kernels, weights.tables[stage, scale]))
        lam = weights.lam[stage]
        data_weight = lam * mean[..., inner, inner]  # the finest scale's mean, which came last
        estimate = poisson_step(estimate - _collapse(steps), photons, data_weight, lam)
    return estimate


def _shrink_and_pad(planes: Tensor, scale: int, size: int) -> Tensor:
    """Halve `scale` times, and add the margin that `flux` needs for filters of this size."""
    if scale:
        planes = F.avg_pool2d(planes, 2**scale)
    margin = size - 1
    return mirror(planes, margin, margin, margin, margin)


def _box_mean(padded: Tensor, size: int) -> Tensor:
    return F.avg_pool2d(padded, size, stride=1)


def _collapse(pyramid: list[Tensor]) -> Tensor:
    """Sum planes that run from coarse to fine, each twice as large as the one before."""
    total = pyramid[0]
    for finer in pyramid[1:]:
        total = finer + F.interpolate(total, scale_factor=2, mode="bilinear")
    return total
