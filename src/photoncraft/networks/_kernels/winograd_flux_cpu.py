"""`flux_cpu.flux` for filters of 5 x 5, which the default model has, in half the time.

Down the columns it uses Winograd's F(4, 5): four rows of responses cost eight products with a row
of the filter, not twenty. Folding is the transpose of each step.
"""

import numpy as np
from numpy import float32

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel, static_count
from photoncraft.compiled.simd import LANES, SLACK, Vector, load, store
from photoncraft.networks._kernels.flux_cpu import (
    FILTER_GROUP,
    LINE_FLOATS,
    PackedFilters,
    Segments,
    segment_of,
    squash,
)
from photoncraft.networks.diffusion import SEGMENTS

SIZE = 5
MARGIN = SIZE - 1
ROWS = 4  # of windows at a time
POINTS = ROWS + MARGIN  # of the interpolation: 0, 1, -1, 2, -2, 1/2, -1/2 and infinity
FILTER_TRANSFORM = np.array(
    [
        [1, 0, 0, 0, 0],
        np.array([1, 1, 1, 1, 1]) * -2 / 9,
        np.array([1, -1, 1, -1, 1]) * -2 / 9,
        np.array([1, 2, 4, 8, 16]) / 90,
        np.array([1, -2, 4, -8, 16]) / 90,
        np.array([16, 8, 4, 2, 1]) * 2 / 45,
        np.array([16, -8, 4, -2, 1]) * 2 / 45,
        [0, 0, 0, 0, 1],
    ]
)
NEXT_FILTER = POINTS * LANES  # in the work on one vector of windows, (filter, point or row, lane)
LINE_WINDOWS = 300  # of narrow strips end to end. More would spill from the cache
LEAD = 2  # filters by which squashing runs ahead of looking up
_GROUP = static_count(FILTER_GROUP)
_COLUMNS = static_count(SIZE)

Vectors = tuple[Vector, ...]


def at_points(filters: PackedFilters, size: int) -> Floats:
    """The filters with points for rows, (scale, point, filter, column). Empty for other sizes."""
    scales = len(filters.backward)
    if size != SIZE:
        return np.empty((scales, 0), float32)
    kernels = filters.backward.reshape(scales, -1, SIZE, SIZE)
    weights = (kernels @ FILTER_TRANSFORM.T).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(weights, float32).reshape(scales, -1)


@inlined
def _rows_at_points(padded: Flat, at: int, stride: int, last: int) -> Vectors:
    """Eight rows of the plane, at the eight points. The row at `last` stands for any below it."""
    row_0 = load(padded, at)
    row_1 = load(padded, at + stride)
    row_2 = load(padded, at + 2 * stride)
    row_3 = load(padded, at + 3 * stride)
    row_4 = load(padded, at + 4 * stride)
    row_5 = load(padded, min(at + 5 * stride, last))
    row_6 = load(padded, min(at + 6 * stride, last))
    row_7 = load(padded, min(at + 7 * stride, last))
    even_at_1 = row_2 + row_6 - 4.25 * row_4
    odd_at_1 = row_1 + row_5 - 4.25 * row_3
    even_at_2 = row_6 + 0.25 * row_2 - 1.25 * row_4
    odd_at_2 = 0.5 * row_1 - 2.5 * row_3 + 2 * row_5
    even_at_half = row_6 + 4 * row_2 - 5 * row_4
    odd_at_half = 2 * row_1 - 2.5 * row_3 + 0.5 * row_5
    return (
        row_0 - row_6 + 5.25 * (row_4 - row_2),
        even_at_1 + odd_at_1,
        even_at_1 - odd_at_1,
        even_at_2 + odd_at_2,
        even_at_2 - odd_at_2,
        even_at_half + odd_at_half,
        even_at_half - odd_at_half,
        row_7 - row_1 + 5.25 * (row_3 - row_5),
    )


@inlined
def _even_and_odd(points: Flat, at: int, step: int, first: int) -> tuple[Vector, Vector]:
    """The sum and the difference of the values at a point and at its negative."""
    positive = load(points, at + first * step)
    negative = load(points, at + (first + 1) * step)
    return positive + negative, positive - negative


