"""Volumes over time: each plane is pooled along time, and then with the planes next to it."""

import math
import threading
from collections.abc import Callable, Iterator

import torch

from photoncraft.data.regions import Region
from photoncraft.device_thread import on_device
from photoncraft.inference.engine import Engine, Job
from photoncraft.inference.recent import Recent
from photoncraft.inference.runner import Runner
from photoncraft.motion.tracker import MotionTracker
from photoncraft.networks.estimator import Estimate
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

Plane = tuple[FrameReader, MotionTracker | None]


class Volume:
    """The planes of one channel. Its memory grows neither with their number nor with time."""

    def __init__(self, plane_at: Callable[[int], Plane], depth: int, runner: Runner) -> None:
        self.plane_at = plane_at
        self.depth = depth
        self.runner = runner
        self.lock = threading.Lock()
        movie = plane_at(0)[0].movie
        frame_bytes = 4 * math.prod(movie.frame_shape) * len(movie.channels)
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

    def pooled(self, plane: int, time: int) -> Estimate:
        """One frame, pooled along time and then through the same gates along depth."""
        centre = self._pooled_in_time(plane, time)
        distances = range(1, DEPTH_REACH + 1)
        others = [plane + sign * distance for distance in distances for sign in (-1, 1)]
        neighbours = [
            self._pooled_in_time(other, time) if 0 <= other < self.depth else None
            for other in others
        ]
        return on_device(centre.photons.device, self._pooled_in_depth, centre, neighbours)

    def _pooled_in_depth(self, centre: Estimate, neighbours: list[Estimate | None]) -> Estimate:
        _, colours, height, width = centre.photons.shape
        means = centre.photons.new_zeros(colours, len(neighbours), height, width)
        counts = torch.zeros_like(means)
        # Divided by its relative variance, a pooled plane is again as noisy as Poisson counts.
        unit = centre.relative_variance
        for side, neighbour in enumerate(neighbours):
            if neighbour is not None:
                photons, relative_variance = neighbour
                means[:, side] = (photons / unit)[0]
                counts[:, side] = (unit / relative_variance)[0]
        rings = Rings(means, counts)
        photons, relative_variance = self.runner.pipeline.pool(centre.photons / unit, rings.within)
        return Estimate(photons * unit, relative_variance * unit)

    def _pooled_in_time(self, plane: int, time: int) -> Estimate:
        def pool() -> Estimate:
            near = self.neighbourhood(plane)
            rings = near.cover(range(time, time + 1))
            if near.tracker:
                near.tracker.release_frames()  # or they would add up over the planes
            return on_device(near.buffer.device, self._pool_frame, near, time, rings)

        return self._pooled.get((plane, time, self.runner.device.torch), pool)

    def _pool_frame(self, near: Neighbourhood, time: int, rings: RingSource) -> Estimate:
        times = range(time, time + 1)
        frames = near.buffer.photons(times).clone()
        pooled = self.runner.pipeline.pool(frames, rings)
        if near.buffer.frame(time).is_blank:
            return pooled._replace(relative_variance=torch.full_like(frames, BLANK_VARIANCE))
        return pooled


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

    def _job(self, times: range, region: Region, read: Read) -> Job:
        with self._volume.lock:
            each = [self._volume.pooled(self._plane, time) for time in times]
            near = self._volume.neighbourhood(self._plane)
            rings = near.cover(times)

            def run() -> Estimate:
                pooled = Estimate(*map(torch.cat, zip(*each, strict=True)))
                return self._runner.pipeline.run(near.buffer.photons(times), rings, region, pooled)

            estimate = on_device(self._device, run)
            return Job([near.buffer.frame(time) for time in times], lambda: estimate)
