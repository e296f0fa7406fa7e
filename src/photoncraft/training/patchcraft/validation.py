"""Measuring a network's error without clean data, twice over.

Targets lack whatever changes from frame to frame, so they praise a network that smooths such
things away. Monte Carlo SURE (Stein's unbiased risk estimate, with the divergence found by a
random probe) needs no target and does not share that fault, but it leans on the noise model.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.inference.pipeline import Pipeline
from photoncraft.motion.matching import cut
from photoncraft.networks.estimator import Estimator
from photoncraft.noise.model import NoiseModel
from photoncraft.planes import local_mean
from photoncraft.temporal.rings import Rings
from photoncraft.training.patchcraft.events import with_flashes, with_transients
from photoncraft.training.patchcraft.pairs import Pairs
from photoncraft.training.patchcraft.sampler import Batch, PairSampler

MOST_CROPS = 192
BATCH_SIZE = 16
PROBE_SIZE = 0.3  # of the noise: the step of the finite difference that gives the divergence
ERROR_RATIO_SPREAD = 0.4  # how far from 1 a trained network's error over its divergence may lie
LEAST_ERROR_RATIO = 0.55  # lower ones overstated gains of 5 dB and more
LEAST_ERROR = 1e-9  # photons squared. It only keeps a ratio finite
LEVEL_WINDOW = 5  # pixels over which brightness is averaged to scale the probe


class Measurement(NamedTuple):
    """What one network does to the validation crops. Errors are mean squares, for each crop."""

    # Each of these is only known up to a constant, which is the same for every network.
    target_errors: np.ndarray  # on held-out pixels, in the crops that have a good target
    sure: np.ndarray  # on all pixels
    # The true error that those two stand for, as a mean over their crops.
    error_at_targets: float
    error: float
    brightness: float  # relative to the inputs
    flash_kept: float  # the fraction of a planted one-frame spot that comes through
    rise_kept: float  # and of a faint transient's rise from one frame to the next
    example: np.ndarray  # (channels, Y, X)


class Validator:
    """Holds the validation crops and one set of probes, so that networks are compared in pairs."""

    def __init__(self, sampler: PairSampler) -> None:
        pairs = sampler.pairs
        random = sampler.random
        chosen = random.permutation(np.flatnonzero(pairs.held_out))[:MOST_CROPS]
        scores = pairs.scores[chosen]
        # The best quarter of the targets is used whatever the cut.
        self._has_good_target = scores >= min(sampler.s_min, np.quantile(scores, 0.75))
        groups = np.split(pairs.members[chosen], range(BATCH_SIZE, len(chosen), BATCH_SIZE))
        self._as_trained = [sampler.gather(members, pairs.crops) for members in groups]
        self._batches = [
            _with_nearest_frames(batch, pairs, members)
            for batch, members in zip(self._as_trained, groups, strict=True)
        ]
        self._inputs = torch.cat([batch.inputs for batch in self._batches])
        self._targets = torch.cat([batch.targets for batch in self._batches])
        self._held_out = torch.cat([batch.held_out for batch in self._batches])
        self._flashed = with_flashes(self._batches[0], random)
        self._transients = with_transients(self._batches[0], random)
        noise = [model for batch in self._batches for model in batch.noise]
        residuals = (self._targets - self._inputs)[torch.from_numpy(self._has_good_target)]
        self._probes = _noise_like(self._inputs, noise, residuals, random)
        by_contrast = self._inputs.std((1, 2, 3)).argsort()
        self._shown = int(by_contrast[len(chosen) * 9 // 10])

    @property
    def noisy_example(self) -> np.ndarray:
        """The input of every measurement's `example`."""
        return self._inputs[self._shown].numpy(force=True)

    def measure(self, estimator: Estimator) -> Measurement:
        """Run the pipeline that users run on the validation crops."""
        pipeline = Pipeline(estimator)
        photons = self._run(pipeline, self._batches)
        probed = [
            batch._replace(inputs=batch.inputs + PROBE_SIZE * probes)
            for batch, probes in zip(self._batches, self._probes.split(BATCH_SIZE), strict=True)
        ]
        response = (self._run(pipeline, probed) - photons) / PROBE_SIZE
        divergence = _crop_means(self._probes * response)
        # Against targets, the frames that they were cut from must stay out of the rings.
        apart = self._run(pipeline, self._as_trained)
        errors = self._error_ratio(apart, divergence) * divergence
        before, onset = (self._run(pipeline, [batch]) for batch in self._transients)
        flash_response = self._run(pipeline, [self._flashed]) - photons[:BATCH_SIZE]
        return Measurement(
            target_errors=self._target_errors(apart),
            sure=_crop_means((photons - self._inputs).square()) + 2 * divergence,
            error_at_targets=max(errors[self._has_good_target].mean(), LEAST_ERROR),
            error=max(errors.mean(), LEAST_ERROR),
            brightness=float(photons.sum() / self._inputs.sum()),
            flash_kept=self._kept(flash_response, self._flashed),
            rise_kept=self._kept(onset - before, self._transients[1]),
            example=photons[self._shown].numpy(force=True),
        )

    def _run(self, pipeline: Pipeline, batches: list[Batch]) -> Tensor:
        results = []
        for batch in batches:
            rings = batch.rings.within if batch.rings else None
            results.append(pipeline.run(batch.inputs, rings).photons)
        return torch.cat(results)

    def _error_ratio(self, photons: Tensor, divergence: np.ndarray) -> float:
        """The true error over the divergence.

        By Tweedie's formula it is 1 for a least-squares denoiser. For any other, the error
        exceeds the divergence by the mean of (estimate - input)(estimate - target). That mean is
        noisy, so it counts only as far as its precision warrants.
        """
        products = _crop_means((photons - self._inputs) * (photons - self._targets))
        unit = max(divergence[self._has_good_target].mean(), LEAST_ERROR)
        excess = products[self._has_good_target] / unit
        variance = excess.var() / max(len(excess) - 1, 1)
        trust = ERROR_RATIO_SPREAD**2 / (ERROR_RATIO_SPREAD**2 + variance)
        return max(float(1 + trust * excess.mean()), LEAST_ERROR_RATIO)

    def _target_errors(self, photons: Tensor) -> np.ndarray:
        squares = (photons - self._targets).square() * self._held_out
        return (_crop_means(squares) / _crop_means(self._held_out))[self._has_good_target]

    def _kept(self, response: Tensor, planted: Batch) -> float:
        light = (planted.targets - self._batches[0].targets).expand_as(response)
        return float((response * light).sum() / light.square().sum())


