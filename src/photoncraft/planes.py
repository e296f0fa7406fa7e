"""Padding and smoothing of the last two axes of a tensor."""

import torch
import torch.nn.functional as F
from torch import Tensor

BLUR_REACH = 3  # sigmas, which hold 99.7% of a Gaussian


def mirrored(index: Tensor, length: int | Tensor) -> Tensor:
    """Fold any index into 0..length-1, as a mirror that repeats the edge pixel does."""
    index = index.remainder(2 * length)
    return torch.minimum(index, 2 * length - 1 - index)


def mirror(planes: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """Pad as NumPy's "symmetric" mode does, by any width."""
    for axis, before, after in ((-2, top, bottom), (-1, left, right)):
        if before or after:
            length = planes.shape[axis]
            index = torch.arange(-before, length + after, device=planes.device)
            planes = planes.index_select(axis, mirrored(index, length))
    return planes


def grow_to_multiple(planes: Tensor, multiple: int) -> Tensor:
    """Mirror the bottom and right edges until both sides are multiples."""
    height, width = planes.shape[-2:]
    return mirror(planes, 0, -height % multiple, 0, -width % multiple)


def binned(planes: Tensor, factor: int) -> Tensor:
    """The mean of each `factor` x `factor` pixels, with the edge mirrored to fill the last."""
    if factor == 1:
        return planes
    # Summing rows first is several times faster than avg_pool2d.
    rows = grow_to_multiple(planes, factor).unflatten(-2, (-1, factor)).sum(-2)
    columns = [rows[..., start::factor] for start in range(factor)]
    return sum(columns[1:], columns[0]) / factor**2


def local_mean(planes: Tensor, size: int) -> Tensor:
    """The mean over the part of a size x size box that lies in the image."""
    radius = size // 2
    rows = F.avg_pool2d(planes, (1, size), stride=1, padding=(0, radius), count_include_pad=False)
    return F.avg_pool2d(rows, (size, 1), stride=1, padding=(radius, 0), count_include_pad=False)


def blur(planes: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur with mirrored edges."""
    radius = int(BLUR_REACH * sigma + 0.5)
    if radius == 0:
        return planes
    gaussian = torch.exp(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2)
    taps = (gaussian / gaussian.sum()).tolist()
    padded = mirror(planes, radius, radius, radius, radius)
    return _correlate(_correlate(padded, taps, axis=-2), taps, axis=-1)


def _correlate(planes: Tensor, taps: list[float], axis: int) -> Tensor:
    """Filter along one axis, where the taps lie wholly inside."""
    length = planes.shape[axis] - len(taps) + 1
    total = planes.narrow(axis, 0, length) * taps[0]
    for shift in range(1, len(taps)):
        total.add_(planes.narrow(axis, shift, length), alpha=taps[shift])
    return total
