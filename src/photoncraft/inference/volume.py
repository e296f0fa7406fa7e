"""Volumes over time: each plane is pooled along time, and then with the planes next to it."""

import math
import operator
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import torch

from photoncraft.compiled.threads import overlapped, workers
from photoncraft.data.regions import Region
from photoncraft.inference.engine import Engine, Job
from photoncraft.inference.recent import Recent
from photoncraft.inference.runner import Runner
from photoncraft.motion.tracker import MotionTracker
from photoncraft.networks.estimator import Estimate
from photoncraft.temporal.buffer import FrameBuffer
from photoncraft.temporal.neighbourhood import Neighbourhood, Read
from photoncraft.temporal.reader import FrameReader
from photoncraft.temporal.rings import REACH, Rings, RingSource

DEPTH_REACH = 2  # planes on each side
PLANES_IN_REACH = 2 * DEPTH_REACH + 1
# A whole run takes this many time points through all depths, and then the next. More would read
# each frame less often, and hold more.
LONGEST_RUN = 16
SHORTEST_RUN = 4
MEMORY = 2**30  # bytes. If that is too little, one plane's frames are held at a time
BLANK_VARIANCE = 1e6  # relative. It leaves a blank frame out of its neighbours

Result = TypeVar("Result")
Work = Callable[[range, FrameBuffer, RingSource], Result]  # on some frames of one plane
Plane = tuple[FrameReader, MotionTracker | None]


