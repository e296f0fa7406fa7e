"""Planting brief events in training pairs.

A target is made of other frames, so it never holds what happened in the input's frame alone.
Trained on such pairs only, a model learns to erase spikes and fast spots. An event planted in
both input and target teaches it to keep them.

A spot's strength is its signal-to-noise ratio under a matched filter, in one frame.
"""

import numpy as np
import torch
from numpy.random import Generator

from photoncraft.temporal.rings import RINGS, Rings
from photoncraft.training.patchcraft.sampler import Batch

SPOTS_PER_PAIR = 4
DARKEST_LEVEL = 0.1  # photons. A darker crop gets the spots that this level would

FLASH_SIGMA = 1.5  # pixels
FLASH_STRENGTH = 12

# Like a faint calcium spike in a small cell.
TRANSIENT_SIGMA = 3  # pixels
TRANSIENT_STRENGTH = 5
TRANSIENT_LIFETIME = 6  # frames

# Each range is drawn from evenly on a log scale.
EVENT_STRENGTHS = (3, 20)
EVENT_SIGMAS = (1.1, 4.5)  # pixels
EVENT_LIFETIMES = (0.2, 10)  # frames
EVENT_CHANCE = 0.6  # that a spot is planted at all
ELSEWHEN_CHANCE = 0.6  # that it starts in one of the nearer rings, not in the input's frame
NEARER_RINGS = 8

_RING_TIMES = np.array([[-(near + far) / 2, (near + far) / 2] for near, far in RINGS]).ravel()


def with_flashes(batch: Batch, random: Generator) -> Batch:
    """Add small spots, clearly above the noise, to this frame alone."""
    shape = (len(batch.inputs), SPOTS_PER_PAIR)
    spots = _spots(batch, np.full(shape, FLASH_SIGMA), np.full(shape, FLASH_STRENGTH), random)
    return _with_light(batch, spots.sum(1, keepdims=True), random)


def with_transients(batch: Batch, random: Generator) -> tuple[Batch, Batch]:
    """The same faint transients twice: starting in the next frame, and in this one."""
    shape = (len(batch.inputs), SPOTS_PER_PAIR)
    sigmas = np.full(shape, TRANSIENT_SIGMA)
    spots = _spots(batch, sigmas, np.full(shape, TRANSIENT_STRENGTH), random)
    lifetimes = np.full(shape, TRANSIENT_LIFETIME)
    before = _with_decays(batch, spots, np.ones(shape), lifetimes, random)
    return before, _with_decays(batch, spots, np.zeros(shape), lifetimes, random)


def with_events(batch: Batch, random: Generator) -> Batch:
    """Add spots that rise and decay, in this frame or, so that none leaks in, in a ring."""
    shape = (len(batch.inputs), SPOTS_PER_PAIR)
    strengths = _log_uniform(EVENT_STRENGTHS, shape, random)
    strengths *= random.random(shape) < EVENT_CHANCE
    spots = _spots(batch, _log_uniform(EVENT_SIGMAS, shape, random), strengths, random)
    onsets = random.choice(_RING_TIMES[:NEARER_RINGS], shape)
    onsets *= random.random(shape) < ELSEWHEN_CHANCE
    lifetimes = _log_uniform(EVENT_LIFETIMES, shape, random)
    return _with_decays(batch, spots, onsets, lifetimes, random)


def _with_decays(
    batch: Batch, spots: np.ndarray, onsets: np.ndarray, lifetimes: np.ndarray, random: Generator
) -> Batch:
    """Light each spot from its onset, in frames after the input's, and let it decay."""
    age = np.append(0, _RING_TIMES) - onsets[..., None]
    courses = np.where(age >= 0, np.exp(-age.clip(0) / lifetimes[..., None]), 0)
    light = np.einsum("pst,psyx->ptyx", courses.astype("f4"), spots)
    batch = _with_light(batch, light[:, :1], random)
    if batch.rings is None:
        return batch
    means, counts = batch.rings
    ring_light = torch.from_numpy(light[:, 1:]).to(means.device) * (counts > 0)
    return batch._replace(rings=Rings(means + ring_light, counts))


def _log_uniform(
    limits: tuple[float, float], shape: tuple[int, ...], random: Generator
) -> np.ndarray:
    lowest, highest = limits
    return lowest * (highest / lowest) ** random.random(shape)


def _spots(
    batch: Batch, sigmas: np.ndarray, strengths: np.ndarray, random: Generator
) -> np.ndarray:
    """Gaussian spots at random places, as (pair, spot, Y, X) in photons."""
    pixels = np.arange(batch.inputs.shape[-1])
    centres = random.uniform(0, len(pixels), (2, *sigmas.shape, 1))
    rows, columns = np.exp(-0.5 * ((pixels - centres) / sigmas[..., None]) ** 2)
    level = batch.inputs.mean((1, 2, 3)).clamp(min=DARKEST_LEVEL).numpy(force=True)[:, None]
    heights = strengths * np.sqrt(level / np.pi) / sigmas
    return (heights[..., None, None] * rows[..., None] * columns[..., None, :]).astype("f4")


def _with_light(batch: Batch, light: np.ndarray, random: Generator) -> Batch:
    """Add `light` (pair, 1, Y, X) to the targets, and with its shot noise to the inputs."""
    photon = np.array([1 / noise.spread for noise in batch.noise]).reshape(-1, 1, 1, 1)
    counted = photon * random.poisson(np.broadcast_to(light / photon, batch.inputs.shape))
    return batch._replace(
        inputs=batch.inputs + torch.from_numpy(counted).to(batch.inputs),
        targets=batch.targets + torch.from_numpy(light).to(batch.targets),
    )
