"""`diffusion.flux` on the CPU, and its gradient: filter, look up and fold, a chunk at a time.

A place in a flat plane stands for the window whose top left corner it is. Windows that wrap round a
row's end compute rubbish, which lands only in the margin that callers cut off.

The work on one chunk is kept in `rows`, which has `ROW_LENGTH` floats for each filter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import (
    Flat,
    Floats,
    Offsets,
    StaticCount,
    inlined,
    kernel,
    static_count,
    unsigned,
)
from photoncraft.compiled.simd import LANES, SLACK, Vector, load, store
from photoncraft.networks.diffusion import KNOTS, SEGMENTS

FILTER_GROUP = 6  # filters that share each load; their sums just fill the AVX2 registers
CHUNK = 192  # windows at a time, whose responses then stay in the first-level cache
ROW_LENGTH = LANES + CHUNK  # the chunk is led by the end of the one before, which `_fold` reads
MIDDLE_KNOT = SEGMENTS // 2  # that of a response of zero
LINE_FLOATS = 2 * SEGMENTS  # for one filter
BIN_COPIES = 4  # of a table's gradient, so that neighbours in one segment do not wait in line
_ONE_GROUP = static_count(FILTER_GROUP)

Segments = NDArray[np.int32]  # for each window of a chunk, where its response falls in a table


class PackedFilters(NamedTuple):
    """One stage's kernels and tables, in the order that they are read. Each is (scale, flat)."""

    forward: Floats  # (group, tap, filter in group)
    backward: Floats  # (filter, column, row), for folding
    lines: Floats  # (filter, segment, 2): the intercept and slope of each segment of a table


def pack(kernels: Floats, tables: Floats) -> list[PackedFilters]:
    """Reorder the arrays of `DiffusionWeights`, stage by stage. Blank filters fill the groups."""
    stages, scales, filters, size, _ = kernels.shape
    blanks = [(0, 0), (0, 0), (0, -filters % FILTER_GROUP)]
    kernels = np.pad(kernels, [*blanks, (0, 0), (0, 0)])
    knots = np.pad(tables, [*blanks, (0, 0)]).astype(np.float64)

    # Lines are in terms of the squashed response, which runs from -1 to 1.
    rises = np.diff(knots)
    intercepts = knots[..., :-1] + (MIDDLE_KNOT - np.arange(SEGMENTS)) * rises
    lines = np.stack([intercepts, rises * MIDDLE_KNOT], axis=-1)

    groups = kernels.reshape(stages, scales, -1, FILTER_GROUP, size * size)
    parts = (groups.swapaxes(-1, -2), kernels.swapaxes(-1, -2), lines)
    flat = [np.ascontiguousarray(part, np.float32).reshape(stages, scales, -1) for part in parts]
    return [PackedFilters(*stage) for stage in zip(*flat, strict=True)]


