"""Hits on a pixel or a thin track of one frame. Pooling would carry them into the others."""

from collections.abc import Iterator

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from photoncraft.compiled.compiler import ZERO, Floats, inlined, kernel

# These are steps in the square root of photons, whose noise is 0.5 at any level.
FAINTEST = 5  # a fainter hit leaves no ghost
FAINTEST_RIM = 2.5
# The height of the pixels beside a hit, over its own. A spot with a sigma of 0.6 pixels has 0.25.
MOST_SPREAD = 0.04
REACH = 4  # pixels, along a track from each of its peaks
MOST_HIT = 0.002  # the fraction of a plane. Any more are a sharp scene that moves
SIDES = 4
SIDES_OF_A_TRACK = 2
AROUND = np.indices((3, 3)).reshape(2, -1, 1) - 1


def find_hits(photons: np.ndarray, nearby: Iterator[np.ndarray]) -> np.ndarray | None:
    """A mask of the hits in a (Y, X) plane, or None.

    A hit is sharper than a lens allows, and is not in the same plane of the `nearby` frames.
    Those are read only if there is a candidate.
    """
    if min(photons.shape) < 3:
        return None
    low_sides = _low_sides_of_peaks(photons)
    if low_sides.max() < SIDES_OF_A_TRACK:
        return None
    other = next(nearby, None)
    if other is None:
        hits = low_sides == SIDES  # a thin line may well be the scene
    else:
        hits = _new_tracks(photons, other, np.flatnonzero(low_sides >= SIDES_OF_A_TRACK))
    return hits if 0 < np.count_nonzero(hits) <= max(MOST_HIT * hits.size, 32) else None


def _new_tracks(photons: np.ndarray, other: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """A mask of those peaks that the other frame lacks, and of the tracks that lead from them."""

    def around(pixels: np.ndarray) -> np.ndarray:
        """(9, pixel): each one's 3 x 3, all as indices into the flat plane."""
        places = np.array(np.unravel_index(pixels, photons.shape))[:, None] + AROUND
        return np.ravel_multi_index(tuple(places), photons.shape, "clip")

    def rising(pixels: np.ndarray, least: float) -> np.ndarray:
        rise = _root(photons.take(pixels)) - _root(other.take(around(pixels)).max(0))
        return pixels[rise > least]

    tracks = rising(peaks, FAINTEST)
    for _ in range(REACH if len(tracks) else 0):
        tracks = rising(np.unique(around(tracks)), FAINTEST_RIM)
    hits = np.zeros(photons.shape, bool)
    hits.put(tracks, True)
    return hits


def _root(photons: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(photons, 0))


@kernel
def _low_sides_of_peaks(photons: Floats) -> NDArray[np.uint8]:
    """At each peak that is far over two of its sides, the sides that get none of its light."""
    height, width = photons.shape
    low_sides = np.zeros((height, width), np.uint8)
    line = np.empty(width + 2, float32)
    is_steep = np.empty(width, np.bool_)
    for y in range(height):
        # First a quick look at the whole row, for pixels that are far over any beside them.
        for x in range(width):
            line[x + 1] = photons[y, x]
        line[0] = line[1]
        line[-1] = line[-2]
        above = photons[max(y - 1, 0)]
        below = photons[min(y + 1, height - 1)]
        for x in range(width):
            is_steep[x] = _is_far_over(line[x + 1], min(above[x], below[x], line[x], line[x + 2]))
        for x in range(width):
            if is_steep[x]:
                low_sides[y, x] = _low_sides(photons, y, x)
    return low_sides


@inlined
def _is_far_over(value: float32, other: float32) -> bool:
    return np.sqrt(max(value, ZERO)) - np.sqrt(max(other, ZERO)) > float32(FAINTEST)


@inlined
def _low_sides(photons: Floats, y: int, x: int) -> int:
    """Of one pixel. Beyond the plane it is dark."""
    value = photons[y, x]
    sides = (
        photons[y - 1, x] if y > 0 else ZERO,
        photons[y + 1, x] if y + 1 < photons.shape[0] else ZERO,
        photons[y, x - 1] if x > 0 else ZERO,
        photons[y, x + 1] if x + 1 < photons.shape[1] else ZERO,
    )
    if value < max(sides):
        return 0
    background = _background(photons, y, x)
    most_unlit = background + MOST_SPREAD * (value - background) + 4 * np.sqrt(background + 1)
    far_under = low = 0
    for side in sides:
        far_under += _is_far_over(value, side)
        low += side < most_unlit
    return low if far_under >= SIDES_OF_A_TRACK else 0


@inlined
def _background(photons: Floats, y: int, x: int) -> float32:
    """The least of the four pixels that lie two away, mirrored at the edges."""
    last_row = photons.shape[0] - 1
    last_column = photons.shape[1] - 1
    down = min(photons[abs(y - 2), x], photons[last_row - abs(last_row - y - 2), x])
    across = min(photons[y, abs(x - 2)], photons[y, last_column - abs(last_column - x - 2)])
    return max(min(down, across), ZERO)
