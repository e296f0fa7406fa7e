"""Lucas and Kanade's normal equations: what frames say about the motion that remains."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.motion.fields import SPACING
from photoncraft.motion.smoothing import window_sums
from photoncraft.planes import blur

GRADIENT_BLUR = 0.6  # sigma, in binned pixels: the template's finest detail is mostly noise
LEAST_COVER = 0.05  # of a template's weight, under which a pixel has nothing to be compared with
MISFIT_WINDOW = 3.0  # sigma, in binned pixels, over which the residual's power is judged
PIXELS_IN_CACHE = 2**17  # a CPU works on this many at once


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
    weights = weights.to(frames.device)
    covers = torch.tensordot(weights, inside, 1)
    templates = torch.tensordot(weights, frames, 1)
    count = max(PIXELS_IN_CACHE // frames[0].numel(), 1) if frames.is_cpu else len(frames)
    batches = zip(*(part.split(count) for part in (frames, inside, templates, covers)), strict=True)
    sums = torch.cat([_node_sums(*batch, binning, nodes) for batch in batches]).cpu()
    pull, scatter, slope, shape, brightening, power, residual, area = sums.split(
        (2, 3, 1, 2, 1, 1, 1, 1), dim=2
    )
    # A cell that brightens or fades has not moved, so what that explains is taken off.
    change = window_sums(brightening, 0.5) / (window_sums(power, 0.5) + 1e-6)
    pull = pull - change * shape
    # Where the template explains a frame badly, as round a fast object, it counts for less.
    window = max(MISFIT_WINDOW * binning / SPACING, 0.5)
    misfit = (window_sums(residual, window) / (window_sums(area, window) + 1e-3)).clamp(min=1)
    pull, scatter, slope = ((part / misfit).sum(1) for part in (pull, scatter, slope))
    matrices = torch.stack([scatter[:, :2], scatter[:, 1:]], dim=1)
    return Evidence(pull / binning, matrices / binning**2, slope / binning**2)


def _node_sums(
    frames: Tensor,
    inside: Tensor,
    templates: Tensor,
    covers: Tensor,
    binning: int,
    nodes: tuple[int, int],
) -> Tensor:
    """(frame, channel, product, rows, columns). The frames' outermost pixels have no gradient."""
    templates = templates / covers.clamp(min=LEAST_COVER)
    usable = (inside * (covers > LEAST_COVER))[..., 1:-1, 1:-1]
    smooth = blur(templates, GRADIENT_BLUR)
    down, across = (gradient * usable for gradient in _gradients(smooth))
    own_down, own_across = _gradients(frames)
    smooth = smooth[..., 1:-1, 1:-1] * usable
    residual = (templates - frames)[..., 1:-1, 1:-1] * usable
    products = (
        down * residual,
        across * residual,
        down * down,
        down * across,
        across * across,
        down * own_down + across * own_across,
        down * smooth,
        across * smooth,
        smooth * residual,
        smooth * smooth,
        residual * residual,
        usable.expand_as(residual),
    )
    rows, columns = (
        _nearest_node(length, binning, count, frames)
        for length, count in zip(frames.shape[2:], nodes, strict=True)
    )
    return torch.stack([rows.T @ product for product in products], dim=2) @ columns


def _gradients(planes: Tensor) -> tuple[Tensor, Tensor]:
    down = (planes[..., 2:, 1:-1] - planes[..., :-2, 1:-1]) / 2
    across = (planes[..., 1:-1, 2:] - planes[..., 1:-1, :-2]) / 2
    return down, across


def _nearest_node(length: int, binning: int, count: int, like: Tensor) -> Tensor:
    """(inner pixel, node): 1 where the node is the pixel's nearest."""
    pixels = torch.arange(1, length - 1, device=like.device) * binning
    return F.one_hot((pixels + SPACING // 2) // SPACING, count).to(like.dtype)
