"""Displacement fields.

A field is (frame, 2, rows, columns): a displacement in pixels, Y then X, at nodes that lie
every SPACING pixels from the first pixel to beyond the last. Between nodes it is linear.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

SPACING = 16  # pixels between nodes: tissue deforms little over less
INVERSION_STEPS = 2  # of a fixed-point iteration, which converges fast on a smooth field


def node_shape(shape: Sequence[int]) -> tuple[int, int]:
    """The nodes that span a frame of this shape."""
    height, width = shape
    return math.ceil(height / SPACING) + 1, math.ceil(width / SPACING) + 1


def coordinates(shape: Sequence[int], like: Tensor) -> Tensor:
    """Each pixel's own row and column, as (2, Y, X)."""
    axes = [torch.arange(length, dtype=like.dtype, device=like.device) for length in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def sample(planes: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    """Read (frame, colour, Y, X) at places (frame, 2, rows, columns). The edge is repeated."""
    height, width = planes.shape[2:]
    across = places[:, 1] * (2 / width) + (1 / width - 1)
    down = places[:, 0] * (2 / height) + (1 / height - 1)
    grid = torch.stack([across, down], dim=-1)
    return F.grid_sample(planes, grid, mode, padding_mode="border", align_corners=False)


def is_rigid(fields: Tensor) -> bool:
    """Whether each field is one shift of the whole frame."""
    return bool((fields == fields[..., :1, :1]).all())


def relative_to(fields: Tensor, own: Tensor) -> Tensor:
    """Turn fields that lead from a common template into fields that lead from one frame.

    `own` is that frame's field, (1, 2, rows, columns).
    """
    differences = fields - own
    nodes = coordinates(own.shape[2:], own)[None]
    in_template = nodes - own / SPACING
    for _ in range(INVERSION_STEPS):
        in_template = nodes - sample(own, in_template) / SPACING
    return sample(differences.flatten(0, 1)[None], in_template).view(fields.shape)
