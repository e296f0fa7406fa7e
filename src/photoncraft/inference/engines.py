"""The engines of a stack's movies, and what they share: a sample's motion and a volume's planes."""

import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import numpy as np

from photoncraft.data.regions import Region
from photoncraft.data.stack import Movie
from photoncraft.inference.engine import Denoised, Engine
from photoncraft.inference.recent import Recent
from photoncraft.inference.runner import Runner
from photoncraft.inference.volume import Plane, PlaneEngine, Volume
from photoncraft.motion.tracker import MotionTracker
from photoncraft.networks.model import Model
from photoncraft.sensor.detector import Detector
from photoncraft.settings import DenoiseSettings, Pool
from photoncraft.temporal.reader import FrameReader, channels_of, track_motion

# The frames of a few movies are held at once, such as the channels of a composite.
MOST_HELD_MOVIES = 8
MOST_HELD_PIXELS = 2**22  # in one frame of each of them

Streamed = tuple[Movie, int, Denoised]  # a frame's movie, its time and its result


class Engines:
    """Makes an engine for any movie of one stack, and keeps the recent ones."""

    def __init__(
        self,
        example: Movie,
        detector: Detector,
        model: Model,
        settings: DenoiseSettings,
        runner: Runner,
    ) -> None:
        layout = example.layout
        self.pool: Pool = settings.pool if model.pools_time else "none"
        pools = self.pool != "none" and layout.pooled_axis is not None
        self.is_aligned = pools and settings.align
        self._depth_axis = layout.depth if pools and layout.time is not None else None
        self._runner = runner
        self._planes = _Planes(
            detector, model, settings, self.pool, runner, layout.length(self._depth_axis)
        )
        frame_pixels = math.prod(example.frame_shape) * len(example.channels)
        self._room = int(np.clip(MOST_HELD_PIXELS // frame_pixels, 1, MOST_HELD_MOVIES))
        self._engines: Recent[Engine] = Recent(self._room)
        self._volumes: Recent[Volume] = Recent(self._room)

    def reader(self, movie: Movie) -> FrameReader:
        """Reads a movie as photons."""
        return self._planes.reader(movie)

    def tracker(self, movie: Movie) -> MotionTracker:
        """The motion of the sample that a movie shows one channel of."""
        return self._planes.tracker(movie)

    def new(self, movie: Movie) -> Engine:
        """An engine for one movie."""
        if self._depth_axis is None:
            return Engine(*self._planes.plane(movie, self.is_aligned), self._runner)
        return PlaneEngine(self._volume(movie), _index(movie, self._depth_axis))

    def kept(self, movie: Movie) -> Engine:
        """An engine for random access, which may still hold the frames round the last one."""
        return self._engines.get(_identity(movie), partial(self.new, movie))

    def stream(self, movies: Iterable[Movie], times: range, region: Region) -> Generator[Streamed]:
        """Denoise movies in the order that shares most work.

        The channels of a sample advance together, so that its motion is measured once.
        """
        for channels in self._samples(movies):
            for start in range(0, len(channels), self._room):
                with ExitStack() as exits:
                    streams = [
                        exits.enter_context(closing(self._stream_planes(planes, times, region)))
                        for planes in channels[start : start + self._room]
                    ]
                    for frames in itertools.zip_longest(*streams):
                        yield from filter(None, frames)

    def _samples(self, movies: Iterable[Movie]) -> Iterator[list[list[Movie]]]:
        """Group movies by sample, then by channel. What is left in a group are a volume's planes."""
        samples: dict[tuple[int, ...], dict[range, list[Movie]]] = {}
        for movie in movies:
            sample = _identity(movie, movie.layout.find("C"), self._depth_axis)
            samples.setdefault(sample, {}).setdefault(movie.channels, []).append(movie)
        return (list(channels.values()) for channels in samples.values())

    def _stream_planes(
        self, planes: list[Movie], times: range, region: Region
    ) -> Generator[Streamed]:
        runs = [times] if self._depth_axis is None else self._volume(planes[0]).runs(times)
        for run, movie in itertools.product(runs, planes):
            with closing(self.new(movie).stream(run, region)) as stream:
                for time, denoised in zip(run, stream, strict=True):
                    yield movie, time, denoised

    def _volume(self, movie: Movie) -> Volume:
        axis = self._depth_axis
        assert axis is not None
        plane_at = partial(self._planes.plane_at, movie, axis, self.is_aligned)
        depth = movie.layout.shape[axis]
        return self._volumes.get(
            _identity(movie, axis), lambda: Volume(plane_at, depth, self._runner)
        )


class _Planes:
    """Apart from `Engines`, so that no volume refers back to the cache that holds it."""

    def __init__(
        self,
        detector: Detector,
        model: Model,
        settings: DenoiseSettings,
        pool: Pool,
        runner: Runner,
        depth: int,
    ) -> None:
        self._conversion = partial(
            detector.conversion, is_joint=model.channels > 1, strength=settings.strength
        )
        self._pool = pool
        self._is_causal = settings.pool == "past"
        self._runner = runner
        self._trackers: Recent[MotionTracker] = Recent(max(depth, 2))

    def reader(self, movie: Movie) -> FrameReader:
        return FrameReader(movie, self._conversion(movie.channels), self._pool)

    def tracker(self, movie: Movie) -> MotionTracker:
        runner = self._runner

        def track() -> MotionTracker:
            readers = [self.reader(channel) for channel in channels_of(movie)]
            return track_motion(readers, self._is_causal, lambda: runner.device.torch)

        return self._trackers.get(_identity(movie, movie.layout.find("C")), track)

    def plane(self, movie: Movie, is_aligned: bool) -> Plane:
        return self.reader(movie), self.tracker(movie) if is_aligned else None

    def plane_at(self, movie: Movie, axis: int, is_aligned: bool, index: int) -> Plane:
        key = (*movie.key[:axis], index, *movie.key[axis + 1 :])
        return self.plane(replace(movie, key=key), is_aligned)


def _index(movie: Movie, axis: int) -> int:
    part = movie.key[axis]
    return part if isinstance(part, int) else 0


def _identity(movie: Movie, *ignored: int | None) -> tuple[int, ...]:
    """Where a movie lies, on all axes but the ignored ones."""
    return tuple(0 if axis in ignored else _index(movie, axis) for axis in range(len(movie.key)))
