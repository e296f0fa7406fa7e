"""Judging a retrained network on held-out crops, twice over.

Targets lack whatever changes from frame to frame, so they praise a network that smooths such things away. Stein's
unbiased risk estimate needs no target and does not share that fault, but it leans on the noise model. A gain must
show in both.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.models.network import Network
from photoncraft.models.planes import local_mean
from photoncraft.noise.model import NoiseModel
from photoncraft.patchcraft.supply import Supply

MOST_CROPS, AT_ONCE = 192, 16
NUDGE = 0.3  # of the noise, to measure how closely a network follows its input
LEAST_GAIN, LEAST_GAIN_IF_WHITE = 0.2, 0.4  # dB. Under white noise a small gain is most often the targets' fault
MOST_DRIFT = 0.02  # in brightness


class Trial(NamedTuple):
    """Errors are mean squares, one for each crop."""

    against_targets: np.ndarray
    by_stein: np.ndarray  # plus the noise's variance
    brightness: float  # relative to the inputs
    example: np.ndarray  # (channels, Y, X)


class Judgement(NamedTuple):
    gain: float  # dB over the starting network, by the less kind measure
    is_clear: bool
    keeps_brightness: bool

    @property
    def is_better(self) -> bool:
        return self.is_clear and self.keeps_brightness

    def sentence(self, start: str) -> str:
        if self.is_better:
            return f"Retraining helped: the error on held-out crops fell by about {self.gain:.1f} dB, brightness kept."
        cause = "changed the brightness" if self.is_clear else "brought no clear gain on this data"
        return f"Retraining {cause}, so you keep the starting model ({start})."


class Judge:
    def __init__(self, supply: Supply, start: Network) -> None:
        pairs = supply.pairs
        chosen = supply.random.permutation(np.flatnonzero(pairs.held_out))[:MOST_CROPS]
        members, self.kept = pairs.members[chosen], pairs.scores[chosen] >= supply.s_min
        self.batches = [supply.gather(members[at : at + AT_ONCE], pairs.crops) for at in range(0, len(members), AT_ONCE)]
        self.inputs, self.targets = (torch.cat([batch[part] for batch in self.batches]) for part in (0, 2))  # type: ignore[misc]
        noise = [pairs.crafters[burst].burst.noise for burst in members[:, 0]]
        self.probes = torch.stack([_noise_like(crop, one, supply.random) for crop, one in zip(self.inputs, noise, strict=True)])
        self.shown = int(self.inputs.std((1, 2, 3)).argsort()[len(members) * 9 // 10])
        corners = np.array([pairs.crops[burst].corners[at] for burst, at in members]) // self.inputs.shape[-1]
        self.votes = len(np.unique(np.c_[members[:, 0], corners][self.kept], axis=0))  # overlapping crops count once
        self.least_gain = LEAST_GAIN if any(one.is_correlated for one in noise) else LEAST_GAIN_IF_WHITE
        self.start = self.trial(start)

    @property
    def noisy(self) -> np.ndarray:
        return self.inputs[self.shown].numpy(force=True)

    @torch.no_grad()
    def trial(self, network: Network) -> Trial:
        run, jobs = network.for_inference(), list(zip(self.batches, self.probes.split(AT_ONCE), strict=True))
        estimate = torch.cat([run(batch.inputs, batch.rings).photons for batch, _ in jobs])
        nudged = torch.cat([run(batch.inputs + NUDGE * probe, batch.rings).photons for batch, probe in jobs])
        stein = (estimate - self.inputs).square() + 2 * self.probes * (nudged - estimate) / NUDGE
        errors = _means((estimate - self.targets).square())[self.kept], _means(stein)
        return Trial(*errors, float(estimate.sum() / self.inputs.sum()), estimate[self.shown].numpy(force=True))

    def judge(self, trial: Trial) -> Judgement:
        gains = [self.start.against_targets - trial.against_targets, self.start.by_stein - trial.by_stein]
        # Half the squared difference of input and target is the target's own noise, which no network can remove.
        floor = _means((self.inputs - self.targets).square())[self.kept].mean() / 2
        before = max(self.start.against_targets.mean() - floor, 0.01 * floor, 1.2 * gains[0].mean())
        gain = float(np.nan_to_num(-10 * np.log10(1 - min(map(np.mean, gains)) / before), nan=-99))
        is_beyond_chance = all(each.mean() > 2 * each.std() / np.sqrt(max(self.votes - 1, 1)) for each in gains)
        keeps_brightness = abs(trial.brightness - 1) <= max(MOST_DRIFT, abs(self.start.brightness - 1))
        return Judgement(gain, is_beyond_chance and gain >= self.least_gain, keeps_brightness)


def _means(images: Tensor) -> np.ndarray:
    return images.mean((1, 2, 3)).numpy(force=True).astype("f8")


def _noise_like(photons: Tensor, noise: NoiseModel, random: Generator) -> Tensor:
    """Gaussian noise with this crop's variance and correlation."""
    unit = torch.from_numpy(noise.draw(photons.shape, random)).to(photons.device)
    return unit * (local_mean(photons, 5).relu() / noise.spread).sqrt()
