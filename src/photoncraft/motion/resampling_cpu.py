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
from photoncraft.compiled.compiler import Flat, Floats, Offsets, inlined, kernel, unsigned
from photoncraft.compiled.simd import LANES, SLACK, Vector, load, store
from photoncraft.compiled.threads import in_bands
from photoncraft.data.regions import Region
from photoncraft.motion.fields import is_rigid

SHARPNESS = -0.75  # of Keys' cubic, as in torch's bicubic interpolation
LEAST_COUNT = 1e-6  # so that a mean of nothing is zero
MOST_TAPS = 64  # along an axis. A field that tears a run further apart has left the frame
BAND_ROWS = 16


class _Task(NamedTuple):
    frames: Floats  # (frame, colour, Y * X)
    height: int
    width: int
    members: Offsets  # the frames of all groups, end to end
    ends: Offsets  # where each group starts in `members`, and where the last one stops
    fields: Floats  # one for each of `members`
    spacing: int
    is_rigid: bool
    top: int  # the region's corner
    left: int


@inlined
def _cubic(distance: Vector) -> Vector:
    """Keys' weight. Each of its two pieces is zero at 1, so clamping picks the right one."""
    near = simd.at_most(simd.magnitude(distance), 1)
    far = simd.at_most(simd.at_least(simd.magnitude(distance), 1), 2)
    inner = ((SHARPNESS + 2) * near - (SHARPNESS + 3)) * near * near + 1
    return inner + SHARPNESS * (far - 1) * (far - 2) * (far - 2)


@inlined
def _inside(place: Vector, length: int) -> Vector:
    return simd.at_most(simd.at_least(simd.at_most(place + 1, length - place), 0), 1)


@inlined
def _row_displacements(nodes: Floats, y: int, spacing: int, lanes: Vector, out: Flat) -> None:
    """One component of a field, at every pixel of a row. A node's vector overlaps the next's."""
    row = y // spacing
    lower = float32(y % spacing / spacing)
    ramp = lanes / spacing
    left = nodes[row, 0] + lower * (nodes[row + 1, 0] - nodes[row, 0])
    for node in range(1, nodes.shape[1]):
        right = nodes[row, node] + lower * (nodes[row + 1, node] - nodes[row, node])
        store(out, (node - 1) * spacing, left + (right - left) * ramp)
        left = right


@inlined
def _weights(displacements: Flat, at: int, pixels: int, out: Flat) -> tuple[int, int]:
    """Write a run's weights for each tap, and give the first tap's offset and their number."""
    lowest = displacements[unsigned(at)]
    highest = lowest
    for lane in range(1, pixels):
        lowest = min(lowest, displacements[unsigned(at + lane)])
        highest = max(highest, displacements[unsigned(at + lane)])
    first = math.floor(lowest) - 1
    count = min(math.floor(highest) + 3 - first, MOST_TAPS)
    for tap in range(count):
        store(out, tap * LANES, _cubic(load(displacements, at) - (first + tap)))
    return first, count


@inlined
def _across(source: Flat, at: int, weights: Flat, count: int) -> Vector:
    total = load(source, at) * load(weights, 0)
    for tap in range(1, 4):  # there are always four, and a fixed loop unrolls
        total = total + load(source, at + tap) * load(weights, tap * LANES)
    for tap in range(4, count):
        total = total + load(source, at + tap) * load(weights, tap * LANES)
    return total


@kernel
def _average_rows(task: _Task, means: Floats, counts: Floats, start: int, stop: int) -> None:
    """Fill rows start..stop of the region, for every group."""
    colours = means.shape[1]
    length = means.shape[3]
    stride = length + SLACK
    lanes = load(np.arange(LANES).astype(float32), 0)
    sums = np.empty(colours * stride, float32)
    cover = np.empty(stride, float32)
    down = np.zeros(task.fields.shape[3] * task.spacing + SLACK, float32)
    across = np.zeros_like(down)
    row_weights = np.empty(MOST_TAPS * LANES, float32)
    column_weights = np.empty(MOST_TAPS * LANES, float32)
    edge = np.empty(MOST_TAPS + LANES, float32)
    first_row = rows = first_column = columns = 0
    for group in range(len(means)):
        for row in range(start, stop):
            y = task.top + row
            sums.fill(0)
            cover.fill(0)
            for member in range(task.ends[group], task.ends[group + 1]):
                _row_displacements(task.fields[member, 0], y, task.spacing, lanes, down)
                _row_displacements(task.fields[member, 1], y, task.spacing, lanes, across)
                for colour in range(colours):
                    plane = task.frames[task.members[member], colour]
                    for run in range(0, length, LANES):
                        x = task.left + run
                        if run == 0 or not task.is_rigid:
                            pixels = min(LANES, length - run)
                            first_row, rows = _weights(down, x, pixels, row_weights)
                            first_column, columns = _weights(across, x, pixels, column_weights)
                        leftmost = x + first_column
                        is_clear = leftmost >= 0 and leftmost + columns + LANES - 1 <= task.width
                        total = simd.splat(0)
                        for tap in range(rows):
                            origin = min(max(y + first_row + tap, 0), task.height - 1) * task.width
                            if is_clear:
                                line = _across(plane, origin + leftmost, column_weights, columns)
                            else:
                                for index in range(columns + LANES - 1):
                                    column = min(max(leftmost + index, 0), task.width - 1)
                                    edge[index] = plane[unsigned(origin + column)]
                                line = _across(edge, 0, column_weights, columns)
                            total = total + line * load(row_weights, tap * LANES)
                        inside = _inside(load(down, x) + y, task.height)
                        inside = inside * _inside(load(across, x) + lanes + x, task.width)
                        at = colour * stride + run
                        store(sums, at, load(sums, at) + total * inside)
                        if colour == 0:
                            store(cover, run, load(cover, run) + inside)
            for x in range(length):
                counts[group, 0, row, x] = cover[x]
            for colour in range(colours):
                for x in range(length):
                    count = max(cover[x], float32(LEAST_COUNT))
                    means[group, colour, row, x] = sums[unsigned(colour * stride + x)] / count


def moved_means(
    frames: Tensor, groups: Sequence[Sequence[int]], fields: Tensor, region: Region, spacing: int
) -> tuple[Tensor, Tensor]:
    """As `plain_moved_means`. Each core takes a band of rows."""
    rows, columns = region
    task = _Task(
        frames=frames.contiguous().flatten(2).numpy(),
        height=frames.shape[2],
        width=frames.shape[3],
        members=np.array([member for group in groups for member in group], np.int64),
        ends=np.cumsum([0, *map(len, groups)]),
        fields=fields.contiguous().numpy(),
        spacing=spacing,
        is_rigid=is_rigid(fields),
        top=rows.start,
        left=columns.start,
    )
    shape = (rows.stop - rows.start, columns.stop - columns.start)
    means = np.empty((len(groups), frames.shape[1], *shape), float32)
    counts = np.empty((len(groups), 1, *shape), float32)
    in_bands(partial(_average_rows, task, means, counts), shape[0], BAND_ROWS)
    return torch.from_numpy(means), torch.from_numpy(counts)
