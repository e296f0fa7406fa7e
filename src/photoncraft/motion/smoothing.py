"""Gaussian windows on small grids, where two matrix products are quicker than a convolution."""

from functools import lru_cache

import torch
from torch import Tensor

FAINTEST_WEIGHT = 1e-6  # smaller ones would be denormal in products, which is very slow


def window_sums(planes: Tensor, sigma: float, sigma_across: float | None = None) -> Tensor:
    """Sum the last two axes under a Gaussian window whose peak is 1. Outside is zero."""
    rows = _windows(planes.shape[-2], sigma, planes.device)
    columns = _windows(planes.shape[-1], sigma_across or sigma, planes.device)
    return rows @ planes @ columns


def window_means(planes: Tensor, sigma: float) -> Tensor:
    """Average the last two axes under the part of a Gaussian window that lies inside."""
    rows, columns = (_windows(length, sigma, planes.device) for length in planes.shape[-2:])
    return (rows @ planes @ columns) / torch.outer(rows.sum(1), columns.sum(0))


@lru_cache(64)
def _windows(length: int, sigma: float, device: torch.device) -> Tensor:
    index = torch.arange(length, dtype=torch.float32)
    weights = torch.exp(-0.5 * ((index[:, None] - index) / sigma) ** 2)
    return weights.where(weights > FAINTEST_WEIGHT, 0).to(device)
