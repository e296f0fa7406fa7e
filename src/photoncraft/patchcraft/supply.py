"""Batches of kept pairs, renewed as training goes on."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.models.network import RINGS, Rings
from photoncraft.patchcraft.matching import cut
from photoncraft.patchcraft.pairs import Crops, Pairs
from photoncraft.patchcraft.scores import FEWEST_KEPT

RENEWAL = 1 / 3  # fresh pairs for each pair drawn, once all have been seen about once


class Batch(NamedTuple):
    inputs: Tensor
    rings: Rings | None
    targets: Tensor
    variances: Tensor

    def errors(self, estimate: Tensor) -> Tensor:
        """Each pair's mean squared error, in photons."""
        return (estimate - self.targets).square().mean((1, 2, 3))


class Supply:
    def __init__(self, pairs: Pairs, s_min: float, with_rings: bool, random: Generator) -> None:
        self.pairs, self.s_min, self.random, self.crops = pairs, s_min, random, list(pairs.crops)
        self.with_rings = with_rings and any(crafter.burst.rings for crafter in pairs.crafters)
        kept = pairs.scores >= s_min
        self.training, self.held_out = pairs.members[kept & ~pairs.held_out], pairs.members[kept & pairs.held_out]
        if len(self.training) < FEWEST_KEPT or len(self.held_out) < 2:
            raise ValueError(
                f"s_min = {s_min:.3g} keeps only {kept.sum()} of {len(pairs):,} pairs, too few to train on and to judge "
                f"by. Lower it (the automatic value is {pairs.s_min:.3g}), or make more pairs."
            )
        self.sizes = np.bincount(pairs.members[~pairs.held_out, 0], minlength=len(self.crops))
        self.usual_variance = torch.cat([crops.variances for crops in self.crops]).mean()
        self.owed = -RENEWAL * len(self.training)

    def gather(self, members: np.ndarray, source: list[Crops]) -> Batch:
        parts = [self._one(burst, source[burst], slice(at, at + 1)) for burst, at in members]
        inputs, targets, variances, *rings = (torch.cat(column) for column in zip(*parts, strict=True))
        return Batch(inputs, Rings(*rings) if rings else None, targets, variances)

    def _one(self, burst: int, crops: Crops, at: slice) -> list[Tensor]:
        crafter = self.pairs.crafters[burst]
        parts, rings = [crafter.inputs(crops.corners[at]), crops.targets[at], crops.variances[at]], crafter.burst.rings
        if self.with_rings and rings:
            parts += [cut(rings.means[0], crops.corners[at], crafter.crop), rings.counts]
        elif self.with_rings:
            parts += [parts[0].new_zeros(1, 2 * len(RINGS), side, side) for side in (crafter.crop, 1)]
        return parts

    def draw(self, count: int) -> Batch:
        self.owed += RENEWAL * count
        if self.owed > 0:
            self._renew(self.random.choice(np.flatnonzero(self.sizes)))
        return self.gather(self.training[self.random.integers(len(self.training), size=count)], self.crops)

    def _renew(self, burst: int) -> None:
        """New crops of one burst, on new grids, through the same cut."""
        corners = self.pairs.holdout.for_training(burst, self.sizes[burst], self.random)
        crops = self.pairs.crafters[burst].craft(corners, self.random)
        self.owed -= max(len(corners), 16)
        if len(kept := np.flatnonzero(crops.scores >= self.s_min)):
            self.crops[burst] = crops
            self.training = np.r_[self.training[self.training[:, 0] != burst], np.c_[np.full_like(kept, burst), kept]]
