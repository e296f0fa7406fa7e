"""A colour or polarisation mosaic as separate planes, one for each kind of filter."""

import math
from collections.abc import Sequence

import numpy as np

from photoncraft.data.regions import Region


def split(frame: np.ndarray, period: int) -> np.ndarray:
    """(colours, Y, X) as (period² x colours, Y / period, X / period), a filter at a time.

    An unfinished last cell is completed from the one before it.
    """
    if period == 1:
        return frame
    rows, columns = (_whole_cells(length, period) for length in frame.shape[1:])
    planes = [
        frame[:, rows[top::period]][:, :, columns[left::period]]
        for top, left in np.ndindex(period, period)
    ]
    return np.concatenate(planes)


def cells_under(region: Region, shape: Sequence[int], period: int) -> Region:
    """The part of the split planes that holds a region of a frame of this (Y, X) shape."""
    bounds = [part.indices(length) for part, length in zip(region, shape, strict=True)]
    rows, columns = (slice(start // period, math.ceil(stop / period)) for start, stop, _ in bounds)
    return rows, columns


def interleave(planes: np.ndarray, region: Region, shape: Sequence[int], period: int) -> np.ndarray:
    """A region of a frame, from the `cells_under` it. This undoes `split`."""
    if period == 1:
        return planes
    height, width = planes.shape[1:]
    cells = planes.reshape(period, period, -1, height, width).transpose(2, 3, 0, 4, 1)
    frame = cells.reshape(-1, height * period, width * period)
    bounds = [part.indices(length) for part, length in zip(region, shape, strict=True)]
    rows, columns = (
        slice(start % period, start % period + stop - start) for start, stop, _ in bounds
    )
    return frame[:, rows, columns]


def _whole_cells(length: int, period: int) -> np.ndarray:
    indices = np.arange(math.ceil(length / period) * period)
    return np.where(indices < length, indices, indices - period)
