"""What was removed and how many frames were pooled."""

import numpy as np

from photoncraft.checks.residual import removed
from photoncraft.inference.denoiser import Denoiser


def frame_maps(denoiser: Denoiser, position: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Both maps of the frame through a position, as (colours, Y, X). Transparency gives zeros."""
    movie, frame = denoiser.movie_at(position), denoiser.frame(position)
    raw, (lost, pooled) = (
        movie.frame(denoiser.time_at(position)),
        np.zeros((2, *frame.values.shape), "f4"),
    )
    assert frame.pooled is not None
    for index, channel in enumerate(movie.channels):
        lost[index] = removed(raw[index], frame.values[index], denoiser.noise[channel])
        pooled[index] = frame.pooled[index]
    return {"removed": lost, "pooled": pooled}
