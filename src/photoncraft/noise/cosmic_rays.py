"""Hits on a pixel or a thin track of one frame. Pooling would carry them into the others."""

from collections.abc import Iterator

import numpy as np
from numpy import float32
from scipy import ndimage

from photoncraft.compiled.compiler import Floats, Mask, kernel

# These are steps in the square root of photons, whose noise is 0.5 at any level.
FAINTEST = 5  # a fainter hit leaves no ghost
FAINTEST_RIM = 2.5
# The height of the pixels beside a hit, over its own. A spot with a sigma of 0.6 pixels has 0.25.
MOST_SPREAD = 0.04
REACH = 4  # pixels, along a track from each of its peaks
MOST_HIT = 0.002  # the fraction of a plane. Any more are a sharp scene that moves


def find_hits(photons: np.ndarray, nearby: Iterator[np.ndarray]) -> np.ndarray | None:
    """A mask of the hits in a (Y, X) plane, or None.

    A hit is sharper than a lens allows, and is not in the same plane of the `nearby` frames.
    Those are read only if there is a candidate.
    """
    if min(photons.shape) < 3:
        return None
    is_steep = _is_steep(photons)
    if not is_steep.any():
        return None
    root = _root(photons)
    rows, columns = np.nonzero(is_steep)
    sides = _cross(np.pad(photons, 1), rows + 1, columns + 1, 1)
    beyond = _cross(np.pad(photons, 2, "reflect"), rows + 2, columns + 2, 2)
    background = beyond.min(0).clip(0)
    height = photons[rows, columns] - background
    is_low = sides - background < MOST_SPREAD * height + 4 * np.sqrt(background + 1)
    is_high = root[rows, columns] - _root(np.sort(sides, 0)[1]) > FAINTEST
    is_peak = photons[rows, columns] >= sides.max(0)
    is_sharp = is_peak & is_high & (is_low.sum(0) >= 2)
    if not is_sharp.any():
        return None
    other = next(nearby, None)
    hits = np.zeros(photons.shape, bool)
    if other is None:
        hits[rows, columns] = is_sharp & is_low.all(0)  # a thin line may well be the scene
    else:
        rise = root - _root(ndimage.maximum_filter(other, 3))
        hits[rows, columns] = is_sharp & (rise[rows, columns] > FAINTEST)
        hits = ndimage.binary_dilation(hits, np.ones((3, 3)), REACH, mask=rise > FAINTEST_RIM)
    return hits if 0 < hits.sum() <= max(MOST_HIT * hits.size, 32) else None


def _root(photons: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(photons, 0))


@kernel
def _is_steep(photons: Floats) -> Mask:
    """Whether a pixel is far over one of the four beside it."""
    height, width = photons.shape
    is_steep = np.empty((height, width), np.bool_)
    line = np.empty(width + 2, float32)
    for y in range(height):
        above = photons[max(y - 1, 0)]
        below = photons[min(y + 1, height - 1)]
        for x in range(width):
            line[x + 1] = photons[y, x]
        line[0] = line[1]
        line[-1] = line[-2]
        for x in range(width):
            lowest = min(above[x], below[x], line[x], line[x + 2])
            rise = np.sqrt(max(line[x + 1], float32(0))) - np.sqrt(max(lowest, float32(0)))
            is_steep[y, x] = rise > float32(FAINTEST)
    return is_steep


def _cross(plane: np.ndarray, rows: np.ndarray, columns: np.ndarray, reach: int) -> np.ndarray:
    steps = ((-reach, 0), (reach, 0), (0, -reach), (0, reach))
    return np.array([plane[rows + down, columns + right] for down, right in steps])
