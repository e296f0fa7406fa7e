"""Reading a movie as photons, and following the motion that some movies share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import torch

from photoncraft.data.regions import WHOLE, Region, widened
from photoncraft.data.stack import Movie
from photoncraft.motion.causal_tracker import CausalTracker
from photoncraft.motion.tracker import MotionTracker
from photoncraft.noise.photons import PhotonConversion, PreparedFrame
from photoncraft.settings import Pool
from photoncraft.temporal.rings import ring_offsets


class FrameReader:
    """Prepares the frames of one movie, with gaps filled from the nearest that may be pooled."""

    def __init__(
        self, movie: Movie, conversion: PhotonConversion, pool: Pool, crop: Region = WHOLE
    ) -> None:
        self.movie = movie
        self.conversion = conversion
        self.offsets = ring_offsets(pool, conversion.lag)
        self._shape = [part.stop - part.start for part in widened(crop, movie.frame_shape)]
        # The nearest frames are wanted again at once.
        kept = 0 if pool == "none" else 2 * conversion.lag + 2
        raw = partial(_cropped_frame, movie, crop)
        self._raw: Callable[[int], np.ndarray] = lru_cache(kept)(raw) if kept else raw

    @property
    def plane_shape(self) -> tuple[int, int]:
        """The rows and columns of a prepared plane."""
        rows, columns = self.working_region(WHOLE)
        return rows.stop, columns.stop

    def working_region(self, region: Region) -> Region:
        """Where a region of the raw frame lies in the prepared planes."""
        return self.conversion.working_region(region, self._shape)

    def read(self, time: int) -> PreparedFrame:
        """Read and prepare one frame."""
        nearest = [time + offset for ring in self.offsets[:2] for offset in ring]
        nearest = [other for other in nearest if 0 <= other < len(self.movie)]
        return self.conversion.prepare(self._raw(time), lambda: map(self._raw, nearest))


def _cropped_frame(movie: Movie, crop: Region, time: int) -> np.ndarray:
    return movie.frame(time)[:, *crop]


def channels_of(movie: Movie) -> list[Movie]:
    """The movies of all channels of the sample that this one shows."""
    axis = movie.layout.find("C")
    if axis is None or axis == movie.colour:
        return [movie]
    return [at_index(movie, axis, channel) for channel in range(movie.layout.shape[axis])]


def at_index(movie: Movie, axis: int, index: int) -> Movie:
    """The movie that lies elsewhere along one axis."""
    return replace(movie, key=(*movie.key[:axis], index, *movie.key[axis + 1 :]))


def track_motion(
    channels: Sequence[FrameReader], is_causal: bool, device: torch.device
) -> MotionTracker:
    """One motion for these channels of a sample, so that a dim one gains from a bright one."""

    def read(time: int) -> np.ndarray | None:
        frames = [channel.read(time) for channel in channels]
        if all(frame.is_blank for frame in frames):
            return None
        return np.concatenate([frame.photons for frame in frames])

    shape = (len(channels[0].movie), *channels[0].plane_shape)
    lag = max(channel.conversion.lag for channel in channels)
    if is_causal:
        return CausalTracker(read, shape, lag)
    return MotionTracker(read, shape, lag, device)