@inlined
def _rows_from_points(points: Flat, at: int, step: int) -> Vectors:
    """The transpose of `_rows_at_points`."""
    at_0 = load(points, at)
    even_at_1, odd_at_1 = _even_and_odd(points, at, step, 1)
    even_at_2, odd_at_2 = _even_and_odd(points, at, step, 3)
    even_at_half, odd_at_half = _even_and_odd(points, at, step, 5)
    at_infinity = load(points, at + 7 * step)
    return (
        at_0,
        odd_at_1 + 0.5 * odd_at_2 + 2 * odd_at_half - at_infinity,
        even_at_1 + 0.25 * even_at_2 + 4 * even_at_half - 5.25 * at_0,
        5.25 * at_infinity - 4.25 * odd_at_1 - 2.5 * (odd_at_2 + odd_at_half),
        5.25 * at_0 - 4.25 * even_at_1 - 1.25 * even_at_2 - 5 * even_at_half,
        odd_at_1 + 2 * odd_at_2 + 0.5 * odd_at_half - 5.25 * at_infinity,
        even_at_1 + even_at_2 + even_at_half - at_0,
        at_infinity,
    )


@inlined
def _responses(work: Flat, at: int) -> Vectors:
    """One filter's four rows of responses, from its products at the points."""
    even_at_1, odd_at_1 = _even_and_odd(work, at, LANES, 1)
    even_at_2, odd_at_2 = _even_and_odd(work, at, LANES, 3)
    even_at_half, odd_at_half = _even_and_odd(work, at, LANES, 5)
    return (
        load(work, at) + even_at_1 + even_at_2 + even_at_half,
        odd_at_1 + 2 * odd_at_2 + 0.5 * odd_at_half,
        even_at_1 + 4 * even_at_2 + 0.25 * even_at_half,
        odd_at_1 + 8 * odd_at_2 + 0.125 * odd_at_half + load(work, at + 7 * LANES),
    )


@inlined
def _influences_at_points(row_0: Vector, row_1: Vector, row_2: Vector, row_3: Vector) -> Vectors:
    """The transpose of `_responses`."""
    even_at_1 = row_0 + row_2
    odd_at_1 = row_1 + row_3
    even_at_2 = row_0 + 4 * row_2
    half_odd_at_2 = row_1 + 4 * row_3
    even_at_half = row_0 + 0.25 * row_2
    twice_odd_at_half = row_1 + 0.25 * row_3
    return (
        row_0,
        even_at_1 + odd_at_1,
        even_at_1 - odd_at_1,
        even_at_2 + 2 * half_odd_at_2,
        even_at_2 - 2 * half_odd_at_2,
        even_at_half + 0.5 * twice_odd_at_half,
        even_at_half - 0.5 * twice_odd_at_half,
        row_3,
    )


@inlined
def _influence(
    work: Flat, segments: Segments, noise: Flat, lines: Flat, number: int, row: int
) -> Vector:
    at = number * NEXT_FILTER + row * LANES
    intercept, slope = simd.look_up_pairs(lines, 0, segments, (number * ROWS + row) * LANES)
    return load(noise, row * LANES) * (intercept + slope * load(work, at))


@inlined
def _squash(work: Flat, segments: Segments, noise: Flat, number: int) -> None:
    responses = _responses(work, number * NEXT_FILTER)
    for row in range(ROWS):
        value = squash(responses[row], load(noise, row * LANES))
        store(work, number * NEXT_FILTER + row * LANES, value)
        segment = segment_of(value, number * SEGMENTS)
        simd.store_whole_part(segments, (number * ROWS + row) * LANES, segment)


@inlined
def _look_up(work: Flat, segments: Segments, noise: Flat, lines: Flat, number: int) -> None:
    influences = _influences_at_points(
        _influence(work, segments, noise, lines, number, 0),
        _influence(work, segments, noise, lines, number, 1),
        _influence(work, segments, noise, lines, number, 2),
        _influence(work, segments, noise, lines, number, 3),
    )
    simd.store_rows(work, number * NEXT_FILTER, LANES, influences)


@inlined
def _apply_influence(work: Flat, segments: Segments, noise: Flat, lines: Flat) -> None:
    """Turn products into influences. Dividing for one filter overlaps the loads for another."""
    count = len(work) // NEXT_FILTER
    for number in range(LEAD):
        _squash(work, segments, noise, number)
    for number in range(LEAD, count):
        _squash(work, segments, noise, number)
        _look_up(work, segments, noise, lines, number - LEAD)
    for number in range(count - LEAD, count):
        _look_up(work, segments, noise, lines, number)


