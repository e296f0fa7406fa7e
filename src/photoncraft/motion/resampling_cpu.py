"""`resampling.plain_moved_means` on the CPU.

A run of LANES pixels moves by nearly one displacement, so it reads a few whole vectors from a
few rows. Each pixel still gets its own exact weights, and nothing has to be gathered.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import (
    Flat,
    Floats,
    Offsets,
    inlined,
    kernel,
    uncounted_kernel,
    unsigned,
)
from photoncraft.compiled.simd import LANES, SLACK, Vector, load, store
from photoncraft.compiled.threads import in_bands
from photoncraft.data.regions import Region
from photoncraft.motion.fields import is_rigid

SHARPNESS = -0.75  # of Keys' cubic, as in torch's bicubic interpolation
LEAST_COUNT = 1e-6  # so that a mean of nothing is zero
MOST_TAPS = 64  # along an axis. A field that tears a run further apart has left the frame
BAND_ROWS = 16
ROWS_AT_ONCE = 32  # of a shifted frame: a long read, whose sums still stay in the cache
EDGE = 3  # pixels beyond a frame that the taps of a place on its rim can reach
LANE_NUMBERS = np.arange(LANES, dtype=float32)

_Four = tuple[Vector, Vector, Vector, Vector]


class _Task(NamedTuple):
    frames: Flat  # (frame, colour, Y, X), end to end
    colours: int
    height: int
    width: int
    members: Offsets  # the frames of all groups, end to end
    ends: Offsets  # where each group starts in `members`, and where the last one stops
    fields: Floats  # one for each of `members`
    spacing: int
    top: int  # the region's corner
    left: int
    length: int  # of the region's rows


class _Scratch(NamedTuple):
    down: Flat  # a row's displacements
    across: Flat
    row_weights: Flat  # a vector for each tap
    column_weights: Flat
    edge: Flat  # the pixels that a run at the frame's edge reads
    sums: Flat  # a row for each colour
    counts: Flat


@inlined
def _near(distance: Vector) -> Vector:
    """Keys' weight at a distance from 0 to 1."""
    return ((SHARPNESS + 2) * distance - (SHARPNESS + 3)) * distance * distance + 1


@inlined
def _far(distance: Vector) -> Vector:
    """Keys' weight at a distance from 1 to 2."""
    return SHARPNESS * (distance - 1) * (distance - 2) * (distance - 2)


@inlined
def _four_weights(distance: Vector) -> _Four:
    """Those of four taps, of which the first lies at a distance from 1 to 2."""
    return _far(distance), _near(distance - 1), _near(2 - distance), _far(3 - distance)


@inlined
def _inside(place: Vector, length: int) -> Vector:
    return simd.at_most(simd.at_least(simd.at_most(place + 1, length - place), 0), 1)


