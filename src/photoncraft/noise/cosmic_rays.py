"""Hits on a pixel or a thin track of one frame. Pooling would carry them into the others."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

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
    if photons.max() < FAINTEST**2 or min(photons.shape) < 3:
        return None
    root = _root(photons)
    is_steep = _is_steep(root)
    if not is_steep.any():
        return None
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


def _is_steep(root: np.ndarray) -> np.ndarray:
    """Whether a pixel is far over one of the four beside it."""
    lowest = root.copy()
    np.minimum(lowest[1:], root[:-1], out=lowest[1:])
    np.minimum(lowest[:-1], root[1:], out=lowest[:-1])
    np.minimum(lowest[:, 1:], root[:, :-1], out=lowest[:, 1:])
    np.minimum(lowest[:, :-1], root[:, 1:], out=lowest[:, :-1])
    return np.subtract(root, lowest, out=lowest) > FAINTEST


def _cross(plane: np.ndarray, rows: np.ndarray, columns: np.ndarray, reach: int) -> np.ndarray:
    steps = ((-reach, 0), (reach, 0), (0, -reach), (0, reach))
    return np.array([plane[rows + down, columns + right] for down, right in steps])
