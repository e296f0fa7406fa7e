"""The motion of each sample in a stack: one for each position and depth, for all its channels."""

from dataclasses import dataclass, field

import torch

from photoncraft.data.stack import Movie
from photoncraft.inference.recent import Recent
from photoncraft.motion.tracker import MotionTracker
from photoncraft.sensor.detector import Detector
from photoncraft.temporal.reader import FrameReader, channels_of, track_motion


@dataclass(frozen=True)
class Trackers:
    """Keeps the recent ones. Two that are equal would measure the same motion."""

    detector: Detector
    colour_axis: int | None
    is_causal: bool
    device: torch.device
    capacity: int
    _recent: Recent[MotionTracker] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_recent", Recent(self.capacity))

    def of(self, movie: Movie) -> MotionTracker:
        """The motion of the sample that a movie shows one channel of."""

        def track() -> MotionTracker:
            readers = [
                FrameReader(channel, self.detector.conversion(channel.channels, False), "none")
                for channel in channels_of(movie)
            ]
            return track_motion(readers, self.is_causal, self.device)

        return self._recent.get(place_of(movie, movie.layout.find("C")), track)


def place_of(movie: Movie, *ignored: int | None) -> tuple[int, ...]:
    """Where a movie lies on each axis, with 0 for the frame's axes and the ignored ones."""
    return tuple(
        part if isinstance(part, int) and axis not in ignored else 0
        for axis, part in enumerate(movie.key)
    )
