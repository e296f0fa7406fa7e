"""Pairs in the order of their scores, so that moving s_min costs next to nothing. Needs no Qt."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from photoncraft.training.patchcraft.pairs import Pairs


class Ranking:
    """The pairs from the worst to the best. A rank is a place in that order."""

    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        self._order = np.argsort(pairs.scores)
        self.scores = pairs.scores[self._order].astype("f8")
        self._sums_from = self.scores[::-1].cumsum()[::-1]

    def __len__(self) -> int:
        return len(self.scores)

    def count_below(self, score: float) -> int:
        """How many pairs an s_min of this score drops."""
        return int(np.searchsorted(self.scores, score))

    def mean_from(self, rank: int) -> float:
        """The mean score of this pair and all better ones. NaN if there are none."""
        if rank >= len(self):
            return math.nan
        return float(self._sums_from[rank] / (len(self) - rank))

    def index_at(self, rank: int) -> int | None:
        """A pair's index among the pairs, or None for a rank beyond either end."""
        return int(self._order[rank]) if 0 <= rank < len(self) else None