def packed_gradients(shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Zeros (stage, scale, flat) for `flux_backward` to add to, for kernels of this shape."""
    stages, scales, filters, size, _ = shape
    filters += -filters % FILTER_GROUP
    d_filters = np.zeros((stages, scales, filters * size * size * LANES), np.float32)
    d_lines = np.zeros((stages, scales, filters * BIN_COPIES * LINE_FLOATS), np.float32)
    return d_filters, d_lines


def unpack_gradients(
    d_filters: Floats, d_lines: Floats, shape: tuple[int, ...]
) -> tuple[Floats, Floats]:
    """The adjoint of `pack`: the gradients for the kernels, of this shape, and the tables."""
    stages, scales, filters, size, _ = shape
    by_lane = d_filters.reshape(stages, scales, -1, size, size, LANES)
    d_kernels = by_lane @ np.ones(LANES, np.float32)  # faster than a sum along the last axis

    by_copy = d_lines.reshape(stages, scales, -1, BIN_COPIES, SEGMENTS, 2)
    d_intercepts, d_slopes = np.moveaxis(by_copy.sum(3), -1, 0)
    to_middle = MIDDLE_KNOT - np.arange(SEGMENTS, dtype=np.float32)
    d_rises = to_middle * d_intercepts + MIDDLE_KNOT * d_slopes
    d_tables = np.zeros((*d_rises.shape[:-1], KNOTS), np.float32)
    d_tables[..., :-1] = d_intercepts - d_rises
    d_tables[..., 1:] += d_rises
    return d_kernels[:, :, :filters], d_tables[:, :, :filters]


@kernel
def _grid(count: int, step: int, inner_count: int, inner_step: int) -> Offsets:
    offsets = np.empty(count * inner_count, np.int64)
    for outer in range(count):
        for inner in range(inner_count):
            offsets[outer * inner_count + inner] = outer * step + inner * inner_step
    return offsets


@kernel
def _respond(
    plane: Flat, start: int, length: int, taps: Offsets, filters: Flat, rows: Flat
) -> None:
    """Put each filter's responses to a chunk of windows in its row."""
    for at in range(0, length, LANES):
        for group in range(len(filters) // (FILTER_GROUP * len(taps))):
            first = group * FILTER_GROUP
            sums = simd.weighted_sums(
                _ONE_GROUP, plane, start + at, taps, filters, first * len(taps)
            )
            simd.store_rows(rows, first * ROW_LENGTH + LANES + at, ROW_LENGTH, sums)


@inlined
def squash(response: Vector, sigma: Vector) -> Vector:
    """A response brought to -1..1."""
    return response / (simd.magnitude(response) + sigma)


@inlined
def segment_of(squashed: Vector, first: int) -> Vector:
    """Its whole part is the segment where a squashed response falls, counted on from `first`."""
    limit = 1 - 1 / SEGMENTS
    return simd.at_most(simd.at_least(squashed, -limit), limit) * MIDDLE_KNOT + (
        first + MIDDLE_KNOT
    )


@inlined
def _squash(rows: Flat, row: int, sigma: Flat, start: int, length: int, segments: Segments) -> None:
    """Squash a row's responses, and note the table's segment for each."""
    for at in range(0, length, LANES):
        value = squash(load(rows, row + at), load(sigma, start + at))
        store(rows, row + at, value)
        simd.store_whole_part(segments, at, segment_of(value, 0))


@kernel
def _fold(
    size: StaticCount,
    rows: Flat,
    start: int,
    length: int,
    taps: Offsets,
    filters: Flat,
    out: Flat,
    stride: int,
) -> None:
    """The adjoint of `_respond`: spread the rows over their windows, and add that to `out`."""
    for at in range(0, length, LANES):
        sums = simd.weighted_sums(size, rows, LANES + at, taps, filters, 0)
        for y in range(len(size)):  # one at a time: in a narrow plane these overlap
            target = start + at + y * stride
            store(out, target, load(out, target) + sums[y])
    for row in range(0, len(rows), ROW_LENGTH):  # this chunk's end leads the next one
        store(rows, row, load(rows, row + length))


@kernel
def flux(
    size: StaticCount, padded: Flat, sigma: Flat, stride: int, filters: PackedFilters, scale: int
) -> Flat:
    """The flux for filters of this size, laid out as `padded` and valid inside its margin."""
    lines = filters.lines[scale]
    count = len(lines) // LINE_FLOATS
    windows = len(padded) - SLACK - (len(size) - 1) * stride
    taps = _grid(len(size), stride, len(size), 1)
    fold_taps = _grid(count, ROW_LENGTH, len(size), -1)
    out = np.zeros(len(padded), np.float32)
    segments = np.empty(CHUNK, np.int32)
    rows = simd.aligned_floats(count * ROW_LENGTH)
    rows.fill(0)
    for start in range(0, windows, CHUNK):
        length = min(CHUNK, windows - start)
        _respond(padded, start, length, taps, filters.forward[scale], rows)
        for number in range(count):
            row = number * ROW_LENGTH + LANES
            _squash(rows, row, sigma, start, length, segments)
            for at in range(0, length, LANES):
                intercept, slope = simd.look_up_pairs(lines, number * LINE_FLOATS, segments, at)
                influence = load(sigma, start + at) * (intercept + slope * load(rows, row + at))
                store(rows, row + at, influence)
        _fold(size, rows, start, length, fold_taps, filters.backward[scale], out, stride)
    return out


@kernel
def _correlate_rows(
    rows: Flat, plane: Flat, start: int, length: int, taps: Offsets, totals: Flat
) -> None:
    """Add each row's product with the plane at each tap to `totals` (filter, tap, lane)."""
    stride = len(taps) * LANES
    for first in range(0, len(rows) // ROW_LENGTH, FILTER_GROUP):
        row = first * ROW_LENGTH + LANES
        for tap in range(len(taps)):
            target = first * stride + tap * LANES
            source = start + taps[tap]
            sums = simd.add_products(simd.zeros(_ONE_GROUP), simd.splat(1), totals, target, stride)
            for at in range(0, length, LANES):
                sums = simd.add_products(sums, load(plane, source + at), rows, row + at, ROW_LENGTH)
            simd.store_rows(totals, target, stride, sums)


@inlined
def _add_to_bins(d_lines: Flat, number: int, segments: Segments, pairs: Flat, length: int) -> None:
    """Add each window's pair to its segment in `d_lines` (filter, copy, segment, 2)."""
    for at in range(0, length, BIN_COPIES):
        for copy in range(BIN_COPIES):
            bins = (number * BIN_COPIES + copy) * LINE_FLOATS
            segment = segments[unsigned(at + copy)]
            simd.add_pair(d_lines, bins + 2 * segment, pairs, 2 * (at + copy))


@kernel
def flux_backward(
    size: StaticCount,
    padded: Flat,
    sigma: Flat,
    stride: int,
    filters: PackedFilters,
    scale: int,
    d_out: Flat,
    d_filters: Flat,
    d_lines: Flat,
) -> tuple[Flat, Flat]:
    """The gradients for `padded` and `sigma`. It adds to those of the weights.

    `d_out` is laid out as `padded`, and is zero in its margin.
    """
    lines = filters.lines[scale]
    count = len(lines) // LINE_FLOATS
    windows = len(padded) - SLACK - (len(size) - 1) * stride
    taps = _grid(len(size), stride, len(size), 1)
    fold_taps = _grid(count, ROW_LENGTH, len(size), -1)
    d_padded = np.zeros(len(padded), np.float32)
    d_sigma = np.zeros(len(padded), np.float32)
    segments = np.empty(CHUNK, np.int32)
    d_pairs = simd.aligned_floats(2 * CHUNK)  # for each window's intercept and slope
    rows = simd.aligned_floats(count * ROW_LENGTH)
    d_rows = simd.aligned_floats(count * ROW_LENGTH)
    d_rows.fill(0)
    for start in range(0, windows, CHUNK):
        length = min(CHUNK, windows - start)
        _respond(padded, start, length, taps, filters.forward[scale], rows)
        _respond(d_out, start, length, taps, filters.forward[scale], d_rows)
        # `rows` go from responses to influences, and `d_rows` the other way.
        for number in range(count):
            row = number * ROW_LENGTH + LANES
            _squash(rows, row, sigma, start, length, segments)
            for at in range(0, length, LANES):
                intercept, slope = simd.look_up_pairs(lines, number * LINE_FLOATS, segments, at)
                squashed = load(rows, row + at)
                d_influence = load(d_rows, row + at)
                noise = load(sigma, start + at)
                value = intercept + slope * squashed
                headroom = 1 - simd.magnitude(squashed)  # which is sigma / (|z| + sigma)
                store(rows, row + at, noise * value)
                store(d_rows, row + at, d_influence * slope * headroom * headroom)
                d_noise = d_influence * (value - slope * squashed * headroom)
                store(d_sigma, start + at, load(d_sigma, start + at) + d_noise)
                d_intercept = d_influence * noise
                d_slope = d_intercept * squashed
                simd.store_rows(d_pairs, 2 * at, LANES, simd.interleave(d_intercept, d_slope))
            _add_to_bins(d_lines, number, segments, d_pairs, length)
        # A filter is used twice: to fold the influences, and to make the responses.
        _correlate_rows(rows, d_out, start, length, taps, d_filters)
        _correlate_rows(d_rows, padded, start, length, taps, d_filters)
        _fold(size, d_rows, start, length, fold_taps, filters.backward[scale], d_padded, stride)
    return d_padded, d_sigma