@inlined
def _displacements(task: _Task, member: int, y: int, axis: int, out: Flat) -> None:
    """One component of a field, at every pixel of a row. A node's vector overlaps the next's."""
    fields = task.fields
    upper = unsigned(y // task.spacing)
    lower = upper + unsigned(1)
    fraction = float32(y % task.spacing / task.spacing)
    ramp = load(LANE_NUMBERS, 0) / task.spacing
    left = float32(0)
    for node in range(fields.shape[3]):
        above = fields[member, axis, upper, node]
        right = above + fraction * (fields[member, axis, lower, node] - above)
        if node > 0:
            store(out, (node - 1) * task.spacing, left + (right - left) * ramp)
        left = right


@inlined
def _weights(displacements: Flat, at: int, pixels: int, spacing: int, out: Flat) -> tuple[int, int]:
    """Write a run's weights for each tap, and give the first tap's offset and their number."""
    lowest = min(displacements[unsigned(at)], displacements[unsigned(at + pixels - 1)])
    highest = max(displacements[unsigned(at)], displacements[unsigned(at + pixels - 1)])
    for node in range((at | (spacing - 1)) + 1, at + pixels, spacing):  # only these can stand out
        lowest = min(lowest, displacements[unsigned(node)])
        highest = max(highest, displacements[unsigned(node)])
    first = math.floor(lowest) - 1
    count = min(math.floor(highest) + 3 - first, MOST_TAPS)
    distance = load(displacements, at) - first
    if count == 4:  # nearly always. Each tap then lies in a known piece of the cubic
        simd.store_rows(out, 0, LANES, _four_weights(distance))
        return first, count
    for tap in range(count):
        size = simd.magnitude(distance - tap)
        # Both pieces are zero at 1, so clamping picks the right one.
        weight = _near(simd.at_most(size, 1)) + _far(simd.at_most(simd.at_least(size, 1), 2))
        store(out, tap * LANES, weight)
    return first, count


@inlined
def _across(source: Flat, at: int, weights: Flat, count: int) -> Vector:
    total = load(source, at) * load(weights, 0)
    for tap in range(1, 4):  # there are always four, and a fixed loop unrolls
        total = total + load(source, at + tap) * load(weights, tap * LANES)
    for tap in range(4, count):
        total = total + load(source, at + tap) * load(weights, tap * LANES)
    return total


@uncounted_kernel
def _add_row(task: _Task, scratch: _Scratch, member: int, y: int) -> None:
    """Add one row of one frame, moved, to the sums, and what lay inside the frame to the counts."""
    frames = task.frames
    _displacements(task, member, y, 0, scratch.down)
    _displacements(task, member, y, 1, scratch.across)
    first_row = rows = first_column = columns = 0
    for run in range(0, task.length, LANES):
        x = task.left + run
        pixels = min(LANES, task.length - run)
        first_row, rows = _weights(scratch.down, x, pixels, task.spacing, scratch.row_weights)
        first_column, columns = _weights(
            scratch.across, x, pixels, task.spacing, scratch.column_weights
        )
        inside = _inside(load(scratch.down, x) + y, task.height)
        inside = inside * _inside(load(scratch.across, x) + load(LANE_NUMBERS, 0) + x, task.width)
        store(scratch.counts, run, load(scratch.counts, run) + inside)
        leftmost = x + first_column
        is_clear = leftmost >= 0 and leftmost + columns + LANES - 1 <= task.width
        for colour in range(task.colours):
            plane = (task.members[member] * task.colours + colour) * task.height
            total = simd.splat(0)
            for tap in range(rows):
                row = (plane + min(max(y + first_row + tap, 0), task.height - 1)) * task.width
                if is_clear:
                    line = _across(frames, row + leftmost, scratch.column_weights, columns)
                else:
                    for index in range(columns + LANES - 1):
                        column = min(max(leftmost + index, 0), task.width - 1)
                        scratch.edge[index] = frames[unsigned(row + column)]
                    line = _across(scratch.edge, 0, scratch.column_weights, columns)
                total = total + line * load(scratch.row_weights, tap * LANES)
            at = colour * (task.length + SLACK) + run
            store(scratch.sums, at, load(scratch.sums, at) + total * inside)


@inlined
def _divide(
    sums: Floats, row_counts: Flat, means: Floats, counts: Floats, group: int, row: int
) -> None:
    """Write one row of a group's counts and means, from its sums (colour, X)."""
    for x in range(counts.shape[3]):
        counts[group, 0, row, x] = row_counts[x]
    for colour in range(len(sums)):
        for x in range(means.shape[3]):
            count = max(row_counts[x], float32(LEAST_COUNT))
            means[group, colour, row, x] = sums[colour, x] / count


@kernel
def _average_rows(task: _Task, means: Floats, counts: Floats, start: int, stop: int) -> None:
    """Fill rows start..stop of the region, for every group."""
    stride = task.length + SLACK
    row_length = task.fields.shape[3] * task.spacing + SLACK
    scratch = _Scratch(
        down=np.zeros(row_length, float32),
        across=np.zeros(row_length, float32),
        row_weights=np.empty(MOST_TAPS * LANES, float32),
        column_weights=np.empty(MOST_TAPS * LANES, float32),
        edge=np.empty(MOST_TAPS + LANES, float32),
        sums=np.empty(task.colours * stride, float32),
        counts=np.empty(stride, float32),
    )
    for group in range(len(means)):
        for row in range(start, stop):
            scratch.sums.fill(0)
            scratch.counts.fill(0)
            for member in range(task.ends[group], task.ends[group + 1]):
                _add_row(task, scratch, member, task.top + row)
            _divide(scratch.sums.reshape(-1, stride), scratch.counts, means, counts, group, row)


@inlined
def _filter_down(
    task: _Task, plane: int, first_row: int, leftmost: int, weights: _Four, line: Flat
) -> None:
    """Mix four rows of a plane into `line`, with its edge repeated on both sides."""
    frames = task.frames
    rows = (
        (plane + min(max(first_row, 0), task.height - 1)) * task.width,
        (plane + min(max(first_row + 1, 0), task.height - 1)) * task.width,
        (plane + min(max(first_row + 2, 0), task.height - 1)) * task.width,
        (plane + min(max(first_row + 3, 0), task.height - 1)) * task.width,
    )
    start = min(max(leftmost, 0), task.width - 1)
    for run in range(start, min(max(leftmost + task.length + 3, 1), task.width), LANES):
        x = min(run, task.width - LANES)  # the frames have no slack
        simd.prefetch(frames, rows[3] + task.width + x)
        total = load(frames, rows[0] + x) * weights[0]
        for tap in range(1, 4):
            total = total + load(frames, rows[tap] + x) * weights[tap]
        store(line, EDGE + x, total)
    for x in range(EDGE):
        line[x] = line[EDGE]
        line[EDGE + task.width + x] = line[EDGE + task.width - 1]


@uncounted_kernel
def _add_shifted(
    task: _Task, member: int, top: int, bottom: int, inside: Flat, line: Flat, sums: Floats
) -> None:
    """Add rows top..bottom of a frame that moves as a whole to `sums` (row, colour, X).

    One filter serves all its pixels, and so is applied down and then across. `inside` is the
    share of each column that lies in the frame.
    """
    down = task.fields[member, 0, 0, 0]
    across = task.fields[member, 1, 0, 0]
    first_row = math.floor(down) - 1
    first_column = math.floor(across) - 1
    row_weights = _four_weights(simd.splat(down - first_row))
    column_weights = _four_weights(simd.splat(across - first_column))
    leftmost = task.left + first_column
    start = max(-EDGE - leftmost, 0)  # beyond these, nothing is inside
    stop = min(task.width - leftmost, task.length)
    for colour in range(task.colours):
        plane = (task.members[member] * task.colours + colour) * task.height
        for y in range(top, bottom):
            _filter_down(task, plane, y + first_row, leftmost, row_weights, line)
            share = _inside(simd.splat(down) + y, task.height)
            out = sums[y - top, colour]
            for x in range(start, stop, LANES):
                at = EDGE + leftmost + x
                total = load(line, at) * column_weights[0]
                for tap in range(1, 4):
                    total = total + load(line, at + tap) * column_weights[tap]
                store(out, x, load(out, x) + total * share * load(inside, x))


@kernel
def _average_shifted_rows(
    task: _Task, means: Floats, counts: Floats, start: int, stop: int
) -> None:
    """As `_average_rows`, for frames of at least LANES columns that move as wholes."""
    stride = task.length + SLACK
    insides = np.zeros((len(task.members), stride), float32)
    for member in range(len(insides)):
        places = load(LANE_NUMBERS, 0) + task.fields[member, 1, 0, 0]
        for x in range(0, task.length, LANES):
            store(insides[member], x, _inside(places + (task.left + x), task.width))
    line = np.zeros(task.width + 2 * EDGE + SLACK, float32)
    sums = np.empty((ROWS_AT_ONCE, task.colours, stride), float32)
    row_counts = np.empty(stride, float32)
    for group in range(len(means)):
        members = range(task.ends[group], task.ends[group + 1])
        for top in range(start, stop, ROWS_AT_ONCE):
            bottom = min(top + ROWS_AT_ONCE, stop)
            sums.fill(0)
            for member in members:
                inside = insides[member]
                _add_shifted(task, member, task.top + top, task.top + bottom, inside, line, sums)
            for row in range(top, bottom):
                row_counts.fill(0)
                for member in members:
                    place = simd.splat(task.fields[member, 0, 0, 0]) + (task.top + row)
                    share = _inside(place, task.height)
                    for x in range(0, task.length, LANES):
                        total = load(row_counts, x) + share * load(insides, member * stride + x)
                        store(row_counts, x, total)
                _divide(sums[row - top], row_counts, means, counts, group, row)


def moved_means(
    frames: Tensor, groups: Sequence[Sequence[int]], fields: Tensor, region: Region, spacing: int
) -> tuple[Tensor, Tensor]:
    """As `plain_moved_means`. Each core takes a band of rows."""
    rows, columns = region
    task = _Task(
        frames=frames.contiguous().flatten().numpy(),
        colours=frames.shape[1],
        height=frames.shape[2],
        width=frames.shape[3],
        members=np.array([member for group in groups for member in group], np.int64),
        ends=np.cumsum([0, *map(len, groups)]),
        fields=fields.contiguous().numpy(),
        spacing=spacing,
        top=rows.start,
        left=columns.start,
        length=columns.stop - columns.start,
    )
    shape = (rows.stop - rows.start, columns.stop - columns.start)
    means = np.empty((len(groups), frames.shape[1], *shape), float32)
    counts = np.empty((len(groups), 1, *shape), float32)
    average = _average_shifted_rows if is_rigid(fields) and task.width >= LANES else _average_rows
    in_bands(partial(average, task, means, counts), shape[0], BAND_ROWS)
    return torch.from_numpy(means), torch.from_numpy(counts)