@inlined
def _respond(points: Flat, x: int, line: int, weights: Flat, work: Flat) -> None:
    """Each filter's products at the points, for one vector of windows."""
    count = len(work) // NEXT_FILTER
    for point in range(POINTS):
        for first in range(0, count, FILTER_GROUP):
            sums = simd.zeros(_GROUP)
            for column in range(SIZE):
                value = load(points, point * line + x + column)
                at = (point * count + first) * SIZE + column
                sums = simd.add_weighted(sums, value, weights, at, SIZE)
            simd.store_rows(work, first * NEXT_FILTER + point * LANES, NEXT_FILTER, sums)


@inlined
def _fold(work: Flat, weights: Flat, folded: Flat, x: int, line: int) -> None:
    """Sum the influences over the filters, into `folded` (point, the filters' column, X)."""
    count = len(work) // NEXT_FILTER
    for point in range(POINTS):
        columns = simd.zeros(_COLUMNS)
        for number in range(count):
            value = load(work, number * NEXT_FILTER + point * LANES)
            columns = simd.add_weighted(columns, value, weights, (point * count + number) * SIZE, 1)
        simd.store_rows(folded, point * SIZE * line + x, line, columns)


@inlined
def _spread(folded: Flat, start: int, width: int, line: int, rows: Flat, carried: Flat) -> None:
    """Finish four `rows` of the flux. What falls on the next four is `carried` to them."""
    for point in range(POINTS):
        for x in range(0, width, LANES):
            total = simd.splat(0)
            for column in range(SIZE):
                at = (point * SIZE + column) * line + start + x + MARGIN - column
                total = total + load(folded, at)
            store(rows, point * line + x, total)
    for x in range(0, width, LANES):
        values = _rows_from_points(rows, x, line)
        for row in range(ROWS):
            store(rows, row * line + x, values[row] + load(carried, row * line + x))
            store(carried, row * line + x, values[ROWS + row])


@kernel
def flux(padded: Flat, sigma: Flat, stride: int, weights: Flat, lines: Flat) -> Flat:
    """As `flux_cpu.flux`, given one scale's filters `at_points` and its lines.

    It takes strips of four rows. Narrow ones lie end to end, so that few lanes stay empty.
    """
    count = len(lines) // LINE_FLOATS
    height = (len(padded) - SLACK) // stride
    width = stride - 2 * MARGIN
    together = max(LINE_WINDOWS // stride, 1)
    # An odd number of vectors spreads over the cache.
    line = ((together * stride // LANES + 3) | 1) * LANES
    points = simd.aligned_floats(POINTS * line)
    sigmas = simd.aligned_floats(ROWS * line)
    folded = simd.aligned_floats(POINTS * SIZE * line)
    carried = simd.aligned_floats(MARGIN * line)
    points.fill(0)
    sigmas.fill(1)
    folded.fill(0)
    carried.fill(0)
    work = simd.aligned_floats(count * NEXT_FILTER)
    noise = simd.aligned_floats(ROWS * LANES)
    segments = simd.aligned_floats(count * ROWS * LANES).view(np.int32)
    out = np.empty(len(padded), float32)
    for first in range(0, height - MARGIN, together * ROWS):
        tops = range(first, min(first + together * ROWS, height - MARGIN), ROWS)
        for strip, top in enumerate(tops):
            for x in range(0, stride, LANES):
                at = strip * stride + x
                rows = _rows_at_points(padded, top * stride + x, stride, (height - 1) * stride + x)
                simd.store_rows(points, at, line, rows)
                for row in range(ROWS):
                    y = min(top + row, height - SIZE)
                    store(sigmas, row * line + at, load(sigma, y * stride + x))
        for x in range(0, len(tops) * stride - MARGIN, LANES):
            for row in range(ROWS):
                store(noise, row * LANES, load(sigmas, row * line + x))
            _respond(points, x, line, weights, work)
            _apply_influence(work, segments, noise, lines)
            _fold(work, weights, folded, x, line)
        for strip, top in enumerate(tops):
            _spread(folded, strip * stride, width, line, points, carried)
            for row in range(ROWS):  # in this order, as a last vector may reach into the next row
                for x in range(0, width, LANES):
                    store(out, (top + row) * stride + MARGIN + x, load(points, row * line + x))
    return out
