"""The engines of a stack's movies, and what they share: a sample's motion and a volume's planes."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from photoncraft.data.regions import Region
from photoncraft.data.stack import Movie
from photoncraft.inference.engine import Denoised, Engine
from photoncraft.inference.recent import Recent
from photoncraft.inference.runner import Runner
from photoncraft.inference.trackers import Trackers, place_of
from photoncraft.inference.volume import Plane, PlaneEngine, Volume
from photoncraft.networks.model import Model
from photoncraft.sensor.detector import Detector
from photoncraft.settings import DenoiseSettings, Pool
from photoncraft.temporal.reader import FrameReader, at_index

# The frames of a few movies are held at once, such as the channels of a composite.
MOST_HELD_MOVIES = 8
MOST_HELD_PIXELS = 2**22  # in one frame of each of them

ReaderOf = Callable[[Movie], FrameReader]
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
        # No method of this object, or a volume would refer back to the cache that holds it.
        self.reader = partial(_reader, detector, model.channels > 1, settings.strength, self.pool)
        self.trackers = Trackers(
            detector=detector,
            colour_axis=example.colour,
            is_causal=settings.pool == "past",
            device=runner.device.torch,
            capacity=max(layout.length(self._depth_axis), 2),
        )
        frame_pixels = math.prod(example.frame_shape) * len(example.channels)
        self._room = int(np.clip(MOST_HELD_PIXELS // frame_pixels, 1, MOST_HELD_MOVIES))
        self._engines: Recent[Engine] = Recent(self._room)
        self._volumes: Recent[Volume] = Recent(self._room)

    def new(self, movie: Movie) -> Engine:
        """An engine for one movie."""
        if self._depth_axis is None:
            return Engine(*_plane(self.reader, self._aligning, movie), self._runner)
        return PlaneEngine(self._volume(movie), place_of(movie)[self._depth_axis])

    def kept(self, movie: Movie) -> Engine:
        """An engine for random access, which may still hold the frames round the last one."""
        return self._engines.get(place_of(movie), partial(self.new, movie))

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

    @property
    def _aligning(self) -> Trackers | None:
        return self.trackers if self.is_aligned else None

    def _samples(self, movies: Iterable[Movie]) -> Iterator[list[list[Movie]]]:
        """Group movies by sample, then by channel. A volume's planes stay together."""
        samples: dict[tuple[int, ...], dict[range, list[Movie]]] = {}
        for movie in movies:
            sample = place_of(movie, movie.layout.find("C"), self._depth_axis)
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
        plane_at = partial(_plane_at, self.reader, self._aligning, movie, axis)
        depth = movie.layout.shape[axis]
        return self._volumes.get(
            place_of(movie, axis), lambda: Volume(plane_at, depth, self._runner)
        )


def _plane(read: ReaderOf, trackers: Trackers | None, movie: Movie) -> Plane:
    return read(movie), trackers.of(movie) if trackers else None


def _plane_at(
    read: ReaderOf, trackers: Trackers | None, movie: Movie, axis: int, index: int
) -> Plane:
    return _plane(read, trackers, at_index(movie, axis, index))


def _reader(
    detector: Detector, is_joint: bool, strength: float, pool: Pool, movie: Movie
) -> FrameReader:
    return FrameReader(movie, detector.conversion(movie.channels, is_joint, strength), pool)
