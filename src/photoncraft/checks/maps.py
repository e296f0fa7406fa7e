"""What was removed and how many frames were pooled."""

from typing import Literal

import numpy as np

from photoncraft.checks.residual import removed
from photoncraft.denoising.denoiser import Denoiser

Map = Literal["removed", "pooled"]


def frame_map(denoiser: Denoiser, position: tuple[int, ...], kind: Map) -> np.ndarray:
    """For the frame through a position, as (colours, Y, X). Transparency gives zeros."""
    movie, frame = denoiser.movie_at(position), denoiser.frame(position)
    raw, out = movie.frame(denoiser.time_at(position)), np.zeros_like(frame.values)
    assert frame.pooled is not None
    for index, channel in enumerate(movie.channels):
        noise = denoiser.noise[channel]
        out[index] = frame.pooled[index] if kind == "pooled" else removed(raw[index], frame.values[index], noise)
    return out