class Volume:
    """The planes of one channel. Its memory grows neither with their number nor with time."""

    def __init__(self, plane_at: Callable[[int], Plane], depth: int, runner: Runner) -> None:
        self.plane_at = plane_at
        self.depth = depth
        self.runner = runner
        self.lock = threading.Lock()
        movie = plane_at(0)[0].movie
        self._frame_pixels = math.prod(movie.frame_shape) * len(movie.channels)
        frame_bytes = 4 * self._frame_pixels
        held = min(len(movie), 2 * REACH + LONGEST_RUN) + 2 * min(len(movie), LONGEST_RUN)
        self._is_roomy = PLANES_IN_REACH * held * frame_bytes <= MEMORY
        self.run_length = LONGEST_RUN if self._is_roomy else SHORTEST_RUN
        self.reset()

    def reset(self) -> None:
        """Hold nothing."""
        self._neighbourhoods: Recent[Neighbourhood] = Recent(
            PLANES_IN_REACH if self._is_roomy else 1
        )
        self._pooled: Recent[Estimate] = Recent((PLANES_IN_REACH + 1) * self.run_length)

    def runs(self, times: range) -> Iterator[range]:
        """Cut time points into the runs that go through all depths together."""
        starts = range(0, len(times), self.run_length)
        return (times[start : start + self.run_length] for start in starts)

    def neighbourhood(self, plane: int) -> Neighbourhood:
        """The frames of one plane."""
        device = self.runner.device.torch
        return self._neighbourhoods.get(
            (plane, device), lambda: Neighbourhood(*self.plane_at(plane), self.run_length, device)
        )

    def estimate(self, plane: int, times: range, region: Region) -> Estimate:
        """Pool some frames along time, then by the same gates along depth, and denoise them."""
        distances = range(1, DEPTH_REACH + 1)
        planes = [plane, *(plane + sign * distance for distance in distances for sign in (-1, 1))]
        pooled = [
            self._pooled_in_time(other, times) if 0 <= other < self.depth else {}
            for other in planes
        ]

        def run(part: range, buffer: FrameBuffer, rings: RingSource) -> Estimate:
            centre, *neighbours = (
                _joined([by_time[time] for time in part]) if by_time else None for by_time in pooled
            )
            assert centre is not None
            both = self._pooled_in_depth(centre, neighbours)
            return self.runner.pipeline.run(buffer.photons(part), rings, region, both)

        return self._computed(partial(_joined, self._in_parts(run, plane, times)), times)

    def _computed(self, work: Callable[[], Result], times: range) -> Result:
        return self.runner.compute(work, len(times) * self._frame_pixels)

    def _in_parts(
        self, work: Work[Result], plane: int, times: range, next_plane: int | None = None
    ) -> list[Result]:
        """Give each core, or the GPU, some of these frames. Meanwhile read the `next_plane`."""
        cores = workers() if self.runner.device.torch.type == "cpu" else 1
        if cores == 1 or len(times) == 1:
            return [self._computed(partial(work, times, *self._covered(plane, times)), times)]
        size = math.ceil(len(times) / cores)

        def jobs() -> Iterator[Callable[[], Result]]:
            for start in range(0, len(times), size):
                part = times[start : start + size]
                yield partial(work, part, *self._covered(plane, part))
            if self._is_roomy and next_plane is not None and next_plane < self.depth:
                self._covered(next_plane, times)

        return list(overlapped(operator.call, jobs()))

    def _covered(self, plane: int, times: range) -> tuple[FrameBuffer, RingSource]:
        near = self.neighbourhood(plane)
        rings = near.cover(times)
        if near.tracker:
            near.tracker.release_frames()  # or they would add up over the planes
        return near.buffer, rings

    def _pooled_in_depth(self, centre: Estimate, neighbours: list[Estimate | None]) -> Estimate:
        count, colours, height, width = centre.photons.shape
        means = centre.photons.new_zeros(count * colours, len(neighbours), height, width)
        counts = torch.zeros_like(means)
        # Divided by its relative variance, a pooled plane is again as noisy as Poisson counts.
        unit = centre.relative_variance
        for side, neighbour in enumerate(neighbours):
            if neighbour is not None:
                photons, relative_variance = neighbour
                means[:, side] = (photons / unit).flatten(0, 1)
                counts[:, side] = (unit / relative_variance).flatten(0, 1)
        rings = Rings(means, counts)
        photons, relative_variance = self.runner.pipeline.pool(centre.photons / unit, rings.within)
        return Estimate(photons * unit, relative_variance * unit)

    def _pooled_in_time(self, plane: int, times: range) -> dict[int, Estimate]:
        def pool(part: range, buffer: FrameBuffer, rings: RingSource) -> dict[int, Estimate]:
            pooled = self.runner.pipeline.pool(buffer.photons(part), rings)
            by_time = {}
            for index, time in enumerate(part):
                # Copies, which neither the buffer can replace nor keep the others in memory.
                by_time[time] = Estimate(*(values[index, None].clone() for values in pooled))
                if not buffer.is_usable(time):
                    by_time[time].relative_variance.fill_(BLANK_VARIANCE)
            return by_time

        device = self.runner.device.torch
        fresh: dict[int, Estimate] = {}

        def made(time: int) -> Estimate:
            if not fresh:
                for part in self._in_parts(pool, plane, range(time, times.stop), plane + 1):
                    fresh.update(part)
            return fresh[time]

        return {
            time: self._pooled.get((plane, time, device), partial(made, time)) for time in times
        }


def _joined(estimates: list[Estimate]) -> Estimate:
    return Estimate(*map(torch.cat, zip(*estimates, strict=True)))


class PlaneEngine(Engine):
    """The engine of one plane of a volume."""

    def __init__(self, volume: Volume, plane: int) -> None:
        self._volume = volume
        self._plane = plane
        super().__init__(*volume.plane_at(plane), volume.runner)

    @property
    def _batch_size(self) -> int:
        return min(super()._batch_size, self._volume.run_length)

    def _to_read(self, times: range) -> range:
        return range(0)  # the volume reads for itself

    def _reset(self) -> None:
        super()._reset()
        self._cores = 1  # the volume shares each batch between them itself

    def _job(self, times: range, region: Region, read: Read) -> Job:
        with self._volume.lock:
            estimate = self._volume.estimate(self._plane, times, region)
            buffer = self._volume.neighbourhood(self._plane).buffer
            return Job([buffer.frame(time) for time in times], lambda: estimate)
