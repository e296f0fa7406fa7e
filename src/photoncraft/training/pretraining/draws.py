"""Random draws, in the words that simulations use."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike

from photoncraft.transfers import upload


class RandomDraws:
    """Draws for one scene."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random

    def sometimes(self, probability: float) -> bool:
        """True with this probability."""
        return self.uniform() < probability

    def uniform(self, low: float = 0, high: float = 1) -> float:
        """One number between two bounds."""
        return self.random.uniform(low, high)

    def log_uniform(self, low: float, high: float) -> float:
        """One number between two bounds, uniform on a logarithmic scale."""
        return math.exp(self.uniform(math.log(low), math.log(high)))

    def index(self, length: int) -> int:
        """A place in a sequence."""
        return int(self.random.integers(length))

    def normal(self, *shape: int) -> np.ndarray:
        """An array of standard normal values."""
        return self.random.standard_normal(shape, np.float32)

    def flags(self, probability: float, *shape: int) -> np.ndarray:
        """An array that is true with this probability."""
        return self.random.random(shape) < probability


class BatchDraws:
    """Draws with one value for each crop of a batch, shaped (batch, 1, 1, 1)."""

    def __init__(self, random: np.random.Generator, batch: int) -> None:
        self.random = random
        self.shape = (batch, 1, 1, 1)

    def sometimes(self, probability: float) -> np.ndarray:
        """True with this probability. As a factor, it switches an effect off for other crops."""
        return self.uniform() < probability

    def uniform(self, low: float = 0, high: float = 1) -> np.ndarray:
        """Numbers between two bounds."""
        return self.random.uniform(low, high, self.shape)

    def log_uniform(self, low: float, high: float) -> np.ndarray:
        """Numbers between two bounds, uniform on a logarithmic scale."""
        return np.exp(self.uniform(math.log(low), math.log(high)))


def generator_on(device: torch.device, random: np.random.Generator) -> torch.Generator:
    """For noise at every pixel, which the host could not draw as fast as a GPU learns from it."""
    return torch.Generator(device).manual_seed(int(random.integers(2**62)))


def tensor_like(values: ArrayLike, like: torch.Tensor) -> torch.Tensor:
    """Draws made on the host, with another tensor's type and device."""
    return upload(torch.as_tensor(values, dtype=like.dtype), like.device)
