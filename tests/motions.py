"""Samples that move in known ways."""

from functools import cache

import numpy as np
from scipy import ndimage
from simulation import rng

MARGIN = 64  # pixels of scene beyond the frame


@cache
def tissue(side, seed=0):
    """Cells with grain and bright puncta, with a mean of 1, on a stage larger than the frame."""
    random = rng(seed)
    shape = (side + 2 * MARGIN,) * 2
    bodies, grain = (ndimage.gaussian_filter(random.normal(size=shape), size) for size in (7, 1.6))
    cells = ndimage.gaussian_filter(1.0 * (bodies > 0), 1.3) * np.exp(0.5 * grain / grain.std())
    puncta = 60 * ndimage.gaussian_filter(1.0 * (random.random(shape) < 0.003), 1.5)
    image = 0.1 + cells + puncta
    return image / image.mean()


def displacements(kind, frames, side, seed=0):
    """(frame, 2, Y, X): how far down and to the right the sample has gone, at each pixel."""
    random = rng(seed)
    time = np.arange(frames).reshape(-1, 1, 1, 1) - frames // 2
    rows, columns = np.indices((side, side)) - side / 2
    if kind == "still":
        moved = 0 * time
    elif kind == "jitter":
        moved = random.normal(0, 2, (frames, 2, 1, 1))
    elif kind == "drift":
        moved = time * np.reshape([0.3, -0.4], (2, 1, 1))
    elif kind == "jump":
        moved = (time > frames // 4) * np.reshape([side / 4, -side / 5.3], (2, 1, 1))
    elif kind == "rotation":
        moved = np.radians(0.2) * time * np.array([columns, -rows])
    elif kind == "shear":
        moved = random.normal(0, 3, (frames, 2, 1, 1)) * rows / side
    elif kind == "breathing":
        flow = ndimage.gaussian_filter(
            random.normal(size=(2, side, side)), (0, 30, 30), mode="wrap"
        )
        moved = 1.5 * np.sin(time / 1.9) * flow / flow.std()
    elif kind == "hand-held":
        sway = ndimage.gaussian_filter1d(random.normal(size=(frames, 4, 1, 1)), 2, axis=0)
        roll, zoom = 0.03 * sway[:, 2:3], 0.02 * sway[:, 3:]
        moved = 7 * sway[:, :2] + roll * [columns, -rows] + zoom * [rows, columns]
    return np.broadcast_to(moved, (frames, 2, side, side))


def moving(kind, photons, frames=40, side=128, seed=0):
    """The clean movie, and its `displacements`."""
    moved = displacements(kind, frames, side, seed)
    moved = moved - moved[frames // 2]
    spline = ndimage.spline_filter(tissue(side, seed))
    pixels = np.indices((side, side)) + MARGIN
    light = [ndimage.map_coordinates(spline, pixels - field, prefilter=False) for field in moved]
    return photons * np.clip(light, 0, None), moved
