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

from photoncraft.inference.pipeline import Pipeline
from photoncraft.networks.estimator import Estimate, Estimator
from photoncraft.noise.model import NoiseModel
from photoncraft.planes import local_mean
from photoncraft.temporal.rings import Rings
from photoncraft.training.patchcraft.events import with_flashes
from photoncraft.training.patchcraft.sampler import PairSampler

MOST_CROPS, AT_ONCE = 256, 16
NUDGE = 0.3  # of the noise, to measure how closely a network follows its input
LEAST_GAIN, LEAST_GAIN_IF_WHITE = (
    0.15,
    0.4,
)  # dB. Under white noise a small gain is most often the targets' fault
LEAST_FLASH = 0.85  # of what the starting network keeps of a one-frame spot
MOST_DRIFT = 0.02  # in brightness


class Trial(NamedTuple):
    """Errors are mean squares over each crop's held-out pixels."""

    against_targets: np.ndarray
    by_stein: np.ndarray  # plus the noise's variance
    brightness: float  # relative to the inputs
    leak: float  # the noise that comes through: a floor under the true error
    flash: float  # the share of a planted one-frame spot that comes through
    example: np.ndarray  # (channels, Y, X)


class Judgement(NamedTuple):
    gain: float  # dB over the starting network, by the less kind measure
    is_clear: bool
    harm: str  # what it did that outweighs any gain

    @property
    def is_better(self) -> bool:
        return self.is_clear and not self.harm

    def sentence(self, start: str) -> str:
        if self.is_better:
            return f"Retraining helped: the error on held-out crops fell by about {self.gain:.1f} dB, brightness kept."
        cause = self.harm if self.is_clear else "brought no clear gain on this data"
        return f"Retraining {cause}, so you keep the starting model ({start})."


class Validator:
    def __init__(self, supply: PairSampler, start: Estimator, guards_events: bool) -> None:
        pairs = supply.pairs
        chosen = supply.random.permutation(np.flatnonzero(pairs.held_out))[:MOST_CROPS]
        members, scores = pairs.members[chosen], pairs.scores[chosen]
        self.kept = scores >= min(
            supply.s_min, np.quantile(scores, 0.75)
        )  # the best quarter judge whatever the cut
        self.batches = [
            supply.gather(members[at : at + AT_ONCE], pairs.crops)
            for at in range(0, len(members), AT_ONCE)
        ]
        parts = ((batch.inputs, batch.targets, batch.held_out) for batch in self.batches)
        self.inputs, self.targets, self.held_out = map(torch.cat, zip(*parts, strict=True))
        noise = [one for batch in self.batches for one in batch.noise]
        self.flashed, self.guards_events = (
            with_flashes(self.batches[0], supply.random),
            guards_events,
        )
        self.probes = _noise_like(
            self.inputs,
            noise,
            (self.targets - self.inputs)[torch.from_numpy(self.kept)],
            supply.random,
        )
        self.shown = int(self.inputs.std((1, 2, 3)).argsort()[len(members) * 9 // 10])
        self.least_gain = (
            LEAST_GAIN if any(one.is_correlated for one in noise) else LEAST_GAIN_IF_WHITE
        )
        self.start = self.trial(start)

    @property
    def noisy(self) -> np.ndarray:
        return self.inputs[self.shown].numpy(force=True)

    @torch.no_grad()
    def trial(self, network: Estimator) -> Trial:
        pipeline = Pipeline(network)

        def run(frames: Tensor, rings: Rings | None) -> Estimate:
            return pipeline.run(frames, rings.within if rings else None)

        jobs = list(zip(self.batches, self.probes.split(AT_ONCE), strict=True))
        results = [run(batch.inputs, batch.rings) for batch, _ in jobs]
        estimate = torch.cat([result.photons for result in results])
        share = torch.cat([result.relative_variance for result in results])
        nudged = torch.cat(
            [run(batch.inputs + NUDGE * probe, batch.rings).photons for batch, probe in jobs]
        )
        stein = (estimate - self.inputs).square() + 2 * self.probes * (nudged - estimate) / NUDGE
        errors = self._means((estimate - self.targets).square())[self.kept], self._means(stein)
        leak = float(
            (((nudged - estimate) / NUDGE).square() / share).mean()
        )  # pooled frames pass as much as this one
        light = self.flashed.targets - self.batches[0].targets
        shown_light = run(self.flashed.inputs, self.flashed.rings).photons - estimate[:AT_ONCE]
        flash = float((shown_light * light).sum() / light.square().sum())
        brightness = float(estimate.sum() / self.inputs.sum())
        return Trial(*errors, brightness, leak, flash, estimate[self.shown].numpy(force=True))

    def judge(self, trial: Trial) -> Judgement:
        gains = [
            self.start.against_targets - trial.against_targets,
            self.start.by_stein - trial.by_stein,
        ]
        # Half the squared difference of input and target is the target's own noise, which no network can remove.
        floor = self._means((self.inputs - self.targets).square())[self.kept].mean() / 2
        before = max(
            self.start.against_targets.mean() - floor, 0.003 * floor, trial.leak + gains[0].mean()
        )
        gain = float(np.nan_to_num(-10 * np.log10(1 - min(map(np.mean, gains)) / before), nan=-99))
        is_beyond_chance = all(
            each.mean() > 2 * each.std() / np.sqrt(max(len(each) - 1, 1)) for each in gains
        )
        harm = ""
        if abs(trial.brightness - 1) > max(MOST_DRIFT, abs(self.start.brightness - 1)):
            harm = "changed the brightness"
        elif self.guards_events and trial.flash < LEAST_FLASH * self.start.flash:
            harm = "weakened brief events"
        return Judgement(gain, is_beyond_chance and gain >= self.least_gain, harm)

    def _means(self, images: Tensor) -> np.ndarray:
        return (
            ((images * self.held_out).mean((1, 2, 3)) / self.held_out.mean((1, 2, 3)))
            .numpy(force=True)
            .astype("f8")
        )


def _noise_like(
    photons: Tensor, noise: list[NoiseModel], residuals: Tensor, random: Generator
) -> Tensor:
    """Gaussian noise with each crop's variance and correlation, shared between colours as in the pairs' residuals."""
    unit = np.array([one.draw(photons.shape[1:], random) / one.spread**0.5 for one in noise])
    if photons.shape[1] > 1:
        between = np.nan_to_num(np.corrcoef(residuals.transpose(0, 1).flatten(1).numpy(force=True)))
        unit = np.einsum(
            "ij,pjyx->piyx", np.linalg.cholesky(between + 1e-4 * np.eye(len(between))), unit
        )
    return torch.from_numpy(unit).float().to(photons.device) * local_mean(photons, 5).relu().sqrt()
