"""What was removed and how many frames were pooled."""

import copy
from dataclasses import replace

import numpy as np

from photoncraft.checks.residual import removed
from photoncraft.data.stack import Movie
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.engine import Denoised

KINDS = ("removed", "pooled")


def unstabilised(denoiser: Denoiser) -> Denoiser:
    """The same denoiser, with frames that lie on the raw ones, as every comparison needs."""
    twin = copy.copy(denoiser)
    twin.settings = replace(denoiser.settings, stabilise=False)
    return twin


def frame_maps(denoiser: Denoiser, position: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Denoise the frame through a position, and give its `maps_of`."""
    movie = denoiser.movie_at(position)
    frame = unstabilised(denoiser).frame(position)
    return maps_of(denoiser, movie, denoiser.time_at(position), frame)


def maps_of(denoiser: Denoiser, movie: Movie, time: int, frame: Denoised) -> dict[str, np.ndarray]:
    """Each kind of map as (colours, Y, X). Transparency gives zeros."""
    raw = movie.frame(time)
    maps = {kind: np.zeros(frame.values.shape, "f4") for kind in KINDS}
    for plane, channel in enumerate(movie.channels):
        maps["removed"][plane] = removed(raw[plane], frame.values[plane], denoiser.noise[channel])
        maps["pooled"][plane] = frame.pooled[plane]
    return maps
