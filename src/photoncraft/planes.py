"""Padding, resizing and smoothing of the last two axes of a tensor."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from photoncraft.compiled import filtering, resizing
from photoncraft.compiled.compiler import Floats

BLUR_REACH = 3  # sigmas, which hold 99.7% of a Gaussian


def mirrored(index: Tensor, length: int | Tensor) -> Tensor:
    """Fold any index into 0..length-1, as a mirror that repeats the edge pixel does."""
    index = index.remainder(2 * length)
    return torch.minimum(index, 2 * length - 1 - index)


def mirror(planes: Tensor, top: int, bottom: int, left: int, right: int) -> Tensor:
    """Pad as NumPy's "symmetric" mode does, by any width."""
    if suits_kernels(planes) and any((top, bottom, left, right)):
        widths = [(0, 0)] * (planes.ndim - 2) + [(top, bottom), (left, right)]
        return torch.from_numpy(np.pad(planes.numpy(), widths, "symmetric"))  # far quicker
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


def suits_kernels(planes: Tensor) -> bool:
    """Whether a CPU kernel can stand in for torch: they take float32 and give no gradients."""
    is_plain = planes.dtype == torch.float32 and not planes.requires_grad
    return planes.is_cpu and is_plain and planes.numel() > 0


def binned(planes: Tensor, factor: int) -> Tensor:
    """The mean of each `factor` x `factor` pixels, with the edge mirrored to fill the last."""
    planes = grow_to_multiple(planes, factor)
    if _halves_in_kernel(planes, factor):
        return torch.from_numpy(resizing.binned(_array(planes), None, factor))
    if factor == 1:
        return planes
    # Summing rows first is several times faster than avg_pool2d.
    rows = planes.unflatten(-2, (-1, factor)).sum(-2)
    columns = [rows[..., start::factor] for start in range(factor)]
    return sum(columns[1:], columns[0]) / factor**2


def binned_product(first: Tensor, second: Tensor, factor: int) -> Tensor:
    """`binned(first * second, factor)`, of two tensors of one shape."""
    if _halves_in_kernel(first, factor) and suits_kernels(second):
        planes, weights = (_array(grow_to_multiple(each, factor)) for each in (first, second))
        return torch.from_numpy(resizing.binned(planes, weights, factor))
    return binned(first * second, factor)


def _halves_in_kernel(planes: Tensor, factor: int) -> bool:
    return factor > 1 and factor.bit_count() == 1 and suits_kernels(planes)


def enlarged(planes: Tensor, factor: int) -> Tensor:
    """Bilinear interpolation of (batch, channels, Y, X), to `factor` times as many a side."""
    if suits_kernels(planes):
        return torch.from_numpy(resizing.enlarged(_array(planes), factor))
    return F.interpolate(planes, scale_factor=factor, mode="bilinear")


def _array(planes: Tensor) -> Floats:
    return planes.contiguous().numpy()


def local_mean(planes: Tensor, size: int) -> Tensor:
    """The mean over the part of a size x size box that lies in the image."""
    if suits_kernels(planes):
        taps = torch.ones(size)
        pixels = filtering.filtered(torch.ones(planes.shape[-2:]), taps, taps)
        return filtering.filtered(planes, taps, taps).div_(pixels)
    radius = size // 2
    rows = F.avg_pool2d(planes, (1, size), stride=1, padding=(0, radius), count_include_pad=False)
    return F.avg_pool2d(rows, (size, 1), stride=1, padding=(radius, 0), count_include_pad=False)


def blur(planes: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur with mirrored edges."""
    radius = int(BLUR_REACH * sigma + 0.5)
    if radius == 0:
        return planes
    gaussian = torch.exp(-0.5 * (torch.arange(-radius, radius + 1) / sigma) ** 2)
    taps = gaussian / gaussian.sum()
    padded = mirror(planes, radius, radius, radius, radius)
    if suits_kernels(padded):
        return filtering.filtered(padded, taps, taps)[..., radius:-radius, radius:-radius]
    return _correlate(_correlate(padded, taps.tolist(), axis=-2), taps.tolist(), axis=-1)


def _correlate(planes: Tensor, taps: list[float], axis: int) -> Tensor:
    """Filter along one axis, where the taps lie wholly inside."""
    length = planes.shape[axis] - len(taps) + 1
    total = planes.narrow(axis, 0, length) * taps[0]
    for shift in range(1, len(taps)):
        total.add_(planes.narrow(axis, shift, length), alpha=taps[shift])
    return total