def _crop_means(images: Tensor) -> np.ndarray:
    return images.mean((1, 2, 3)).numpy(force=True).astype("f8")


def _with_nearest_frames(batch: Batch, pairs: Pairs, members: np.ndarray) -> Batch:
    """Give back the two nearest frames, which denoising pools and training keeps for targets.

    They become the first ring, and the first ring the second. The second joins the third.
    """
    if batch.rings is None or batch.inputs.shape[1] > 1:
        return batch
    means = batch.rings.means.clone()
    counts = batch.rings.counts.clone()
    for row, (burst_number, number) in enumerate(members):
        crafter = pairs.crafters[burst_number]
        burst = crafter.burst
        lag = burst.source.lag
        if len(burst.frames) < 3 or not lag <= burst.time < len(burst.source.movie) - lag:
            continue
        corner = pairs.crops[burst_number].corners[[number]]
        nearest = cut(torch.cat(burst.frames[1:3]), corner, crafter.crop)[0].to(means)
        first, second, third = means[row, :6].split(2)
        in_first, in_second, in_third = counts[row, :6].split(2)
        in_joined = in_second + in_third
        joined = torch.lerp(second, third, (in_third / in_joined).nan_to_num(0))
        means[row, :6] = torch.cat([nearest, first, joined])
        counts[row, :6] = torch.cat([torch.ones_like(in_first), in_first, in_joined])
    return batch._replace(rings=Rings(means, counts))


def _noise_like(
    photons: Tensor, noise: list[NoiseModel], residuals: Tensor, random: Generator
) -> Tensor:
    """Gaussian noise with each crop's covariance, shared between colours as in `residuals`."""
    unit = np.array([model.draw(photons.shape[1:], random) / model.spread**0.5 for model in noise])
    colours = photons.shape[1]
    if colours > 1:
        by_colour = residuals.transpose(0, 1).flatten(1).numpy(force=True)
        correlation = np.nan_to_num(np.corrcoef(by_colour)) + 1e-4 * np.eye(colours)
        unit = np.einsum("ij,pjyx->piyx", np.linalg.cholesky(correlation), unit)
    deviation = local_mean(photons, LEVEL_WINDOW).relu().sqrt()
    return torch.from_numpy(unit).to(photons) * deviation
