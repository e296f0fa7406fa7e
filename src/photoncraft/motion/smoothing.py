"""Gaussian windows on small grids, where two matrix products are quicker than a convolution."""

import torch
from torch import Tensor

FAINTEST_WEIGHT = 1e-6  # smaller ones would be denormal in products, which is very slow


def window_sums(planes: Tensor, sigma: float, sigma_across: float | None = None) -> Tensor:
    """Sum the last two axes under a Gaussian window whose peak is 1. Outside is zero."""
    rows = _windows(planes.shape[-2], sigma, planes)
    columns = _windows(planes.shape[-1], sigma_across or sigma, planes)
    return rows @ planes @ columns


def window_means(planes: Tensor, sigma: float) -> Tensor:
    """Average the last two axes under the part of a Gaussian window that lies inside."""
    rows, columns = (_windows(length, sigma, planes) for length in planes.shape[-2:])
    return (rows / rows.sum(1, keepdim=True)) @ planes @ (columns / columns.sum(0))


def _windows(length: int, sigma: float, like: Tensor) -> Tensor:
    index = torch.arange(length, dtype=like.dtype, device=like.device)
    weights = torch.exp(-0.5 * ((index[:, None] - index) / sigma) ** 2)
    return weights.where(weights > FAINTEST_WEIGHT, 0)
