"""The places that validate the training: one cell in seven, the same in every frame.

Holding out frames instead would leak. In a still sample every frame pools the same neighbours
and has the same targets, so a model that had only memorised their noise would seem to gain.
"""

import numpy as np
from numpy.random import Generator

from photoncraft.training.patchcraft.bursts import Burst

ONE_IN = 7
HELD_REMAINDER = 3  # of a cell's number. It keeps the frame's corner cell for training
LARGEST_CELL = 16  # pixels. Larger ones are too few to be a fair sample of a sparse scene
FEWEST_CELLS = 8  # along a frame's shorter side


class Holdout:
    """Which pixels of a burst never enter the loss, and where its crops lie."""

    def __init__(self, burst: Burst, crop: int) -> None:
        shape = np.array(burst.frames[0].shape[1:])
        self._crop = crop
        self._origin = burst.origin
        self._corner_choices = shape - crop + 1
        self._cell = min(LARGEST_CELL, 2 ** int(np.log2(shape.min() / FEWEST_CELLS)))
        # More would overlap, and count the same pixels twice.
        self._most_validation_crops = max(1, int(shape.prod() / crop**2))
        centres = np.mgrid[0 : shape[0] : self._cell, 0 : shape[1] : self._cell].reshape(2, -1).T
        centres += (self._cell // 2 - self._origin) % self._cell
        self._held_centres = centres[self._is_held(*centres.T) & (centres < shape).all(1)]

    def mask(self, corner: np.ndarray) -> np.ndarray:
        """The held-out pixels of a crop."""
        top, left = corner
        return self._is_held(*np.ogrid[top : top + self._crop, left : left + self._crop])

    def training_corners(self, count: int, random: Generator) -> np.ndarray:
        """Corners of `count` crops, anywhere."""
        return random.integers(self._corner_choices, size=(count, 2))

    def validation_corners(self, count: int, random: Generator) -> np.ndarray:
        """Corners of up to `count` crops, each round another held-out cell."""
        centres = random.permutation(self._held_centres)[: min(count, self._most_validation_crops)]
        return (centres - self._crop // 2).clip(0, self._corner_choices - 1)

    def _is_held(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Held cells lie a knight's move apart, so that none touches another."""
        cell_row = (rows + self._origin[0]) // self._cell
        cell_column = (columns + self._origin[1]) // self._cell
        return (2 * cell_row + cell_column) % ONE_IN == HELD_REMAINDER
