"""A simulated detector, for batches of windows: a frame and its rings."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.planes import mirror
from photoncraft.temporal.rings import REACH, ring_offsets
from photoncraft.training.pretraining.draws import RandomDraws, generator_on, sent

_OFFSETS = [[0], *ring_offsets("both", 1)]


class Exposure(NamedTuple):
    """In photons, whose variance is their mean."""

    noisy: Tensor  # (batch, 13, Y, X): the frame, then its rings' means
    counts: Tensor  # (batch, 13, 1, 1)
    clean: Tensor  # (batch, 1, Y, X)


def window_of(frames: np.ndarray) -> np.ndarray:
    """The middle frame and its rings' means, the brightest of the nearest three being 1."""
    window = np.stack([frames[len(frames) // 2 + np.array(ring)].mean(0) for ring in _OFFSETS])
    return (window / (window[:3].max() + 1e-3)).clip(0, 30)


def expose(windows: Tensor, random: Generator) -> Exposure:
    """Windows have 13 planes, or just the frame for stills."""
    chance, generator = (
        RandomDraws(random, (len(windows), 1, 1, 1)),
        generator_on(windows.device, random),
    )
    peak = np.where(chance.sometimes(0.15), chance.decades(100, 5000), chance.decades(0.5, 200))
    excess = chance.sometimes(0.25) * chance.uniform(
        0.1, 1
    )  # a PMT or EMCCD multiplies each photon at random
    read_noise = chance.sometimes(0.5) * chance.decades(0.2, 6)
    gain = np.exp(chance.sometimes(0.4) * chance.uniform(-0.15, 0.15))  # an inexact calibration
    peak, excess, read_noise, gain = sent(np.array([peak, excess, read_noise, gain]), windows)
    counts, light = sent(_counts(chance)[:, : windows.shape[1]], windows), windows * peak
    photons = torch.poisson(light * counts, generator)
    multiplied, read = torch.randn(2, *light.shape, generator=generator, device=light.device)
    log_variance = (excess / photons.clamp(min=1)).log1p()
    photons *= (log_variance.sqrt() * multiplied - log_variance / 2).exp()
    means = (photons / (1 + excess) + read_noise * counts.sqrt() * read) / counts.clamp(min=1)
    both = (
        _blurred(torch.cat([means, light[:, :1] / (1 + excess)], 1) + read_noise**2, chance) * gain
    )
    return Exposure(both[:, :-1] * (counts > 0), counts, both[:, -1:])


def _blurred(planes: Tensor, chance: RandomDraws) -> Tensor:
    """An amplifier's bandwidth blurs along rows, and resampling both ways, signal and noise alike."""
    rows = chance.sometimes(0.22) * chance.uniform(0, 0.28)
    both = np.array([rows, chance.sometimes(0.6) * rows * chance.uniform(0.6, 1.1)])
    for amount in np.concatenate([both, both * chance.sometimes(0.3)]):
        if amount.any():
            padded = mirror(planes, 0, 0, 1, 1)
            planes = planes.lerp(padded[..., 2:] + padded[..., :-2] - planes, sent(amount, planes))
        planes = planes.mT
    return planes.contiguous()


def _counts(chance: RandomDraws) -> np.ndarray:
    """The frames in each ring: of a frame near a stack's ends, or of a full window."""
    is_short = chance.sometimes(1 / 3)
    before, after = (
        np.where(is_short & chance.sometimes(0.7), chance.decades(1, 24) - 1, REACH)
        for _ in range(2)
    )
    return np.stack([((-before <= ring) & (ring <= after)).sum(-1)[:, 0] for ring in _OFFSETS], 1)[
        ..., None
    ]
