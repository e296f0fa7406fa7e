"""Giving back the photons that an estimate lost or borrowed."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.planes import binned, blur, enlarged

SIGMA = 32  # pixels: the Gaussian window under which light is compared
CELL = 8  # pixels: the coarse grid that it is summed on
WINDOW_AREA = 4 * math.pi * SIGMA**2  # the independent pixels under that window
DARKEST_LEVEL = 1e-3  # photons, so that darkness has some noise
HALF_RETURNED = 6  # the squared z-score of a difference of which half is given back


def conserve(frames: Tensor, estimate: Tensor) -> Tensor:
    """Add the light that an estimate lacks over a wide area, where chance cannot explain it."""
    height, width = frames.shape[-2:]
    # Zero padding, and dividing by the area, count a cell at the edge for only what it holds.
    planes = (frames - estimate, estimate, torch.ones_like(frames))
    cells = torch.cat([_cells(each) for each in planes], dim=1)
    lost, level, area = blur(cells, SIGMA / CELL).chunk(3, dim=1)
    lost = lost / area
    variance = (level / area).clamp(min=DARKEST_LEVEL) / WINDOW_AREA
    odds = (lost.square() / (HALF_RETURNED * variance)).square().clamp(max=1e9)
    returned = enlarged(lost * odds / (odds + 1), CELL)
    return estimate + returned[..., :height, :width]


def _cells(planes: Tensor) -> Tensor:
    height, width = planes.shape[-2:]
    padding = (0, -width % CELL, 0, -height % CELL)
    return binned(F.pad(planes, padding) if any(padding) else planes, CELL)
