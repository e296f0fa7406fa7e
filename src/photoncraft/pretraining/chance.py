"""Random draws, in the words that simulations use."""

import math
from typing import Any

import numpy as np


class Chance:
    def __init__(self, random: np.random.Generator) -> None:
        self.random = random

    def sometimes(self, likelihood: float) -> bool:
        return bool(self.random.random() < likelihood)

    def uniform(self, low: float = 0, high: float = 1, size: Any = None) -> Any:
        return self.random.uniform(low, high, size)

    def decades(self, low: float, high: float) -> float:
        """Uniform on a logarithmic scale."""
        return math.exp(self.random.uniform(math.log(low), math.log(high)))

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32)
