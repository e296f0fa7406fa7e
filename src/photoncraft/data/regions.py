"""Rectangles of a frame, and cutting one into tiles."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

Region = tuple[slice, slice]  # rows and columns
WHOLE: Region = (slice(None), slice(None))


def widened(region: Region, shape: Sequence[int], margin: int = 0, multiple: int = 1) -> Region:
    """Add a margin, as far as the frame has room, and start on a multiple.

    The multiple makes a tile's coarse pixels the same as the whole frame's.
    """
    parts = []
    for part, length in zip(region, shape, strict=True):
        start, stop, _ = part.indices(length)
        start = max(start - margin, 0) // multiple * multiple
        parts.append(slice(start, min(stop + margin, length)))
    return parts[0], parts[1]


def relative(inner: Region, outer: Region) -> Region:
    """Where `inner` lies in an array that holds only `outer`."""
    rows, columns = (
        slice(part.start - origin.start, part.stop - origin.start)
        for part, origin in zip(inner, outer, strict=True)
    )
    return rows, columns


def tiles(region: Region, longest_side: int) -> Iterator[Region]:
    """Cut a region into tiles of about equal size."""
    rows, columns = region
    return itertools.product(_split(rows, longest_side), _split(columns, longest_side))


def _split(part: slice, longest: int) -> list[slice]:
    count = math.ceil((part.stop - part.start) / longest)
    edges = np.linspace(part.start, part.stop, count + 1).astype(int).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]
