"""Resampling frames that deform, on the CPU.

A run of LANES pixels moves by nearly one displacement, so it reads a few whole vectors from a
few rows. Each pixel still gets its own exact weights, and nothing has to be gathered.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32
from numpy.typing import NDArray

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel, uncounted_kernel, unsigned
from photoncraft.compiled.simd import LANES, SLACK, Vector, load, store
from photoncraft.motion.cubic_cpu import (
    LANE_NUMBERS,
    Four,
    Task,
    four_weights,
    share_inside,
    weight_at,
    write_row,
)

MOST_TAPS = 64  # along an axis. A field that tears a run further apart has left the frame
ROWS_AHEAD = 5  # of a run's first tap: that row is fetched from memory meanwhile


class _Axis(NamedTuple):
    """One component of a field, between two rows of nodes."""

    upper: Flat  # its value at each column of the frame, on those two rows
    lower: Flat
    extremes: Floats  # (upper or lower, least or most, run)
    first: NDArray[np.int32]  # for each run of the present row: its first tap's offset
    numbers: NDArray[np.int32]  # and the number of its taps
    weights: Flat  # of the present run: a vector for each tap


class _Work(NamedTuple):
    down: _Axis
    across: _Axis
    edge: Flat  # the pixels that a run at the frame's edge reads


class _Taps(NamedTuple):
    """Of one run, along one axis."""

    first: int  # a row of the frame, or the column for the run's first pixel
    number: int
    distance: Vector  # from each pixel's first tap to the place that it is read from


@inlined
def _new_axis(task: Task) -> _Axis:
    columns = task.fields.shape[3] * task.spacing + SLACK
    runs = (task.length + LANES - 1) // LANES
    return _Axis(
        upper=np.zeros(columns, float32),
        lower=np.zeros(columns, float32),
        extremes=np.empty((2, 2, runs), float32),
        first=np.empty(runs, np.int32),
        numbers=np.empty(runs, np.int32),
        weights=np.empty(MOST_TAPS * LANES, float32),
    )


@uncounted_kernel
def _spread(task: Task, nodes: Flat, line: Flat, extremes: Floats) -> None:
    """From a row of nodes, the value at each column, and the least and most in each run."""
    ramp = load(LANE_NUMBERS, 0) / task.spacing
    for node in range(len(nodes) - 1):  # one node's vector overlaps the next's
        store(line, node * task.spacing, nodes[node] + (nodes[node + 1] - nodes[node]) * ramp)
    for run in range(extremes.shape[1]):
        start = task.left + run * LANES
        stop = min(start + LANES, task.left + task.length)
        least = most = line[unsigned(stop - 1)]
        x = start
        while x < stop:  # only its ends and the nodes can stand out
            least = min(least, line[unsigned(x)])
            most = max(most, line[unsigned(x)])
            x = (x | (task.spacing - 1)) + 1
        extremes[0, run] = least
        extremes[1, run] = most


@inlined
def _take_nodes(task: Task, nodes: Floats, upper: int, axis: _Axis) -> None:
    _spread(task, nodes[upper], axis.upper, axis.extremes[0])
    _spread(task, nodes[upper + 1], axis.lower, axis.extremes[1])


@inlined
def _find_taps(axis: _Axis, fraction: float32) -> None:
    """Of the row that lies this part of the way from the upper nodes to the lower."""
    ends = axis.extremes
    for run in range(len(axis.first)):
        least = ends[0, 0, run] + fraction * (ends[1, 0, run] - ends[0, 0, run])
        most = ends[0, 1, run] + fraction * (ends[1, 1, run] - ends[0, 1, run])
        first = np.floor(least) - float32(1)
        axis.first[run] = np.int32(first)
        axis.numbers[run] = np.int32(min(np.floor(most) + float32(3) - first, float32(MOST_TAPS)))


@inlined
def _taps(axis: _Axis, run: int, x: int, fraction: float32, origin: int) -> _Taps:
    """Of the run at column `x`, which along this axis lies at `origin`."""
    upper = load(axis.upper, x)
    displacements = upper + (load(axis.lower, x) - upper) * fraction
    offset = axis.first[run]
    return _Taps(origin + offset, axis.numbers[run], displacements - offset)


@inlined
def _four_across(source: Flat, at: int, weights: Four) -> Vector:
    total = load(source, at) * weights[0]
    for tap in range(1, 4):
        total = total + load(source, at + tap) * weights[tap]
    return total


@inlined
def _write_weights(taps: _Taps, out: Flat) -> None:
    if taps.number == 4:  # each tap then lies in a known piece of the cubic
        simd.store_rows(out, 0, LANES, four_weights(taps.distance))
    else:
        for tap in range(taps.number):
            store(out, tap * LANES, weight_at(taps.distance - tap))


@inlined
def _across(source: Flat, at: int, weights: Flat, count: int) -> Vector:
    total = load(source, at) * load(weights, 0)
    for tap in range(1, 4):  # there are always four, and a fixed loop unrolls
        total = total + load(source, at + tap) * load(weights, tap * LANES)
    for tap in range(4, count):
        total = total + load(source, at + tap) * load(weights, tap * LANES)
    return total


@inlined
def _is_within_rows(task: Task, across: _Taps) -> bool:
    return across.first >= 0 and across.first + across.number + LANES - 1 <= task.width


@inlined
def _from_sixteen_taps(task: Task, plane: int, down: _Taps, across: _Taps) -> Vector:
    """A run whose taps are four by four, and all inside the plane."""
    row_weights = four_weights(down.distance)
    column_weights = four_weights(across.distance)
    corner = (plane * task.height + down.first) * task.width + across.first
    total = simd.splat(0)
    for tap in range(4):
        line = _four_across(task.frames, corner + tap * task.width, column_weights)
        total = total + line * row_weights[tap]
    return total


@inlined
def _from_any_taps(task: Task, plane: int, down: _Taps, across: _Taps, work: _Work) -> Vector:
    """Any run. The plane's edge is repeated."""
    _write_weights(down, work.down.weights)
    _write_weights(across, work.across.weights)
    total = simd.splat(0)
    for tap in range(down.number):
        row = (plane * task.height + min(max(down.first + tap, 0), task.height - 1)) * task.width
        if _is_within_rows(task, across):
            line = _across(task.frames, row + across.first, work.across.weights, across.number)
        else:
            for index in range(across.number + LANES - 1):
                column = min(max(across.first + index, 0), task.width - 1)
                work.edge[index] = task.frames[unsigned(row + column)]
            line = _across(work.edge, 0, work.across.weights, across.number)
        total = total + line * load(work.down.weights, tap * LANES)
    return total


