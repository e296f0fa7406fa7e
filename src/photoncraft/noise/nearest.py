"""The nearest measured pixel to each missing one, in a time that grows with the gaps alone.

This is Felzenszwalb and Huttenlocher's distance transform: down each column, and then along each
run of missing pixels. A library's transform takes the whole plane, which costs as much as a
quarter of denoising it.
"""

import numpy as np

from photoncraft.compiled.compiler import Mask, Offsets, inlined, kernel

NOWHERE = -(2**30)  # the nearest measured row of a column that has none


@inlined
def _nearest_in_column(missing: Mask, rows: Offsets, columns: Offsets) -> Offsets:
    """For each missing pixel, the nearest measured row of its column."""
    height, width = missing.shape
    nearest = np.empty(len(rows), np.int64)
    above = np.full(width, NOWHERE)
    for gap in range(len(rows)):
        y, x = rows[gap], columns[gap]
        if y > 0 and not missing[y - 1, x]:
            above[x] = y - 1
        nearest[gap] = above[x]
    below = np.full(width, NOWHERE)
    for gap in range(len(rows) - 1, -1, -1):
        y, x = rows[gap], columns[gap]
        if y < height - 1 and not missing[y + 1, x]:
            below[x] = y + 1
        if abs(below[x] - y) < y - nearest[gap]:
            nearest[gap] = below[x]
    return nearest


@inlined
def _nearest_along_run(y: int, candidates: Offsets) -> Offsets:
    """For each place in a stretch of row `y`, the place whose candidate row lies nearest to it.

    Each candidate's squared distance is a parabola along the row, and this is their lower envelope.
    """
    count = len(candidates)
    owners = np.empty(count, np.int64)
    starts = np.empty(count)  # where each owner's parabola becomes the lowest
    pieces = 0
    for place in range(count):
        if candidates[place] == NOWHERE:
            continue
        start = -np.inf
        while pieces:
            last = owners[pieces - 1]
            higher = (candidates[place] - y) ** 2 - (candidates[last] - y) ** 2
            start = (higher / (place - last) + place + last) / 2
            if start > starts[pieces - 1]:
                break
            pieces -= 1
        owners[pieces] = place
        starts[pieces] = start
        pieces += 1
    nearest = np.empty(count, np.int64)
    for place in range(count - 1, -1, -1):
        while starts[pieces - 1] >= place:
            pieces -= 1
        nearest[place] = owners[pieces - 1]
    return nearest


@kernel
def _nearest(missing: Mask, rows: Offsets, columns: Offsets) -> Offsets:
    in_column = _nearest_in_column(missing, rows, columns)
    nearest = np.empty((2, len(rows)), np.int64)
    first = 0
    for stop in range(1, len(rows) + 1):
        is_same_row = stop < len(rows) and rows[stop] == rows[first]
        if is_same_row and columns[stop] == columns[stop - 1] + 1:
            continue
        # No pixel beyond the measured ones at the ends of a run can be nearer than those are.
        y = rows[first]
        before = min(columns[first], 1)
        after = min(missing.shape[1] - 1 - columns[stop - 1], 1)
        candidates = np.full(before + stop - first + after, y)
        for gap in range(first, stop):
            candidates[before + gap - first] = in_column[gap]
        places = _nearest_along_run(y, candidates)
        for gap in range(first, stop):
            place = places[before + gap - first]
            nearest[0, gap] = candidates[place]
            nearest[1, gap] = columns[first] - before + place
        first = stop
    return nearest


def nearest_measured(missing: Mask) -> tuple[Offsets, Offsets]:
    """The (2, gap) rows and columns of the missing pixels, and of those nearest to them.

    At least one pixel must be measured.
    """
    gaps = np.array(np.divmod(np.flatnonzero(missing), missing.shape[1]))
    return gaps, _nearest(np.ascontiguousarray(missing), *gaps)
