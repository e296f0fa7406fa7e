"""Padding and smoothing of the last two axes of a tensor."""

import torch
import torch.nn.functional as F
from torch import Tensor


def mirrored(index: Tensor, length: int | Tensor) -> Tensor:
    """Fold any index into 0..length-1, as a mirror that repeats the edge pixel does."""
    index = index.remainder(2 * length)
    return torch.minimum(index, 2 * length - 1 - index)


def mirror(planes: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """NumPy's "symmetric" padding, of any width."""
    for axis, before, after in ((-2, top, bottom), (-1, left, right)):
        if before or after:
            length = planes.shape[axis]
            index = mirrored(torch.arange(-before, length + after, device=planes.device), length)
            planes = planes.index_select(axis, index)
    return planes


def grow_to_multiple(planes: Tensor, multiple: int) -> Tensor:
    return mirror(planes, 0, -planes.shape[-2] % multiple, 0, -planes.shape[-1] % multiple)


def local_mean(planes: Tensor, size: int) -> Tensor:
    """The mean over the part of a size x size box that lies in the image."""
    rows = F.avg_pool2d(planes, (1, size), 1, (0, size // 2), count_include_pad=False)
    return F.avg_pool2d(rows, (size, 1), 1, (size // 2, 0), count_include_pad=False)


def blur(planes: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur, cut at three sigma, with mirrored edges."""
    radius = int(3 * sigma + 0.5)
    if not radius:
        return planes
    taps = torch.exp(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2)
    first, *others = (taps / taps.sum()).tolist()
    planes = mirror(planes, radius, radius, radius, radius)
    for axis in (-2, -1):
        length = planes.shape[axis] - 2 * radius
        total = planes.narrow(axis, 0, length) * first
        for shift, tap in enumerate(others, 1):
            total.add_(planes.narrow(axis, shift, length), alpha=tap)
        planes = total
    return planes
