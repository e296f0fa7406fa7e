"""Pooling photons over time: each pixel averages the neighbouring frames in which it did not change."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from photoncraft.planes import grow_to_multiple, local_mean
from photoncraft.temporal.rings import RINGS, Rings

WIDTH, MEMORY, FEATURES = 16, 8, 8


class Pooling(nn.Module):
    """A small recurrent network walks outwards ring by ring, at half resolution, and opens a gate for each."""

    halo = 64
    multiple = 2

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(FEATURES + MEMORY, WIDTH, 3, padding=1)
        self.near = nn.Conv2d(WIDTH, WIDTH, 3, padding=2, dilation=2)
        self.far = nn.Conv2d(WIDTH, WIDTH, 3, padding=4, dilation=4)
        self.last = nn.Conv2d(WIDTH, 2 + MEMORY, 3, padding=1)

    def forward(self, frames: Tensor, rings: Rings) -> tuple[Tensor, Tensor]:
        """The weighted mean of measured values, and its variance relative to one frame's."""
        height, width = frames.shape[2:]
        halved = (F.avg_pool2d(grow_to_multiple(planes, 2), 2) for planes in (frames, rings.means))
        gates = self._gates(next(halved), next(halved), rings.counts)
        gates = F.interpolate(gates, scale_factor=2, mode="bilinear")[..., :height, :width]
        weights = gates * rings.counts
        total = 1 + weights.sum(1, keepdim=True)
        pooled = (frames + (weights * rings.means).sum(1, keepdim=True)) / total
        return pooled, (1 + (weights * gates).sum(1, keepdim=True)) / total**2

    def _gates(self, photons: Tensor, means: Tensor, counts: Tensor) -> Tensor:
        frames, squares = torch.ones_like(photons), torch.ones_like(photons)
        memory, gates = photons.new_zeros(len(photons), MEMORY, *photons.shape[2:]), []
        for ring in range(len(RINGS)):
            sides, count = means[:, 2 * ring : 2 * ring + 2], counts[:, 2 * ring : 2 * ring + 2]
            mean, share, joined = photons / frames, squares / frames**2, frames + count
            variances = (
                local_mean((photons + count * sides) / joined, 3).relu() + 0.05 / joined
            ) / 4
            variance = variances.mean(1, keepdim=True)
            change = (
                (sides - mean) * (count > 0) / (variances * (1 / count.clamp(min=1) + share)).sqrt()
            )
            detail = (mean - local_mean(mean, 5)) / (variance * share).sqrt()
            scores = torch.cat([change, detail], 1)
            features = [scores / (2 + scores.abs() / 4), (count / frames).log1p(), frames.log() / 2]
            features += [
                ((variance * frames).log() / 4).tanh(),
                torch.full_like(mean, ring / 4),
                memory,
            ]
            hidden = self.first(
                torch.cat(features, 1).contiguous(memory_format=torch.channels_last)
            ).relu()
            hidden = hidden + self.near(hidden).relu()
            answer = self.last(hidden + self.far(hidden).relu()).contiguous()
            gate, memory = (2 * answer[:, :2]).sigmoid(), answer[:, 2:].tanh()
            photons = photons + (gate * count * sides).sum(1, keepdim=True)
            frames = frames + (gate * count).sum(1, keepdim=True)
            squares = squares + (gate**2 * count).sum(1, keepdim=True)
            gates.append(gate)
        return torch.cat(gates, 1)
