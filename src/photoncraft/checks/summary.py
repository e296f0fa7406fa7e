"""Examining a movie's denoised frames, wherever they come from, and summing up."""

import math
from contextlib import closing
from itertools import cycle

import numpy as np

from photoncraft.checks import correlations
from photoncraft.checks.findings import Example, Summary
from photoncraft.checks.planting import Excerpt, brightest_region
from photoncraft.checks.plausibility import MOST_OVERSTATED, overstatement
from photoncraft.checks.residual import Flag, flags, light_by_brightness
from photoncraft.checks.traces import stored
from photoncraft.data.lazy import IndexableArray
from photoncraft.data.regions import WHOLE
from photoncraft.data.stack import Movie
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.engine import Denoised
from photoncraft.progress import Progress, Task

CLIP_FRAMES = 16  # consecutive frames for the tests of correlation
MOST_CLIPS = 4
FRAMES_PER_CLIP = 100  # a movie gets one more clip for each so many frames
LEAST_MOVEMENT = 1.5  # pixels
LOOKING = "Looking for lost structure"


def channel_movies(denoiser: Denoiser) -> dict[str, Movie]:
    """The middle movie of each channel, by a title."""
    position = [length // 2 for length in denoiser.layout.shape]
    axis = denoiser.layout.find("C")
    if axis is None or axis == denoiser.colour_axis:
        return {"Channel 1": denoiser.movie_at(position)}
    names = denoiser.stack.channel_names
    chosen = {}
    for channel in range(denoiser.layout.shape[axis]):
        position[axis] = channel
        name = f": {names[channel]}" if channel < len(names) else ""
        chosen[f"Channel {channel + 1}{name}"] = denoiser.movie_at(position)
    return chosen


def summarise(
    denoiser: Denoiser,
    movie: Movie,
    most_frames: int | None = None,
    result: IndexableArray | None = None,
) -> Task[Summary]:
    """Examine every frame of a movie, or the `most_frames` in its middle.

    `result` is the denoiser's whole finished stack, if there is one.
    """
    examination = Examination(denoiser, movie, most_frames)
    if result is not None:
        yield from examination.reading(result)
    return (yield from examination.finishing())


class Examination:
    """Is shown a movie's denoised frames in any order, and itself denoises those that it missed."""

    def __init__(self, denoiser: Denoiser, movie: Movie, most_frames: int | None = None) -> None:
        self.movie = movie
        self._denoiser = denoiser
        self._noise = [denoiser.noise[channel] for channel in movie.channels]
        self._middle = len(movie) // 2
        count = min(len(movie), most_frames or len(movie))
        first = self._middle - count // 2
        self._times = range(first, first + count)
        self._flags: dict[int, list[Flag]] = {}
        self._light = np.zeros((len(self._noise), 2, 3))  # colour, raw or denoised, brightness
        self._region = brightest_region(movie.frame(self._middle)[: len(self._noise)])
        self._clips = _clip_times(self._times)
        self._example: Denoised | None = None  # the middle frame
        self._clip_frames: dict[int, np.ndarray] = {}  # (raw or denoised, colour, Y, X)

    def see(self, time: int, denoised: np.ndarray) -> None:
        """Examine one denoised frame (colours, Y, X), if it is wanted."""
        if time not in self._times or time in self._flags:
            return
        colours = len(self._noise)  # transparency has no noise model
        raw = self.movie.frame(time)[:colours]
        planes = list(zip(raw, denoised[:colours], self._noise, strict=True))
        self._flags[time] = [flag for plane in planes for flag in flags(*plane, len(self._times))]
        self._light += [light_by_brightness(*plane) for plane in planes]
        if any(time in clip for clip in self._clips):
            both = [raw[:, *self._region], denoised[:colours, *self._region]]
            self._clip_frames[time] = np.array(both, "f4")

    def see_whole(self, time: int, frame: Denoised) -> None:
        """As `see`, of all that an engine gives. No frame need then be denoised for an example."""
        if time == self._middle:
            self._example = frame
        self.see(time, frame.values)

    def reading(self, result: IndexableArray) -> Task[None]:
        """Take the frames from a finished stack, unless they no longer lie on the raw ones."""
        if self._denoiser.settings.stabilise:
            return
        denoised = stored(result, self.movie)
        for time in self._times:
            self.see(time, denoised(time, WHOLE))
            yield Progress(LOOKING, len(self._flags), len(self._times))

    def finishing(self) -> Task[Summary]:
        """Examine the frames that are still unseen, and run the experiments."""
        engine = self._denoiser.engine(self.movie)
        unseen = [time for time in self._times if time not in self._flags]
        if unseen:
            times = range(unseen[0], unseen[-1] + 1)
            with closing(engine.stream(times)) as stream:
                for time, frame in zip(times, stream, strict=True):
                    self.see_whole(time, frame)
                    yield Progress(LOOKING, len(self._flags), len(self._times))
        colours = len(self._noise)
        middle = self._example or engine.frame(self._middle)
        raw = self.movie.frame(self._middle)
        yield Progress("Measuring the noise left", 0, 0)
        excerpt = Excerpt(self._denoiser, self.movie, self._region)
        return Summary(
            noise_reduction=excerpt.noise_reduction(),
            brightness_error=self._brightness_error(),
            faintest_spot=(yield from excerpt.faintest_spot()),
            smallest_event=(yield from excerpt.smallest_event()),
            flags=dict(sorted(self._flags.items())),
            warnings=self._warnings(),
            example=Example(raw[:colours], middle.values[:colours], middle.pooled),
        )

    def clips(self) -> list[correlations.Clip]:
        """What the tests of correlation look at, once every frame has been seen."""
        clips: list[correlations.Clip] = []
        for times in self._clips:
            raw, denoised = np.stack([self._clip_frames[time] for time in times], 2)
            clips += map(correlations.clip_of, raw, denoised)
        return clips

    @property
    def _could_be_aligned(self) -> bool:
        settings = self._denoiser.settings
        is_pooled = self._denoiser.model.pools_time and settings.pool != "none"
        return is_pooled and self.movie.layout.time is not None and not settings.align

    def _brightness_error(self) -> float:
        raw, denoised = self._light.swapaxes(0, 1)
        return float((abs(denoised - raw) / np.where(raw > 0, raw, np.inf)).max())

    def _warnings(self) -> tuple[str, ...]:
        clips = self.clips()
        warnings = []
        if any(correlations.likeness(clip).is_scene for clip in clips):
            warnings.append(
                "What was removed looks like the scene, not like noise: the noise model or the "
                "strength is probably too high."
            )
        too_high = max(map(overstatement, clips, cycle(self._noise)))
        if too_high > MOST_OVERSTATED:
            warnings.append(
                f"The noise model is at least {too_high:.0f} times too high for these frames, "
                "which costs detail: check its gain, or let it be measured."
            )
        repetitions = [correlations.repetition(clip) for clip in clips]
        if any(repetition.is_scene for repetition in repetitions):
            warnings.append(
                "Fine detail was lost: what was removed comes again in later frames, "
                "as noise would not."
            )
        movement = max(repetition.movement for repetition in repetitions)
        if movement >= LEAST_MOVEMENT and self._could_be_aligned:
            warnings.append(
                f"The sample moves by about {movement:.0f} pixels within a few frames and "
                "alignment is off, which costs detail: turn it on."
            )
        return tuple(warnings)


def _clip_times(times: range) -> list[range]:
    """A clip in the middle of each of a few equal parts."""
    count = min(MOST_CLIPS, math.ceil(len(times) / FRAMES_PER_CLIP))
    centres = (np.arange(count) + 0.5) * len(times) / count
    starts = (centres - CLIP_FRAMES / 2).clip(0).astype(int)
    return [times[start : start + CLIP_FRAMES] for start in starts]
