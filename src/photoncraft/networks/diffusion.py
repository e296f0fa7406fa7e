"""TRDPD's arithmetic in plain torch: the definition that the fast kernels are tested against."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.planes import mirror

KNOTS = 33
Flux = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


class Weights(NamedTuple):
    kernels: Tensor  # (stage, scale, filter, k, k), each of zero mean
    tables: Tensor  # (stage, scale, filter, KNOTS): influence functions, over z / (|z| + s) from -1 to 1
    lam: Tensor  # (stage,): the weight of the data, relative to the local mean
    floor: (
        Tensor  # (stage, scale): photons added to the local mean, so that darkness has some noise
    )


def flux(padded: Tensor, s: Tensor, kernels: Tensor, tables: Tensor) -> Tensor:
    """The sum over filters of rot180(k) * (s phi(k * u / s)). Each of the two correlations eats half the margin."""
    z = F.conv2d(padded, kernels[:, None])
    position = (z / (z.abs() + s) + 1) * (KNOTS // 2)
    segment = position.detach().nan_to_num().floor().clamp(0, KNOTS - 2)
    knot = segment.long() + KNOTS * torch.arange(len(tables), device=z.device).view(-1, 1, 1)
    knots = tables.flatten()
    influence = s * torch.lerp(knots[knot], knots[knot + 1], position - segment)
    return F.conv2d(influence, kernels.flip(1, 2)[None])


def poisson_step(v: Tensor, f: Tensor, weight: Tensor, lam: Tensor) -> Tensor:
    """The closed-form proximal step. Negative counts, from read noise, enter linearly rather than being clipped."""
    above = f.relu()
    v = v + lam * (f - above) - weight
    return (v + (v * v + 4 * weight * above + 1e-12).sqrt()) / 2


def diffuse(
    f: Tensor, share: Tensor, weights: Weights, level: float | None, flux: Flux = flux
) -> Tensor:
    """Denoise photons (batch, 1, Y, X) whose variance is `share` times their mean: one plane, or one for each scale.

    Sides are multiples of the coarsest scale's pixel. A constant `level` for the local mean gives the paper's model.
    """
    stages, scales, _, size, _ = weights.kernels.shape
    margin, inner = size - 1, slice(size // 2, -(size // 2))

    def shrunk(planes: Tensor, scale: int) -> Tensor:
        return mirror(
            F.avg_pool2d(planes, 1 << scale) if scale else planes, margin, margin, margin, margin
        )

    each, u = share.expand(-1, scales, -1, -1).split(1, 1), f
    shares = [F.avg_pool2d(shrunk(plane, scale), size, 1) for scale, plane in enumerate(each)]
    for stage in range(stages):
        total = None
        for scale in reversed(range(scales)):
            padded = shrunk(u, scale)
            if level:
                mean = torch.full_like(shares[scale], level)
            else:
                mean = (
                    F.avg_pool2d(padded, size, 1).relu()
                    + weights.floor[stage, scale] * shares[scale]
                )
            s = (mean * shares[scale]).sqrt()
            step = flux(padded, s, weights.kernels[stage, scale], weights.tables[stage, scale])
            total = (
                step
                if total is None
                else step + F.interpolate(total, scale_factor=2, mode="bilinear")
            )
        assert total is not None
        u = poisson_step(
            u - total, f, weights.lam[stage] * mean[..., inner, inner], weights.lam[stage]
        )
    return u
