"""Averaging frames along displacement fields, with bicubic interpolation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.data.regions import WHOLE, Region, widened
from photoncraft.motion import resampling_cpu
from photoncraft.motion.cubic_cpu import LEAST_COUNT
from photoncraft.motion.fields import SPACING, coordinates, sample
from photoncraft.transfers import upload

PIXELS_AT_ONCE = 2**23  # in plain torch, whose temporaries are then about 0.4 GB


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
    """The definition, in torch. The fields' values and `spacing` are in the frames' own pixels.

    All groups go through together, so that a GPU gets a few large launches and no wait.
    """
    device = frames.device
    shape = frames.shape[2:]
    dense_shape = [(nodes - 1) * spacing + 1 for nodes in fields.shape[2:]]
    pixels = coordinates(shape, frames)[..., *region]
    members = [(frame, index) for index, group in enumerate(groups) for frame in group]
    sources, owners = upload(torch.tensor(members, dtype=torch.long).view(-1, 2), device).T
    membership = F.one_hot(owners, len(groups)).T.to(frames.dtype)
    fields = upload(fields, device)
    sums = frames.new_zeros(len(groups), frames.shape[1], *pixels.shape[1:])
    counts = frames.new_zeros(len(groups), 1, *pixels.shape[1:])
    at_once = max(PIXELS_AT_ONCE // math.prod(frames.shape[1:]), 1)
    for start in range(0, len(members), at_once):
        part = slice(start, start + at_once)
        dense = F.interpolate(fields[part], dense_shape, mode="bilinear", align_corners=True)
        places = dense[..., *region].add_(pixels)
        inside = _inside(places[:, :1], shape[0]).mul_(_inside(places[:, 1:], shape[1]))
        moved = sample(frames[sources[part]], places, "bicubic").mul_(inside)
        sums.flatten(1).addmm_(membership[:, part], moved.flatten(1))
        counts.flatten(1).addmm_(membership[:, part], inside.flatten(1))
    return sums / counts.clamp(min=LEAST_COUNT), counts


def _inside(places: Tensor, length: int) -> Tensor:
    """Along one axis. A frame fades out over the pixel beyond its last."""
    return torch.minimum(places + 1, length - places).clamp_(0, 1)
