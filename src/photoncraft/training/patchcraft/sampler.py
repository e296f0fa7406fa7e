"""Batches of kept pairs, renewed as training goes on."""

from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.errors import InputError
from photoncraft.noise.model import NoiseModel
from photoncraft.temporal.rings import RINGS, Rings
from photoncraft.training.patchcraft.crafter import Crafter, Crops
from photoncraft.training.patchcraft.pairs import Pairs

FEWEST_KEPT = 8  # pairs: one batch
RENEWAL_RATE = 1 / 3  # fresh pairs for each pair drawn, once all have been seen about once
RENEWAL_OVERHEAD = 16  # crafting fewer pairs than this at a time costs no less


class Batch(NamedTuple):
    """Pairs as a network takes them. Images are (pair, channels, Y, X), in photons."""

    inputs: Tensor
    rings: Rings | None
    targets: Tensor
    variances: Tensor  # of one pixel's noise, for each pair
    held_out: Tensor  # 1 at the pixels that must not be trained on
    noise: list[NoiseModel]

    def flipped(self, axes: list[int]) -> Self:
        """With every image mirrored along these axes."""
        return self._replace(
            inputs=self.inputs.flip(axes),
            rings=self.rings and Rings(*(planes.flip(axes) for planes in self.rings)),
            targets=self.targets.flip(axes),
            held_out=self.held_out.flip(axes),
        )

    def weights(self, usual_variance: Tensor) -> Tensor:
        """Of each squared error. Dim crops have quieter targets, but must not take over."""
        return (1 - self.held_out) / (self.variances + usual_variance).view(-1, 1, 1, 1)


class PairSampler:
    """Draws training batches from the pairs that pass the cut and are not held out."""

    def __init__(
        self,
        pairs: Pairs,
        s_min: float,
        with_rings: bool,
        random: Generator,
        device: torch.device | None = None,
    ) -> None:
        is_kept = pairs.scores >= s_min
        self.training = pairs.members[is_kept & ~pairs.held_out]
        if len(self.training) < FEWEST_KEPT:
            raise InputError(
                f"s_min = {s_min:.3g} keeps only {is_kept.sum()} of {len(pairs):,} pairs, too few "
                f"to train on: lower it (automatic is {pairs.s_min:.3g}) or make more pairs."
            )
        self.pairs = pairs
        self.s_min = s_min
        self.random = random
        self.device = device or pairs.device
        self.crops = list(pairs.crops)
        variances = torch.cat([crops.variances for crops in self.crops])
        self.usual_variance = variances.mean().to(self.device)
        rings = [crafter.burst.rings for crafter in pairs.crafters if crafter.burst.rings]
        self._with_rings = with_rings and bool(rings)
        # Every batch has one shape, which a CUDA graph needs.
        self._counts_side = 1 if all(own.is_uniform for own in rings) else pairs.settings["crop"]
        self._shares = np.bincount(pairs.members[~pairs.held_out, 0], minlength=len(self.crops))
        self._fresh_pairs_due = -RENEWAL_RATE * len(self.training)

    def draw(self, count: int) -> Batch:
        """A random batch, flipped at random."""
        self._fresh_pairs_due += RENEWAL_RATE * count
        if self._fresh_pairs_due > 0:
            self._renew(self.random.choice(np.flatnonzero(self._shares)))
        members = self.training[self.random.integers(len(self.training), size=count)]
        # Flips keep a detector's correlation, as rotations would not, and hinder memorising.
        axes = [axis for axis in (2, 3) if self.random.integers(2)]
        return self.gather(members, self.crops).flipped(axes)

    def gather(self, members: np.ndarray, source: list[Crops]) -> Batch:
        """The batch of these (burst, number) pairs, out of each burst's crops in `source`."""
        crafters = self.pairs.crafters
        rows = [self._tensors(crafters[burst], source[burst], number) for burst, number in members]
        columns = [torch.cat(column).to(self.device) for column in zip(*rows, strict=True)]
        inputs, targets, variances, held_out, *rings = columns
        noise = [crafters[burst].burst.noise for burst, _ in members]
        return Batch(inputs, Rings(*rings) if rings else None, targets, variances, held_out, noise)

    def _tensors(self, crafter: Crafter, crops: Crops, number: int) -> list[Tensor]:
        """One pair's input, target, variance, held-out pixels and, if wanted, rings."""
        own = slice(number, number + 1)
        noisy = crafter.inputs(crops.corners[own])
        held_out = torch.from_numpy(crafter.holdout.mask(crops.corners[number])).to(noisy)
        tensors = [noisy, crops.targets[own], crops.variances[own], held_out[None, None]]
        if not self._with_rings:
            return tensors
        rings = crafter.burst.rings
        if rings is None:
            means = noisy.new_zeros(1, 2 * len(RINGS), crafter.crop, crafter.crop)
            counts = means[..., :1, :1]
        else:
            top, left = crops.corners[number]
            region = (slice(top, top + crafter.crop), slice(left, left + crafter.crop))
            means, counts = rings.within(region)
        return [*tensors, means, counts.expand(-1, -1, self._counts_side, self._counts_side)]

    def _renew(self, burst: int) -> None:
        """Replace one burst's pairs by new crops, on new grids, through the same cut."""
        crafter = self.pairs.crafters[burst]
        corners = crafter.holdout.training_corners(self._shares[burst], self.random)
        crops = crafter.craft(corners, self.random)
        self._fresh_pairs_due -= max(len(corners), RENEWAL_OVERHEAD)
        kept = np.flatnonzero(crops.scores >= self.s_min)
        if len(kept):
            self.crops[burst] = crops
            others = self.training[self.training[:, 0] != burst]
            fresh = np.column_stack([np.full_like(kept, burst), kept])
            self.training = np.concatenate([others, fresh])
