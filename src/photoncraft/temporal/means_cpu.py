"""The means of groups of frames on the CPU, where adding them is quicker than a matrix product."""

from functools import partial

import numpy as np
import torch
from numpy import float32
from torch import Tensor

from photoncraft.compiled.compiler import Floats, kernel, unsigned
from photoncraft.compiled.threads import in_bands
from photoncraft.data.regions import Region

PIXELS_AT_ONCE = 4096  # a long read, whose sums still stay in the first-level cache
BAND_ROWS = 16


@kernel
def _average_rows(
    frames: Floats, weights: Floats, top: int, left: int, means: Floats, start: int, stop: int
) -> None:
    batch, colours, groups, _, width = means.shape
    at_once = max(PIXELS_AT_ONCE // width, 1)
    for colour in range(colours):
        for first in range(start, stop, at_once):
            rows = range(first, min(first + at_once, stop))
            for index in range(batch):
                for group in range(groups):
                    out = means[index, colour, group]
                    out[rows.start : rows.stop] = 0
                    for slot in range(len(frames)):
                        weight = weights[index, group, slot]
                        if weight:
                            plane = frames[slot, colour]
                            for y in rows:
                                for x in range(width):
                                    value = plane[unsigned(top + y), unsigned(left + x)]
                                    out[unsigned(y), x] += weight * value


def weighted_means(frames: Tensor, weights: Tensor, region: Region) -> Tensor:
    """As `buffer.plain_weighted_means`. A frame whose weight is zero is not read."""
    rows, columns = region
    shape = (rows.stop - rows.start, columns.stop - columns.start)
    means = np.empty((len(weights), frames.shape[1], weights.shape[1], *shape), float32)
    corner = rows.start, columns.start
    in_bands(
        partial(_average_rows, frames.numpy(), weights.numpy(), *corner, means), shape[0], BAND_ROWS
    )
    return torch.from_numpy(means)
