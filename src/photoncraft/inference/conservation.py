"""Giving back the photons that an estimate lost or borrowed."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.planes import blur

SIGMA, CELL = 32, 8  # the area, and the coarse grid that it is summed on, in pixels


def conserve(frames: Tensor, estimate: Tensor) -> Tensor:
    """Where the estimate's photons over a wide area differ from the frame's by more than chance, add the difference."""
    height, width = frames.shape[-2:]
    # Padding with zeros and dividing by the area keeps a part-filled cell at the edge from counting as a whole one.
    planes = torch.cat([frames - estimate, estimate, torch.ones_like(frames)], 1)
    cells = F.avg_pool2d(F.pad(planes, (0, -width % CELL, 0, -height % CELL)), CELL)
    lost, level, area = blur(cells, SIGMA / CELL).chunk(3, 1)
    lost, level = lost / area, level / area
    chance = level.clamp(min=1e-3) / (4 * math.pi * SIGMA**2)
    surprise = (lost.square() / (6 * chance)).square().clamp(max=1e9)
    returned = F.interpolate(lost * surprise / (surprise + 1), scale_factor=CELL, mode="bilinear")
    return estimate + returned[..., :height, :width]
