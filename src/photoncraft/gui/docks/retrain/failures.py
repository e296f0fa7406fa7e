"""Where in the image the dropped pairs' targets differ from their inputs. Needs no Qt.

A crop is far larger than what spoils it, and a nearly empty crop may score low by chance. So a
place counts as failed only where a dropped pair's difference stands out from the noise.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import ndimage

from photoncraft.progress import Progress, Task

if TYPE_CHECKING:
    from photoncraft.data.stack import Movie
    from photoncraft.training.patchcraft.pairs import Pairs

BLOCK = 4  # pixels: the side of the squares in which input and target are compared
FALSE_ALARMS = 0.005  # the share of a good pair's blocks that count as failed
LEAST_PHOTONS = 0.25  # a pixel, added so that a lone photon in the dark is no failure
MOST_PAIRS = 4000  # more would not change the picture
PAIRS_PER_PROGRESS = 250
MOST_CELLS = 128  # along the map's longer side
SMOOTHING = 1.0  # cells


@dataclass(frozen=True)
class FailureMap:
    """The failed blocks of one stack's pairs, on a grid of square cells."""

    movie: Movie  # any of that stack's
    cell: int  # pixels
    coverage: np.ndarray  # the blocks in each cell, smoothed
    cells: np.ndarray  # for each failed block, the flat index of its cell
    scores: np.ndarray  # and the score of its pair

    def share(self, s_min: float) -> np.ndarray:
        """For each cell, the share of its blocks that failed in a pair that is dropped."""
        return _density(self.cells[self.scores < s_min], self.coverage.shape) / self.coverage


def mapping_failures(pairs: Pairs) -> Task[dict[int, FailureMap]]:
    """A map for each stack that gave pairs, by the stack's number."""
    chosen = np.unique(np.linspace(0, len(pairs) - 1, MOST_PAIRS).round().astype(int))
    blocks = []
    for done, index in enumerate(chosen):
        if done % PAIRS_PER_PROGRESS == 0:
            yield Progress("Mapping failed matches", done, len(chosen))
        blocks.append(_block_means(pairs.pair(index)))
    scores = pairs.scores[chosen]
    has_failed = failed_blocks(np.array(blocks), scores >= min(pairs.peak, scores.max()))
    centres = _block_centres(pairs, chosen, has_failed.shape[-1])
    sources = [pairs.crafters[burst].burst.source for burst in pairs.members[chosen, 0]]
    numbers = np.array([source.number for source in sources])
    movies = {source.number: source.movie for source in sources}
    maps = {}
    for number, movie in movies.items():
        is_own = numbers == number
        maps[number] = _gridded(movie, centres[is_own], has_failed[is_own], scores[is_own])
    return maps


def failed_blocks(photons: np.ndarray, is_good: np.ndarray) -> np.ndarray:
    """Which blocks of (pair, input or target, Y, X) differ as those of good pairs rarely do."""
    inputs, targets = photons.swapaxes(0, 1)
    level = (inputs + targets) / 2
    # No place is taken to be quieter than the typical one: the noise of the dark is least known.
    variance = level.clip(max(np.median(level), 0)) + LEAST_PHOTONS
    mismatch = (targets - inputs) ** 2 / variance
    return mismatch > np.quantile(mismatch[is_good], 1 - FALSE_ALARMS)


def _block_means(pair: np.ndarray) -> np.ndarray:
    """From (input or target, channels, Y, X), the means over channels and blocks."""
    side = min(BLOCK, pair.shape[-1])
    count = pair.shape[-1] // side
    whole = pair[..., : count * side, : count * side]
    return whole.reshape(2, -1, count, side, count, side).mean((1, 3, 5))


def _block_centres(pairs: Pairs, chosen: np.ndarray, count: int) -> np.ndarray:
    """(pair, Y, X, 2): the row and column of each block in its frame."""
    within = np.moveaxis(np.indices((count, count)), 0, -1) * BLOCK + BLOCK // 2
    centres = []
    for number, member in pairs.members[chosen]:
        burst = pairs.crafters[number].burst
        corner = pairs.crops[number].corners[member]
        centres.append(burst.origin + (corner + within) * burst.source.conversion.period)
    return np.array(centres)


def _gridded(
    movie: Movie, centres: np.ndarray, has_failed: np.ndarray, scores: np.ndarray
) -> FailureMap:
    cell = max(BLOCK, max(movie.frame_shape) // MOST_CELLS)
    shape = tuple(max(side // cell, 1) for side in movie.frame_shape)
    rows, columns = np.moveaxis(centres // cell, -1, 0)
    cells = np.ravel_multi_index((rows, columns), shape, mode="clip")
    coverage = _density(cells.ravel(), shape).clip(1)
    scores = np.broadcast_to(scores[:, None, None], cells.shape)
    return FailureMap(movie, cell, coverage, cells[has_failed], scores[has_failed])


def _density(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    counts = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
    return ndimage.gaussian_filter(counts.astype("f4"), SMOOTHING)
