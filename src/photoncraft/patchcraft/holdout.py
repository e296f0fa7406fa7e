"""Where crops are taken: some places or frames are kept back to judge the training by."""

import numpy as np
import torch.nn.functional as F
from numpy.random import Generator

from photoncraft.patchcraft.bursts import Burst

SHARE = 1 / 7
FEWEST_CELLS = 24  # in a smaller frame a few cells would not stand for the scene, so whole frames are held out


class Holdout:
    def __init__(self, bursts: list[Burst], crop: int) -> None:
        self.crop, self.room = crop, [np.array(burst.frames[0].shape[1:]) - crop + 1 for burst in bursts]
        shared: dict[object, np.ndarray] = {}
        self.cells = [shared.setdefault((b.source.movie, *b.origin), self._choose_cells(b)) for b in bursts]
        by_time = [at for at, cells in enumerate(self.cells) if not len(cells)]
        count = max(1, round(len(by_time) * SHARE)) if len(by_time) > 1 else 0
        self.frames = {by_time[int((at + 0.5) * len(by_time) / count)] for at in range(count)}

    def _choose_cells(self, burst: Burst) -> np.ndarray:
        """Corners of crop-sized cells, spread from the darkest to the brightest."""
        brightness = F.avg_pool2d(burst.frames[0].mean(0, keepdim=True), self.crop)[0].numpy(force=True)
        count = round(brightness.size * SHARE) if brightness.size >= FEWEST_CELLS else 0
        ranks = ((np.arange(count) + 0.5) * brightness.size / max(count, 1)).astype(int)
        return np.column_stack(np.unravel_index(brightness.argsort(None)[ranks], brightness.shape)) * self.crop

    def for_training(self, burst: int, count: int, random: Generator) -> np.ndarray:
        """Corners of crops that touch no held-out cell."""
        corners = random.integers(self.room[burst], size=(20 * count + 100, 2))
        touches = (abs(corners[:, None] - self.cells[burst]) < self.crop).all(2).any(1)
        return corners[np.argsort(touches, kind="stable")[:count]]

    def draw_all(self, count: int, random: Generator) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each burst, its crops' corners and which of them are held out."""
        drawn = []
        for burst, own in enumerate(np.diff(np.linspace(0, count, len(self.room) + 1).round().astype(int))):
            cells = random.permutation(self.cells[burst])[: int(own * SHARE + random.random())]
            corners = np.r_[cells, self.for_training(burst, own - len(cells), random)]
            drawn.append((corners, (np.arange(own) < len(cells)) | (burst in self.frames)))
        return drawn
