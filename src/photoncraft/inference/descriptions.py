"""Sentences on what a run pools and how the sample moves, for docks and methods paragraphs."""

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.inference.volume import DEPTH_REACH
from photoncraft.settings import Pool
from photoncraft.temporal.rings import REACH

NOTICEABLE_MOTION = 0.5  # pixels
# Drift takes a sample this many times further than it goes from one frame to the next.
DRIFT_OVER_STEP = 10


def pooling_sentence(layout: Layout, pool: Pool, lag: int, is_aligned: bool) -> str:
    """Say which frames and planes each pixel is pooled with."""
    axis = layout.pooled_axis
    reach = 0 if axis is None else min(REACH, layout.shape[axis] - 1) // lag
    if pool == "none" or not reach:
        return "Each frame is denoised on its own."
    if layout.time is None:
        sides = "above and below" if pool == "both" else "before it in the stack"
        neighbours = f"up to {_counted(reach, 'plane')} {sides}"
    else:
        sides = "before and after" if pool == "both" else "before it"
        neighbours = f"up to {_counted(reach, 'frame')} {sides}"
    if lag > 1:
        neighbours += f" ({lag} apart)"
    if is_aligned:
        neighbours += ", aligned to it,"
    if layout.time is not None and layout.depth is not None:
        planes = min(DEPTH_REACH, layout.shape[layout.depth] - 1)
        neighbours += f" and then up to {_counted(planes, 'plane')} above and below,"
    return f"Each pixel is pooled with {neighbours} where the scene does not change."


def motion_sentence(fields: np.ndarray) -> str:
    """Say how a sample moves, from fields (frame, 2, rows, columns) in pixels."""
    shifts = fields.mean((2, 3))
    extent = float(np.hypot(*np.ptp(shifts, axis=0)))
    local = fields - shifts[..., None, None]
    deformation = float(np.linalg.norm(local - local.mean(0), axis=1).mean((1, 2)).max())
    if max(extent, deformation) < NOTICEABLE_MOTION:
        return "Holds still."
    if 4 * deformation > extent:
        return (
            f"Moves and deforms by about {_counted(round(max(extent, deformation, 1)), 'pixel')}."
        )
    step = np.median(np.linalg.norm(np.diff(shifts, axis=0), axis=1))
    verb = "Drifts" if extent > DRIFT_OVER_STEP * step else "Shakes"
    return f"{verb} by up to {_counted(round(max(extent, 1)), 'pixel')}."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
