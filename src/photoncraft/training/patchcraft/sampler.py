"""Batches of kept pairs, renewed as training goes on."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.errors import InputError
from photoncraft.motion.matching import cut
from photoncraft.noise.model import NoiseModel
from photoncraft.temporal.rings import RINGS, Rings
from photoncraft.training.patchcraft.pairs import Crops, Pairs
from photoncraft.training.patchcraft.scores import FEWEST_KEPT

RENEWAL = 1 / 3  # fresh pairs for each pair drawn, once all have been seen about once


class Batch(NamedTuple):
    inputs: Tensor
    rings: Rings | None
    targets: Tensor
    variances: Tensor
    held_out: Tensor  # 1 at the pixels that must not be trained on
    noise: list[NoiseModel]

    def flipped(self, axes: list[int]) -> "Batch":
        images = {
            name: getattr(self, name).flip(axes) for name in ("inputs", "targets", "held_out")
        }
        return self._replace(
            rings=self.rings and self.rings._replace(means=self.rings.means.flip(axes)), **images
        )

    def weights(self, usual_variance: Tensor) -> Tensor:
        """Of each pixel's squared error. Dim crops have quieter targets, but darkness must not take over."""
        return (1 - self.held_out) / (self.variances + usual_variance).view(-1, 1, 1, 1)


class PairSampler:
    def __init__(self, pairs: Pairs, s_min: float, with_rings: bool, random: Generator) -> None:
        self.pairs, self.s_min, self.random, self.crops = pairs, s_min, random, list(pairs.crops)
        self.with_rings = with_rings and any(crafter.burst.rings for crafter in pairs.crafters)
        kept = pairs.scores >= s_min
        self.training = pairs.members[kept & ~pairs.held_out]
        if len(self.training) < FEWEST_KEPT:
            raise InputError(
                f"s_min = {s_min:.3g} keeps only {kept.sum()} of {len(pairs):,} pairs, too few to train on. "
                f"Lower it (the automatic value is {pairs.s_min:.3g}), or make more pairs."
            )
        self.sizes = np.bincount(pairs.members[~pairs.held_out, 0], minlength=len(self.crops))
        self.usual_variance = torch.cat([crops.variances for crops in self.crops]).mean()
        self.owed = -RENEWAL * len(self.training)

    def gather(self, members: np.ndarray, source: list[Crops]) -> Batch:
        parts = [self._one(burst, source[burst], slice(at, at + 1)) for burst, at in members]
        inputs, targets, variances, held_out, *rings = (
            torch.cat(column) for column in zip(*parts, strict=True)
        )
        noise = [self.pairs.crafters[burst].burst.noise for burst, _ in members]
        return Batch(inputs, Rings(*rings) if rings else None, targets, variances, held_out, noise)

    def _one(self, burst: int, crops: Crops, at: slice) -> list[Tensor]:
        crafter = self.pairs.crafters[burst]
        held_out = torch.from_numpy(crafter.holdout.mask(crops.corners[at][0])).to(crops.targets)[
            None, None
        ]
        parts = [
            crafter.inputs(crops.corners[at]),
            crops.targets[at],
            crops.variances[at],
            held_out,
        ]
        rings = crafter.burst.rings
        if self.with_rings and rings:
            parts += [cut(rings.means[0], crops.corners[at], crafter.crop), rings.counts]
        elif self.with_rings:
            parts += [
                parts[0].new_zeros(1, 2 * len(RINGS), side, side) for side in (crafter.crop, 1)
            ]
        return parts

    def draw(self, count: int) -> Batch:
        self.owed += RENEWAL * count
        if self.owed > 0:
            self._renew(self.random.choice(np.flatnonzero(self.sizes)))
        batch = self.gather(
            self.training[self.random.integers(len(self.training), size=count)], self.crops
        )
        # Flips keep a detector's correlation, as turns would not, and make a small stack harder to memorise.
        return batch.flipped([axis for axis in (2, 3) if self.random.integers(2)])

    def _renew(self, burst: int) -> None:
        """New crops of one burst, on new grids, through the same cut."""
        corners = self.pairs.crafters[burst].holdout.for_training(self.sizes[burst], self.random)
        crops = self.pairs.crafters[burst].craft(corners, self.random)
        self.owed -= max(len(corners), 16)
        if len(kept := np.flatnonzero(crops.scores >= self.s_min)):
            self.crops[burst] = crops
            self.training = np.r_[
                self.training[self.training[:, 0] != burst], np.c_[np.full_like(kept, burst), kept]
            ]
