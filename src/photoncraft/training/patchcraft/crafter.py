"""Cutting crops from one burst, and stitching a target for each."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.motion.matching import Search, craft, cut
from photoncraft.training.patchcraft.bursts import Burst
from photoncraft.training.patchcraft.holdout import Holdout
from photoncraft.training.patchcraft.scores import covariance

DARKEST_LEVEL = 0.01  # photons. It keeps an empty crop's variance above zero


class Crops(NamedTuple):
    """Some pairs of one burst. Their inputs are cut from it when they are needed."""

    corners: np.ndarray
    targets: Tensor
    variances: Tensor  # of one pixel's noise, in photons
    scores: np.ndarray

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Several as one."""
        return cls(
            np.concatenate([part.corners for part in parts]),
            torch.cat([part.targets for part in parts]),
            torch.cat([part.variances for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )


@dataclass(frozen=True)
class Crafter:
    """Makes pairs from one burst, as often as asked."""

    burst: Burst
    search: Search
    crop: int
    uniform_variance: float | None  # the paper takes the noise to be the same everywhere
    holdout: Holdout

    def inputs(self, corners: np.ndarray) -> Tensor:
        """The noisy crops (pair, channels, Y, X) at these corners."""
        return cut(self.burst.frames[0], corners, self.crop)

    def craft(self, corners: np.ndarray, random: Generator) -> Crops:
        """Stitch and score a target for each of them."""
        inputs = self.inputs(corners)
        targets, _ = craft(torch.stack(self.burst.frames), corners, self.crop, self.search, random)
        variances = inputs.mean((1, 2, 3)).clamp(min=DARKEST_LEVEL) / self.burst.noise.spread
        if self.uniform_variance:
            variances.fill_(self.uniform_variance)
        scores = covariance(inputs, targets) / variances
        return Crops(corners, targets, variances, scores.numpy(force=True))


def mean_variance(bursts: list[Burst]) -> float:
    """Of one pixel's noise in photons, over all their inputs."""
    variances = [
        max(float(burst.frames[0].mean()), DARKEST_LEVEL) / burst.noise.spread for burst in bursts
    ]
    return float(np.mean(variances))
