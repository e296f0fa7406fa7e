"""Walking one movie through the pipeline, in order or by random access."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoncraft.data.regions import WHOLE, Region
from photoncraft.data.stack import Movie
from photoncraft.inference.prefetch import prefetched
from photoncraft.inference.runner import Runner
from photoncraft.noise.photons import PhotonConversion, PreparedFrame
from photoncraft.settings import Pool
from photoncraft.temporal.buffer import FrameBuffer
from photoncraft.temporal.rings import extent, ring_offsets
from photoncraft.transfers import download


class Denoised(NamedTuple):
    """One frame's result. Each array is (colours, Y, X)."""

    values: np.ndarray  # in counts
    pooled: np.ndarray  # the effective number of frames behind each pixel


class _PendingBatch(NamedTuple):
    """Frames whose results may still be on their way from a GPU."""

    frames: list[PreparedFrame]
    region: Region
    wait: Callable[[], Tensor]  # gives (frame, photons or relative variance, colour, Y, X)


class Engine:
    """Reads a movie into a buffer, and runs batches of its frames."""

    def __init__(
        self, movie: Movie, runner: Runner, conversion: PhotonConversion, pool: Pool
    ) -> None:
        self.movie = movie
        self._runner = runner
        self._conversion = conversion
        self._offsets = ring_offsets(pool, conversion.lag)
        self._frame_pixels = math.prod(movie.frame_shape) * len(movie.channels)
        # Gaps are filled from the nearest frames, which are then not read a second time.
        self._raw = lru_cache(2 * conversion.lag + 2)(movie.frame)
        self._lock = threading.Lock()
        self._buffer = self._new_buffer()

    def frame(self, time: int, region: Region = WHOLE) -> Denoised:
        """Denoise one frame, or a region of it."""
        with self._lock:
            batch = self._launch(range(time, time + 1), region, self._read)
        return self._collect(batch)[0]

    def stream(self, times: range) -> Generator[Denoised]:
        """Denoise consecutive frames. The next are read, and on a GPU computed, meanwhile."""
        needed = self._needed_for(times)
        frames = prefetched(map(self._read, needed), depth=self._batch_size)
        pending: deque[_PendingBatch] = deque()
        with closing(frames):
            read = partial(self._next_or_read, zip(needed, frames, strict=True), set())
            while times:
                pending.append(self._launch(times, WHOLE, read))
                times = times[len(pending[-1].frames) :]
                is_asynchronous = self._runner.device.torch.type != "cpu"
                while len(pending) > (1 if is_asynchronous and times else 0):
                    yield from self._collect(pending.popleft())

    @property
    def _batch_size(self) -> int:
        return self._runner.batch_size(self._frame_pixels)

    def _new_buffer(self) -> FrameBuffer:
        capacity = min(sum(extent(self._offsets)) + self._batch_size, len(self.movie))
        return FrameBuffer(capacity, self._runner.device.torch)

    def _needed_for(self, times: range) -> range:
        before, after = extent(self._offsets)
        return range(max(times.start - before, 0), min(times.stop + after, len(self.movie)))

    def _read(self, time: int) -> PreparedFrame:
        nearest = [time + offset for ring in self._offsets[:2] for offset in ring]
        nearest = [other for other in nearest if 0 <= other < len(self.movie)]
        return self._conversion.prepare(self._raw(time), lambda: map(self._raw, nearest))

    def _next_or_read(
        self, upcoming: Iterator[tuple[int, PreparedFrame]], passed: set[int], time: int
    ) -> PreparedFrame:
        """A prefetched frame. One that a failure has cost the buffer is read anew."""
        while not passed or max(passed) < time:
            arrived, frame = next(upcoming)
            passed.clear()
            passed.add(arrived)
            if arrived == time:
                return frame
        return self._read(time)

    def _launch(
        self, times: range, region: Region, read: Callable[[int], PreparedFrame]
    ) -> _PendingBatch:
        """Start on as many of these frames as fit in memory."""
        while True:
            # Another movie's failure may have moved the work to the CPU.
            if self._buffer.device != self._runner.device.torch:
                self._buffer = self._new_buffer()
            try:
                return self._compute(times[: self._batch_size], region, read)
            except RuntimeError as error:
                self._runner.recover(error, self._frame_pixels)
                self._buffer = self._new_buffer()

    def _compute(
        self, times: range, region: Region, read: Callable[[int], PreparedFrame]
    ) -> _PendingBatch:
        buffer = self._buffer
        for time in self._needed_for(times):
            if not buffer.holds(time):
                buffer.push(time, read(time))
        rings = partial(buffer.rings, times, self._offsets)
        estimate = self._runner.pipeline.run(buffer.photons(times), rings, region)
        frames = [buffer.frame(time) for time in times]
        return _PendingBatch(frames, region, download(torch.stack(estimate, 1)))

    def _collect(self, batch: _PendingBatch) -> list[Denoised]:
        results = zip(batch.frames, batch.wait().numpy(), strict=True)
        return [
            Denoised(self._conversion.restore(frame, batch.region, photons), 1 / relative_variance)
            for frame, (photons, relative_variance) in results
        ]