@uncounted_kernel
def _add_row(task: Task, work: _Work, frame: int, y: int, sums: Flat) -> None:
    """Add one row of one frame, moved, to `sums`: a row for each colour, and one for the counts."""
    stride = task.length + SLACK
    fraction = float32(y % task.spacing / task.spacing)
    _find_taps(work.down, fraction)
    _find_taps(work.across, fraction)
    for run in range(len(work.down.first)):
        x = task.left + run * LANES
        down = _taps(work.down, run, x, fraction, y)
        across = _taps(work.across, run, x, fraction, x)
        is_inside = 0 <= down.first <= task.height - 4 and _is_within_rows(task, across)
        is_usual = is_inside and down.number == 4 and across.number == 4
        share = simd.splat(1)
        if not is_usual:
            columns = across.distance + load(LANE_NUMBERS, 0) + across.first
            share = share_inside(down.distance + down.first, task.height)
            share = share * share_inside(columns, task.width)
        for colour in range(task.colours):
            plane = frame * task.colours + colour
            ahead = plane * task.height + down.first + ROWS_AHEAD
            simd.prefetch(task.frames, ahead * task.width + across.first)
            if is_usual:
                moved = _from_sixteen_taps(task, plane, down, across)
            else:
                moved = _from_any_taps(task, plane, down, across, work) * share
            at = colour * stride + run * LANES
            store(sums, at, load(sums, at) + moved)
        at = task.colours * stride + run * LANES
        store(sums, at, load(sums, at) + share)


@kernel
def average_rows(task: Task, means: Floats, counts: Floats, start: int, stop: int) -> None:
    """Fill rows start..stop of the region, for every group: those between two nodes at a time."""
    work = _Work(_new_axis(task), _new_axis(task), np.empty(MOST_TAPS + LANES, float32))
    sums = np.empty((task.spacing, (task.colours + 1) * (task.length + SLACK)), float32)
    for group in range(len(means)):
        for upper in range((task.top + start) // task.spacing, task.fields.shape[2] - 1):
            top = max(upper * task.spacing, task.top + start)
            bottom = min((upper + 1) * task.spacing, task.top + stop)
            if top >= bottom:
                break
            sums.fill(0)
            for member in range(task.ends[group], task.ends[group + 1]):
                _take_nodes(task, task.fields[member, 0], upper, work.down)
                _take_nodes(task, task.fields[member, 1], upper, work.across)
                for y in range(top, bottom):
                    _add_row(task, work, task.members[member], y, sums[y - top])
            for y in range(top, bottom):
                rows = sums[y - top].reshape(task.colours + 1, -1)
                write_row(rows[:-1], rows[-1], means, counts, group, y - task.top)
