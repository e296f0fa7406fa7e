"""Planting brief events in training pairs.

A target is made of other frames, so it never holds what happened in the input's frame alone. Trained on such pairs
only, a model learns to erase spikes and fast spots. An event planted in both input and target teaches it to keep them.
"""

import numpy as np
import torch
from numpy.random import Generator

from photoncraft.temporal.rings import RINGS, Rings
from photoncraft.training.patchcraft.sampler import Batch

_DISTANCE = np.array([[-(near + far) / 2, (near + far) / 2] for near, far in RINGS]).ravel()


def _spots(
    batch: Batch, sigmas: np.ndarray, strengths: np.ndarray, random: Generator
) -> np.ndarray:
    """(pair, spot, Y, X) in photons. A strength is a matched filter's signal-to-noise ratio."""
    axis = np.arange(batch.inputs.shape[-1])
    rows, columns = (
        np.exp(
            -0.5
            * ((axis - random.uniform(0, len(axis), (*sigmas.shape, 1))) / sigmas[..., None]) ** 2
        )
        for _ in range(2)
    )
    level = batch.inputs.mean((1, 2, 3)).clamp(min=0.1).numpy(force=True)[:, None]
    heights = strengths * np.sqrt(level / np.pi) / sigmas
    return (heights[..., None, None] * rows[..., None] * columns[..., None, :]).astype("f4")


def _lit(batch: Batch, light: np.ndarray, random: Generator) -> Batch:
    """With `light` (pair, 1, Y, X) added to the targets, and with its shot noise to the inputs."""
    photon = np.array([1 / noise.spread for noise in batch.noise])[:, None, None, None]
    counted = photon * random.poisson(np.broadcast_to(light / photon, batch.inputs.shape))
    noisy, clean = (torch.from_numpy(x).float().to(batch.inputs.device) for x in (counted, light))
    return batch._replace(inputs=batch.inputs + noisy, targets=batch.targets + clean)


def with_flashes(batch: Batch, random: Generator) -> Batch:
    """Small spots, clearly above the noise, in this frame alone."""
    shape = len(batch.inputs), 4
    return _lit(
        batch,
        _spots(batch, np.full(shape, 1.5), np.full(shape, 12), random).sum(1, keepdims=True),
        random,
    )


def with_events(batch: Batch, random: Generator) -> Batch:
    """Spots that flash or rise and decay, in this frame or, so that none leaks in, in a ring on either side."""
    shape = len(batch.inputs), 4
    strengths = 4 * 6 ** random.random(shape) * (random.random(shape) < 0.6)
    spots = _spots(batch, 3.5 ** random.random(shape) * 1.1, strengths, random)
    onsets = random.choice(_DISTANCE[:8], (*shape, 1)) * (random.random((*shape, 1)) < 0.6)
    lifetimes = 0.1 * 40 ** random.random((*shape, 1))
    since = np.r_[0, _DISTANCE] - onsets
    light = np.einsum(
        "psr,psyx->pryx", ((since >= 0) * np.exp(-since.clip(0) / lifetimes)).astype("f4"), spots
    )
    batch = _lit(batch, light[:, :1], random)
    if not batch.rings:
        return batch
    means, counts = batch.rings
    return batch._replace(
        rings=Rings(means + torch.from_numpy(light[:, 1:]).to(means.device) * (counts > 0), counts)
    )
