"""Averaging frames along displacement fields, with bicubic interpolation."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.data.regions import WHOLE, Region, widened
from photoncraft.motion import resampling_cpu
from photoncraft.motion.fields import SPACING, coordinates, sample
from photoncraft.motion.resampling_cpu import LEAST_COUNT


class MovedMeans(NamedTuple):
    """For each group of frames. What came from outside a frame is left out of both."""

    means: Tensor  # (group, colour, Y, X), zero where the count is
    counts: Tensor  # (group, 1, Y, X): the frames behind each pixel


def moved_means(
    frames: Tensor,
    groups: Sequence[Sequence[int]],
    fields: Tensor,
    region: Region = WHOLE,
    binning: int = 1,
) -> MovedMeans:
    """Read frames from where their fields point, and average each group of them.

    Parameters
    ----------
    frames : Tensor
        (frame, colour, Y, X), on any device.
    groups : sequence of sequences of int
        Which frames to average.
    fields : Tensor
        One for each member of each group, in that order, on the CPU.
    region : (slice, slice)
        The part of the result that is wanted.
    binning : int
        The side of the frames' pixels, in the pixels that the fields speak of.
    """
    region = widened(region, frames.shape[2:])
    run = resampling_cpu.moved_means if frames.is_cpu else plain_moved_means
    return MovedMeans(*run(frames, groups, fields / binning, region, SPACING // binning))


def plain_moved_means(
    frames: Tensor, groups: Sequence[Sequence[int]], fields: Tensor, region: Region, spacing: int
) -> tuple[Tensor, Tensor]:
    """The definition, in torch. The fields' values and `spacing` are in the frames' own pixels."""
    shape = frames.shape[2:]
    dense_shape = [(nodes - 1) * spacing + 1 for nodes in fields.shape[2:]]
    pixels = coordinates(shape, frames)[..., *region]
    limits = frames.new_tensor(shape).view(2, 1, 1)
    means = frames.new_zeros(len(groups), frames.shape[1], *pixels.shape[1:])
    counts = torch.zeros_like(means[:, :1])
    own_fields = fields.to(frames.device).split([len(group) for group in groups])
    for index, (group, field) in enumerate(zip(groups, own_fields, strict=True)):
        if not group:
            continue
        dense = F.interpolate(field, dense_shape, mode="bilinear", align_corners=True)
        places = pixels + dense[..., *region]
        # A frame fades out over the pixel beyond its last.
        inside = torch.minimum(places + 1, limits - places).clamp(0, 1).prod(1, keepdim=True)
        counts[index] = inside.sum(0)
        means[index] = (sample(frames[list(group)], places, "bicubic") * inside).sum(0)
    return means / counts.clamp(min=LEAST_COUNT), counts
