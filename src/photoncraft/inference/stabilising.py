"""Taking the whole-frame motion out of a result."""

import numpy as np
import torch

from photoncraft.motion.fields import coordinates, sample
from photoncraft.noise.missing import fill


def stabilised(frame: np.ndarray, shift: np.ndarray, period: int = 1) -> np.ndarray:
    """Move a frame (colours, Y, X) back by its shift. The edge is repeated where data runs out.

    A mosaic of this `period` moves by whole cells, so that each pixel keeps its filter.
    """
    if not shift.any():
        return frame
    if period > 1:
        return _moved_by_cells(frame, np.round(shift / period).astype(int), period)
    is_gap = ~np.isfinite(frame)
    if is_gap.all():
        return frame
    filled = np.stack(
        [_without_gaps(plane, gaps) for plane, gaps in zip(frame, is_gap, strict=True)]
    )
    planes = torch.from_numpy(filled)[None]
    places = coordinates(frame.shape[1:], planes) + planes.new_tensor(shift).view(2, 1, 1)
    moved = sample(planes, places[None], "bicubic")[0].numpy()
    if is_gap.any():  # they move too, but do not spread
        nearest = _moved_by_cells(frame, np.round(shift).astype(int), 1)
        moved = np.where(np.isfinite(nearest), moved, nearest)
    return moved


def _without_gaps(plane: np.ndarray, is_gap: np.ndarray) -> np.ndarray:
    if is_gap.all():
        return np.zeros_like(plane)
    return fill(plane, is_gap) if is_gap.any() else plane


def _moved_by_cells(frame: np.ndarray, cells: np.ndarray, period: int) -> np.ndarray:
    for axis, count in enumerate(cells, start=1):
        length = frame.shape[axis]
        cell, within = np.divmod(np.arange(length), period)
        last_cell = (length - 1 - within) // period
        frame = frame.take((cell + count).clip(0, last_cell) * period + within, axis)
    return frame
