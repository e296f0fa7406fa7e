"""Pooling over time: each pixel averages the neighbouring frames in which it did not change.

The constants here are part of the trained weights: changing one needs a new model.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.networks.dilated import DilatedNetwork
from photoncraft.planes import binned, local_mean
from photoncraft.temporal.rings import Rings

SIDES = 2  # each ring has frames before the centre and frames after it
STATE_CHANNELS = 8  # what the network hands from one ring to the next
BINNED_PIXELS = 4  # gates are worked out on means of 2 x 2 pixels
BRIGHTNESS_BOX = 3  # binned pixels over which the brightness, and so the variance, is taken
DETAIL_BOX = 5  # binned pixels that detail is measured against
DARK_PHOTONS = 0.05  # added to a sum of frames, so that darkness has some variance
RING_SCALE = 0.25  # brings a ring's number to about 0..1


class RingFeatures(NamedTuple):
    """What the network is told about one ring. Each is (batch, 1, Y, X) and of order one."""

    change_before: Tensor  # the z-score of the earlier frames' mean against the pooled mean
    change_after: Tensor
    detail: Tensor  # the z-score of the pooled mean against its surroundings
    frames_before: Tensor  # the earlier frames' number, relative to the weight pooled so far
    frames_after: Tensor
    weight: Tensor  # the weight pooled so far
    photons: Tensor  # the photons pooled so far
    distance: Tensor  # the ring's number


FEATURE_COUNT = len(RingFeatures._fields)


class _Sums(NamedTuple):
    """Sums over the frames pooled so far. The centre has weight one, and the others their gate."""

    photons: Tensor  # weighted
    weights: Tensor
    squared_weights: Tensor

    def including(self, ring: Rings, gates: Tensor) -> "_Sums":
        weights = gates * ring.counts
        return _Sums(
            photons=self.photons + (weights * ring.means).sum(1, keepdim=True),
            weights=self.weights + weights.sum(1, keepdim=True),
            squared_weights=self.squared_weights + (weights * gates).sum(1, keepdim=True),
        )

    def mean(self) -> Tensor:
        return self.photons / self.weights

    def relative_variance(self) -> Tensor:
        return self.squared_weights / self.weights**2


class Pooling(DilatedNetwork):
    """A recurrent network that walks outwards ring by ring, and opens a gate on each side."""

    halo = 64
    multiple = 2

    def __init__(self) -> None:
        super().__init__(FEATURE_COUNT + STATE_CHANNELS, SIDES + STATE_CHANNELS, last_size=3)

    def forward(self, frames: Tensor, rings: Rings) -> tuple[Tensor, Tensor]:
        """The weighted mean of measured values, and its variance relative to one frame's."""
        height, width = frames.shape[2:]
        gates = self._gates(binned(frames, 2), rings.binned(2))
        gates = F.interpolate(gates, scale_factor=2, mode="bilinear")[..., :height, :width]
        sums = _centre_alone(frames).including(rings, gates)
        return sums.mean(), sums.relative_variance()

    def _gates(self, frames: Tensor, rings: Rings) -> Tensor:
        """The weight, from 0 to 1, of a frame in each of the rings."""
        sums = _centre_alone(frames)
        state = frames.new_zeros(len(frames), STATE_CHANNELS, *frames.shape[2:])
        all_gates = []
        for number in range(rings.means.shape[1] // SIDES):
            sides = slice(SIDES * number, SIDES * (number + 1))
            ring = Rings(rings.means[:, sides], rings.counts[:, sides])
            outputs = self.run_layers([*_features(sums, ring, number), state])
            gates = (2 * outputs[:, :SIDES]).sigmoid()
            state = outputs[:, SIDES:].tanh()
            sums = sums.including(ring, gates)
            all_gates.append(gates)
        return torch.cat(all_gates, dim=1)


def _centre_alone(frames: Tensor) -> _Sums:
    ones = torch.ones_like(frames)
    return _Sums(frames, ones, ones)


def _features(sums: _Sums, ring: Rings, number: int) -> RingFeatures:
    mean = sums.mean()
    relative_variance = sums.relative_variance()

    # One binned frame's variance, as it would be if nothing had changed on that side.
    joint_weights = sums.weights + ring.counts
    joint_means = (sums.photons + ring.counts * ring.means) / joint_weights
    brightness = local_mean(joint_means, BRIGHTNESS_BOX).relu() + DARK_PHOTONS / joint_weights
    side_variances = brightness / BINNED_PIXELS
    variance = side_variances.mean(1, keepdim=True)

    difference = (ring.means - mean) * ring.counts.clamp(max=1)
    difference_variance = side_variances * (1 / ring.counts.clamp(min=1) + relative_variance)
    change = _compressed(difference / difference_variance.sqrt())
    detail = (mean - local_mean(mean, DETAIL_BOX)) / (variance * relative_variance).sqrt()

    change_before, change_after = change.split(1, dim=1)
    frames_before, frames_after = (ring.counts / sums.weights).log1p().split(1, dim=1)
    return RingFeatures(
        change_before=change_before,
        change_after=change_after,
        detail=_compressed(detail),
        frames_before=frames_before,
        frames_after=frames_after,
        weight=sums.weights.log() / 2,
        photons=((variance * sums.weights).log() / 4).tanh(),
        distance=torch.full_like(mean, number * RING_SCALE),
    )


def _compressed(score: Tensor) -> Tensor:
    """Half of a small z-score, and never more than 4."""
    return score / (2 + score.abs() / 4)
