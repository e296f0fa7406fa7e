"""TRDPD's weights, in a form that trains well."""

import itertools
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from photoncraft.networks.diffusion import KNOTS, Weights

PACE = 4  # logarithmic quantities move this much faster than filter shapes at one learning rate


class DiffusionWeights(nn.Module):
    """Fixed base weights, and trainable changes to them that start at zero and then give the base back exactly."""

    kernels: Tensor
    tables: Tensor
    lam: Tensor
    floor: Tensor
    bumps: Tensor

    def __init__(self, base: Weights) -> None:
        super().__init__()
        for name, value in base._asdict().items():
            self.register_buffer(name, value.detach().float().clone())
        stages, scales, filters, size, _ = base.kernels.shape
        self.shape = nn.Parameter(torch.zeros(stages * scales, filters, size * size))
        self.gain = nn.Parameter(torch.zeros(stages * scales, filters))
        self.curve = nn.Parameter(torch.zeros(stages * scales, filters, KNOTS))
        self.log_lam = nn.Parameter(torch.zeros(stages))
        self.log_floor = nn.Parameter(torch.zeros(stages, scales))
        # Overlapping bumps keep a table smooth. Its ends, which few responses reach, get longer steps.
        knots = torch.linspace(-1, 1, KNOTS)
        bumps = torch.exp(-0.5 * ((knots[:, None] - knots) / (knots[1] - knots[0])) ** 2)
        self.register_buffer(
            "bumps", bumps / bumps.sum(0) * (1 + 12 * knots**2) * 2, persistent=False
        )

    def forward(self) -> Weights:
        base = self.kernels.view(self.shape.shape)
        norm, gain = base.norm(dim=-1, keepdim=True), (PACE * self.gain).exp()[..., None]
        moved = base + norm * (self.shape - self.shape.mean(-1, keepdim=True))
        kernels = moved * (norm / moved.norm(dim=-1, keepdim=True)) * gain
        tables = (
            self.tables.view(self.curve.shape)
            + self.curve @ self.bumps / (base.shape[-1] * norm**2)
        ) / gain**2
        lam, floor = (
            self.lam * (PACE * self.log_lam).exp(),
            self.floor * (PACE * self.log_floor).exp(),
        )
        return Weights(kernels.view(self.kernels.shape), tables.view(self.tables.shape), lam, floor)


@cache
def untrained(size: int, filters: int, stages: int, scales: int) -> Weights:
    """DCT filters and a robust penalty's derivative, as in the paper."""
    cosines = torch.cos(torch.pi * torch.outer(torch.arange(size), torch.arange(size) + 0.5) / size)
    frequencies = sorted(
        itertools.product(range(size), repeat=2), key=lambda pair: pair[0] ** 2 + pair[1] ** 2
    )[1:]
    basis = [torch.outer(cosines[i], cosines[j]).flatten() for i, j in frequencies[:filters]]
    gain = torch.linspace(-0.5, 1, stages).exp().view(-1, 1, 1, 1) * 2 ** torch.arange(scales).view(
        -1, 1, 1
    )
    kernels = F.normalize(torch.stack(basis), dim=1) * gain
    knots = torch.linspace(-1, 1, KNOTS)
    z = knots / (1 - knots.abs()).clamp(min=1e-3)
    tables = (
        0.5
        * z
        / (1 + (z / 2) ** 2)
        * 0.5 ** torch.arange(scales).view(-1, 1, 1)
        / (size * gain) ** 2
    )
    lam, floor = torch.full((stages,), 0.05), torch.full((stages, scales), 0.1)
    return Weights(kernels.unflatten(-1, (size, size)), tables.repeat(1, 1, filters, 1), lam, floor)
