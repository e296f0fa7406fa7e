"""Gaussian windows. On small grids, or a GPU, two matrix products are quicker than a filter."""

import math
from functools import lru_cache

import torch
from torch import Tensor

from photoncraft.compiled import filtering
from photoncraft.planes import suits_kernels

FAINTEST_WEIGHT = 1e-6  # smaller ones would be denormal in products, which is very slow
REACH = math.sqrt(-2 * math.log(FAINTEST_WEIGHT))  # sigmas
# A grid's height and width together, up to which one matrix product is quickest, and then two.
TINY_SIDES = 24
SMALL_SIDES = 64


def window_sums(planes: Tensor, sigma: float, sigma_across: float | None = None) -> Tensor:
    """Sum the last two axes under a Gaussian window whose peak is 1. Outside is zero.

    A sigma may be infinite.
    """
    sigma_across = sigma_across or sigma
    height, width = planes.shape[-2:]
    if height + width > SMALL_SIDES and suits_kernels(planes):
        return filtering.filtered(planes, _taps(height, sigma), _taps(width, sigma_across))
    rows = _windows(height, sigma, planes.device)
    columns = _windows(width, sigma_across, planes.device)
    if height + width > TINY_SIDES:
        return rows @ planes @ columns
    return (planes.flatten(-2) @ torch.kron(rows, columns)).view(planes.shape)


def window_means(planes: Tensor, sigma: float) -> Tensor:
    """Average the last two axes under the part of a Gaussian window that lies inside."""
    rows, columns = (_weight_inside(length, sigma, planes.device) for length in planes.shape[-2:])
    return window_sums(planes, sigma) / torch.outer(rows, columns)


def _gaussian(distances: Tensor, sigma: float) -> Tensor:
    weights = torch.exp(-0.5 * (distances / sigma) ** 2)
    return weights.where(weights > FAINTEST_WEIGHT, 0)


@lru_cache(64)
def _taps(length: int, sigma: float) -> Tensor:
    radius = int(min(REACH * sigma, length - 1))
    return _gaussian(torch.arange(-radius, radius + 1, dtype=torch.float32), sigma)


@lru_cache(64)
def _windows(length: int, sigma: float, device: torch.device) -> Tensor:
    index = torch.arange(length, dtype=torch.float32)
    return _gaussian(index[:, None] - index, sigma).to(device)


@lru_cache(64)
def _weight_inside(length: int, sigma: float, device: torch.device) -> Tensor:
    return _windows(length, sigma, device).sum(1)
