"""What the CPU's two ways of resampling share: their task, and Keys' cubic."""

from typing import NamedTuple

import numpy as np
from numpy import float32

from photoncraft.compiled import simd
from photoncraft.compiled.compiler import Flat, Floats, Offsets, inlined
from photoncraft.compiled.simd import LANES, Vector

SHARPNESS = -0.75  # of Keys' cubic, as in torch's bicubic interpolation
LEAST_COUNT = 1e-6  # so that a mean of nothing is zero
LANE_NUMBERS = np.arange(LANES, dtype=float32)

Four = tuple[Vector, Vector, Vector, Vector]


class Task(NamedTuple):
    """The arguments of `moved_means`, as kernels take them."""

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


@inlined
def _near(distance: Vector) -> Vector:
    """Keys' weight at a distance from 0 to 1."""
    return ((SHARPNESS + 2) * distance - (SHARPNESS + 3)) * distance * distance + 1


@inlined
def _far(distance: Vector) -> Vector:
    """Keys' weight at a distance from 1 to 2."""
    return SHARPNESS * (distance - 1) * (distance - 2) * (distance - 2)


@inlined
def four_weights(distance: Vector) -> Four:
    """Those of four taps, of which the first lies at a distance from 1 to 2."""
    return _far(distance), _near(distance - 1), _near(2 - distance), _far(3 - distance)


@inlined
def weight_at(distance: Vector) -> Vector:
    """Keys' weight at any distance. Both pieces are zero at 1, so clamping picks the right one."""
    size = simd.magnitude(distance)
    return _near(simd.at_most(size, 1)) + _far(simd.at_most(simd.at_least(size, 1), 2))


@inlined
def share_inside(place: Vector, length: int) -> Vector:
    """Along one axis. A frame fades out over the pixel beyond its last."""
    return simd.at_most(simd.at_least(simd.at_most(place + 1, length - place), 0), 1)


@inlined
def write_row(
    sums: Floats, row_counts: Flat, means: Floats, counts: Floats, group: int, row: int
) -> None:
    """Write one row of a group's counts and means, from its sums (colour, X)."""
    for x in range(counts.shape[3]):
        counts[group, 0, row, x] = row_counts[x]
    for colour in range(len(sums)):
        for x in range(means.shape[3]):
            count = max(row_counts[x], float32(LEAST_COUNT))
            means[group, colour, row, x] = sums[colour, x] / count
