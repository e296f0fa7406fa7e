"""The places that judge the training: one cell in seven, in every frame, whose pixels never enter the loss.

Holding out frames instead would leak. In a still sample every frame pools the same neighbours and has the same
targets, so a model that had only memorised their noise would seem to gain.
"""

import numpy as np
from numpy.random import Generator

from photoncraft.training.patchcraft.bursts import Burst

ONE_IN = 7


class Holdout:
    def __init__(self, burst: Burst, crop: int) -> None:
        self.crop, self.origin, shape = crop, burst.origin, np.array(burst.frames[0].shape[1:])
        self.room, self.cell = shape - crop + 1, min(32, 2 ** int(np.log2(shape.min() / 8)))
        self.most_judges = max(
            1, int(shape.prod() / crop**2)
        )  # more would overlap, and count the same pixels twice
        middles = np.mgrid[0 : shape[0] : self.cell, 0 : shape[1] : self.cell].reshape(2, -1).T
        middles += (self.cell // 2 - self.origin) % self.cell
        self.middles = middles[self._is_held(*middles.T) & (middles < shape).all(1)]

    def _is_held(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return (
            2 * ((rows + self.origin[0]) // self.cell) + (columns + self.origin[1]) // self.cell
        ) % ONE_IN == 3

    def mask(self, corner: np.ndarray) -> np.ndarray:
        """The held-out pixels of a crop."""
        return self._is_held(
            *np.ogrid[corner[0] : corner[0] + self.crop, corner[1] : corner[1] + self.crop]
        )

    def for_training(self, count: int, random: Generator) -> np.ndarray:
        return random.integers(self.room, size=(count, 2))

    def for_judging(self, count: int, random: Generator) -> np.ndarray:
        """Corners of up to `count` crops, each round another held-out cell."""
        return (
            random.permutation(self.middles)[: min(count, self.most_judges)] - self.crop // 2
        ).clip(0, self.room - 1)
