"""Random draws, in the words that simulations use."""

import math
from typing import Any

import numpy as np
import torch


class RandomDraws:
    """A draw is one number, or an array of this `shape`."""

    def __init__(self, random: np.random.Generator, shape: tuple[int, ...] | None = None) -> None:
        self.random, self.shape = random, shape

    def sometimes(self, likelihood: float) -> Any:
        return self.uniform() < likelihood

    def uniform(self, low: float = 0, high: float = 1, size: Any = None) -> Any:
        return self.random.uniform(low, high, self.shape if size is None else size)

    def decades(self, low: float, high: float) -> Any:
        """Uniform on a logarithmic scale."""
        return math.e ** self.uniform(math.log(low), math.log(high))

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32)


def generator_on(device: torch.device, random: np.random.Generator) -> torch.Generator:
    """For noise at every pixel, which the host could not draw as fast as a GPU learns from it."""
    return torch.Generator(device).manual_seed(int(random.integers(2**62)))


def sent(values: Any, like: torch.Tensor) -> torch.Tensor:
    """Draws made on the host, with another tensor's type and device."""
    return torch.as_tensor(values, dtype=like.dtype).to(like.device, non_blocking=True)
