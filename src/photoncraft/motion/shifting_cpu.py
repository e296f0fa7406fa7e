"""Resampling frames that move as wholes, on the CPU."""

import math

import numpy as np
from numpy import float32

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, inlined, kernel, uncounted_kernel
from photoncraft.compiled.simd import LANES, SLACK, load, store
from photoncraft.motion.cubic_cpu import (
    LANE_NUMBERS,
    Four,
    Task,
    four_weights,
    share_inside,
    write_row,
)

ROWS_AT_ONCE = 32  # a long read, whose sums still stay in the cache
EDGE = 3  # pixels beyond a frame that the taps of a place on its rim can reach


@inlined
def _filter_down(
    task: Task, plane: int, first_row: int, leftmost: int, weights: Four, line: Flat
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
    task: Task, member: int, top: int, bottom: int, inside: Flat, line: Flat, sums: Floats
) -> None:
    """Add rows top..bottom of a frame that moves as a whole to `sums` (row, colour, X).

    One filter serves all its pixels, and so is applied down and then across. `inside` is the
    share of each column that lies in the frame.
    """
    down = task.fields[member, 0, 0, 0]
    across = task.fields[member, 1, 0, 0]
    first_row = math.floor(down) - 1
    first_column = math.floor(across) - 1
    row_weights = four_weights(simd.splat(down - first_row))
    column_weights = four_weights(simd.splat(across - first_column))
    leftmost = task.left + first_column
    start = max(-EDGE - leftmost, 0)  # beyond these, nothing is inside
    stop = min(task.width - leftmost, task.length)
    for colour in range(task.colours):
        plane = (task.members[member] * task.colours + colour) * task.height
        for y in range(top, bottom):
            _filter_down(task, plane, y + first_row, leftmost, row_weights, line)
            share = share_inside(simd.splat(down) + y, task.height)
            out = sums[y - top, colour]
            for x in range(start, stop, LANES):
                at = EDGE + leftmost + x
                total = load(line, at) * column_weights[0]
                for tap in range(1, 4):
                    total = total + load(line, at + tap) * column_weights[tap]
                store(out, x, load(out, x) + total * share * load(inside, x))


@kernel
def average_rows(task: Task, means: Floats, counts: Floats, start: int, stop: int) -> None:
    """Fill rows start..stop of the region, for every group. Frames have LANES columns or more."""
    stride = task.length + SLACK
    insides = np.zeros((len(task.members), stride), float32)
    for member in range(len(insides)):
        places = load(LANE_NUMBERS, 0) + task.fields[member, 1, 0, 0]
        for x in range(0, task.length, LANES):
            store(insides[member], x, share_inside(places + (task.left + x), task.width))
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
                    share = share_inside(place, task.height)
                    for x in range(0, task.length, LANES):
                        total = load(row_counts, x) + share * load(insides, member * stride + x)
                        store(row_counts, x, total)
                write_row(sums[row - top], row_counts, means, counts, group, row)
