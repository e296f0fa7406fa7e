"""A frame's neighbours, grouped into rings by their distance from it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from torch import Tensor

from photoncraft.data.regions import Region
from photoncraft.planes import binned, binned_product
from photoncraft.settings import Pool

# The nearest and farthest neighbour in each ring. Each ring doubles the photons in reach.
RINGS = ((1, 1), (2, 2), (3, 4), (5, 8), (9, 16), (17, 32))
REACH = RINGS[-1][1]
LEAST_COUNT = 1e-6  # so that a mean of no frames is zero

RingOffsets = list[list[int]]  # for each ring, its frames relative to the centre


class Rings(NamedTuple):
    """Each ring before a frame, then the same ring after it, nearest first."""

    means: Tensor  # (batch, 12, Y, X), in photons
    # The frames in each mean, 0 for a missing ring: (batch, 12, 1, 1), or like `means` where
    # motion has taken some of them out of the frame.
    counts: Tensor

    @property
    def is_uniform(self) -> bool:
        """Whether one count serves a whole ring."""
        return self.counts.shape[2:] == (1, 1)

    def within(self, region: Region) -> "Rings":
        """The same rings, cut to (rows, columns)."""
        counts = self.counts if self.is_uniform else self.counts[..., *region]
        return Rings(self.means[..., *region], counts)

    def binned(self, factor: int) -> "Rings":
        """The same rings with larger pixels. Counts are still of frames."""
        if self.is_uniform:
            return Rings(binned(self.means, factor), self.counts)
        counts = binned(self.counts, factor)
        sums = binned_product(self.means, self.counts, factor)
        return Rings(sums / counts.clamp(min=LEAST_COUNT), counts)


RingSource = Callable[[Region], Rings | None]  # gives some frames' rings within a tile


def ring_offsets(pool: Pool, step: int, barred: Sequence[int] = ()) -> RingOffsets:
    """List the frames of each ring.

    Parameters
    ----------
    pool : {"both", "past", "none"}
        The sides that are used. The rings of an unused side are empty.
    step : int
        The distance at which frames have independent noise.
    barred : sequence of int
        Distances that are passed over. The next frames take their places.
    """
    candidates = range(step, REACH + step * len(barred) + 1, step)
    usable = [distance for distance in candidates if distance not in barred]
    offsets: RingOffsets = []
    for nearest, farthest in RINGS:
        distances = usable[nearest - 1 : farthest]
        offsets.append([-distance for distance in distances] if pool != "none" else [])
        offsets.append(distances if pool == "both" else [])
    return offsets


def extent(offsets: RingOffsets) -> tuple[int, int]:
    """How many frames the rings reach before and after their centre."""
    every = [0, *(offset for ring in offsets for offset in ring)]
    return -min(every), max(every)
