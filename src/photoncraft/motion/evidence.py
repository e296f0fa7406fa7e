"""Lucas and Kanade's normal equations: what frames say about the motion that remains."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.motion import evidence_cpu
from photoncraft.motion.evidence_cpu import BLUR, LEAST_COVER, RIM
from photoncraft.motion.fields import SPACING
from photoncraft.motion.smoothing import window_sums
from photoncraft.transfers import upload

MISFIT_WINDOW = 3.0  # sigma, in binned pixels, over which the residual's power is judged
NARROWEST_WINDOW = 0.5  # sigma, in nodes
PIXELS_AT_ONCE = 2**22  # in plain torch, whose temporaries are then about 0.4 GB


class Evidence(NamedTuple):
    """Sums over the pixels round each node, (frame, ..., rows, columns), in units of the noise.

    With g the template's gradient and r the template less the frame, a frame that lies d away
    from its template gives `pull = slope @ d`, and noise alone scatters `pull` by `scatter`.
    """

    pull: Tensor  # (frame, 2, ...): g r
    scatter: Tensor  # (frame, 2, 2, ...): g g
    slope: Tensor  # (frame, 1, ...): the trace of g times the frame's own gradient


def gather_evidence(
    frames: Tensor, inside: Tensor, weights: Tensor, binning: int, nodes: tuple[int, int]
) -> Evidence:
    """Compare each frame with its own template, a weighted mean of other frames.

    Parameters
    ----------
    frames : Tensor
        Detail (frame, channel, Y, X), moved by the motion so far, and zero outside `inside`.
    inside : Tensor
        (frame, 1, Y, X): 1 where a frame has data.
    weights : Tensor
        (frame, frame): each frame's template. Its diagonal is zero, or noise would be aligned.
    binning : int
        The side of the frames' pixels.
    nodes : (int, int)
        The grid that the sums are taken on.
    """
    weights = upload(weights, frames.device)
    if inside.stride(0) == 0:  # all is inside, as when nothing has moved
        covers = weights.sum(1).view(-1, 1, 1, 1).expand_as(inside)
    else:
        covers = torch.tensordot(weights, inside, 1)
    templates = torch.tensordot(weights, frames, 1)
    return evidence_against(frames, inside, templates, covers, binning, nodes)


def evidence_against(
    frames: Tensor,
    inside: Tensor,
    templates: Tensor,
    covers: Tensor,
    binning: int,
    nodes: tuple[int, int],
) -> Evidence:
    """As `gather_evidence`, with each frame's weighted sums of `frames` and of `inside` at hand."""
    node_sums = evidence_cpu.node_sums if frames.is_cpu else plain_node_sums
    sums = node_sums(frames, inside, templates, covers, SPACING // binning, nodes).cpu()
    pull, scatter, slope, shape, brightening, power, residual, area = sums.split(
        (2, 3, 1, 2, 1, 1, 1, 1), dim=2
    )
    # A cell that brightens or fades has not moved, so what that explains is taken off.
    change = window_sums(brightening, NARROWEST_WINDOW) / (
        window_sums(power, NARROWEST_WINDOW) + 1e-6
    )
    pull = pull - change * shape
    # Where the template explains a frame badly, as round a fast object, it counts for less.
    window = max(MISFIT_WINDOW * binning / SPACING, NARROWEST_WINDOW)
    misfit = (window_sums(residual, window) / (window_sums(area, window) + 1e-3)).clamp(min=1)
    pull, scatter, slope = ((part / misfit).sum(1) for part in (pull, scatter, slope))
    matrices = torch.stack([scatter[:, :2], scatter[:, 1:]], dim=1)
    return Evidence(pull / binning, matrices / binning**2, slope / binning**2)


def plain_node_sums(
    frames: Tensor,
    inside: Tensor,
    templates: Tensor,
    covers: Tensor,
    cell: int,
    nodes: tuple[int, int],
) -> Tensor:
    """Sum products over the `cell` pixels a side round each node, but for the frames' rim.

    `templates` are weighted sums, and `covers` the sums of their weights. The result is
    (frame, channel, product, rows, columns).
    """
    at_once = max(PIXELS_AT_ONCE // math.prod(frames.shape[1:]), 1)
    parts = (planes.split(at_once) for planes in (frames, inside, templates, covers))
    sums = [_node_sums(*part, cell=cell, nodes=nodes) for part in zip(*parts, strict=True)]
    return torch.cat(sums)


def _node_sums(
    frames: Tensor,
    inside: Tensor,
    templates: Tensor,
    covers: Tensor,
    *,
    cell: int,
    nodes: tuple[int, int],
) -> Tensor:
    inner = (..., slice(RIM, -RIM), slice(RIM, -RIM))
    templates = templates / covers.clamp(min=LEAST_COVER)
    usable = (inside * (covers > LEAST_COVER))[inner]
    smooth = _blurred(_blurred(templates).mT).mT
    down, across = (gradient * usable for gradient in _gradients(smooth))
    own_down, own_across = _gradients(frames[..., 1:-1, 1:-1])
    level = smooth[..., 1:-1, 1:-1] * usable
    residual = (templates - frames)[inner] * usable
    products = (
        down * residual,
        across * residual,
        down * down,
        down * across,
        across * across,
        down * own_down + across * own_across,
        down * level,
        across * level,
        level * residual,
        level * level,
        residual * residual,
        usable.expand_as(residual),
    )
    rows, columns = (
        _nearest_node(length, cell, count, frames)
        for length, count in zip(frames.shape[2:], nodes, strict=True)
    )
    return torch.stack([rows.T @ product for product in products], dim=2) @ columns


def _blurred(planes: Tensor) -> Tensor:
    """Along columns, at the cost of the first and last row."""
    return BLUR * (planes[..., :-2, :] + planes[..., 2:, :]) + (1 - 2 * BLUR) * planes[..., 1:-1, :]


def _gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    down = (planes[..., 2:, 1:-1] - planes[..., :-2, 1:-1]) / 2
    across = (planes[..., 1:-1, 2:] - planes[..., 1:-1, :-2]) / 2
    return down, across


def _nearest_node(length: int, cell: int, count: int, like: Tensor) -> Tensor:
    """(inner pixel, node): 1 where the node is the pixel's nearest."""
    pixels = torch.arange(RIM, length - RIM, device=like.device)
    return F.one_hot((pixels + cell // 2) // cell, count).to(like.dtype)
