"""Measuring a network's error on held-out pixels, twice over.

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
from photoncraft.networks.estimator import Estimate, Estimator
from photoncraft.noise.model import NoiseModel
from photoncraft.planes import local_mean
from photoncraft.training.patchcraft.events import with_flashes
from photoncraft.training.patchcraft.sampler import Batch, PairSampler

MOST_CROPS = 256
BATCH_SIZE = 16
PROBE_SIZE = 0.3  # of the noise: the step of the finite difference that gives the divergence
LEVEL_WINDOW = 5  # pixels over which brightness is averaged to scale the probe


class Measurement(NamedTuple):
    """What one network does to the held-out crops. Errors are mean squares, for each crop."""

    target_errors: np.ndarray  # against the stitched targets
    sure: np.ndarray  # plus the noise's variance, which is the same for every network
    residual_noise: float  # the variance that comes through: a floor under the true error
    brightness: float  # relative to the inputs
    flash_kept: float  # the fraction of a planted one-frame spot that comes through
    example: np.ndarray  # (channels, Y, X)


class Validator:
    """Holds the held-out crops and one set of probes, so that networks are compared in pairs."""

    def __init__(self, sampler: PairSampler) -> None:
        pairs = sampler.pairs
        random = sampler.random
        chosen = random.permutation(np.flatnonzero(pairs.held_out))[:MOST_CROPS]
        scores = pairs.scores[chosen]
        # The best quarter of the targets is used whatever the cut.
        self._has_good_target = scores >= min(sampler.s_min, np.quantile(scores, 0.75))
        self._batches = [
            sampler.gather(pairs.members[chosen[start : start + BATCH_SIZE]], pairs.crops)
            for start in range(0, len(chosen), BATCH_SIZE)
        ]
        self._inputs = torch.cat([batch.inputs for batch in self._batches])
        self._targets = torch.cat([batch.targets for batch in self._batches])
        self._held_out = torch.cat([batch.held_out for batch in self._batches])
        self._flashed = with_flashes(self._batches[0], random)
        noise = [model for batch in self._batches for model in batch.noise]
        residuals = (self._targets - self._inputs)[torch.from_numpy(self._has_good_target)]
        self._probes = _noise_like(self._inputs, noise, residuals, random)
        by_contrast = self._inputs.std((1, 2, 3)).argsort()
        self._shown = int(by_contrast[len(chosen) * 9 // 10])

    @property
    def noisy_example(self) -> np.ndarray:
        """The input of every measurement's `example`."""
        return self._inputs[self._shown].numpy(force=True)

    @property
    def target_noise(self) -> float:
        """The part of the error against targets that no network can remove."""
        return float(self._target_errors(self._inputs).mean() / 2)

    def measure(self, estimator: Estimator) -> Measurement:
        """Run the pipeline that users run on the held-out crops."""
        pipeline = Pipeline(estimator)
        photons, relative_variance = _run(pipeline, self._batches)
        probed = [
            batch._replace(inputs=batch.inputs + PROBE_SIZE * probes)
            for batch, probes in zip(self._batches, self._probes.split(BATCH_SIZE), strict=True)
        ]
        response = (_run(pipeline, probed).photons - photons) / PROBE_SIZE
        data_error = (photons - self._inputs).square()
        divergence = self._probes * response
        flash = self._flashed.targets - self._batches[0].targets
        flash_response = _run(pipeline, [self._flashed]).photons - photons[:BATCH_SIZE]
        return Measurement(
            target_errors=self._target_errors(photons),
            sure=self._held_out_means(data_error + 2 * divergence),
            # Each pooled frame passes as much noise as the probed one.
            residual_noise=float((response.square() / relative_variance).mean()),
            brightness=float(photons.sum() / self._inputs.sum()),
            flash_kept=float((flash_response * flash).sum() / flash.square().sum()),
            example=photons[self._shown].numpy(force=True),
        )

    def _target_errors(self, photons: Tensor) -> np.ndarray:
        return self._held_out_means((photons - self._targets).square())[self._has_good_target]

    def _held_out_means(self, images: Tensor) -> np.ndarray:
        means = (images * self._held_out).mean((1, 2, 3)) / self._held_out.mean((1, 2, 3))
        return means.numpy(force=True).astype("f8")


def _run(pipeline: Pipeline, batches: list[Batch]) -> Estimate:
    estimates = [
        pipeline.run(batch.inputs, batch.rings.within if batch.rings else None) for batch in batches
    ]
    return Estimate(*map(torch.cat, zip(*estimates, strict=True)))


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
