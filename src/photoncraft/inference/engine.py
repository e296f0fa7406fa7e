"""Walking one movie through the pipeline, in order or by random access."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoncraft.data.regions import WHOLE, Region
from photoncraft.device_thread import on_device
from photoncraft.inference.prefetch import ReadAhead
from photoncraft.inference.runner import Runner
from photoncraft.motion.tracker import MotionTracker
from photoncraft.networks.estimator import Estimate
from photoncraft.noise.photons import PreparedFrame
from photoncraft.temporal.neighbourhood import Neighbourhood, Read
from photoncraft.temporal.reader import FrameReader
from photoncraft.transfers import download


class Denoised(NamedTuple):
    """One frame's result. Each array is (colours, Y, X)."""

    values: np.ndarray  # in counts
    pooled: np.ndarray  # the effective number of frames behind each pixel


class _PendingBatch(NamedTuple):
    """Frames whose results may still be on their way from a GPU."""

    frames: list[PreparedFrame]
    region: Region
    wait: Callable[[], Tensor]  # gives (frame, photons or relative variance, plane, Y, X)


class Engine:
    """Runs batches of one movie's frames. Its results lie in the raw data's coordinates."""

    def __init__(self, reader: FrameReader, tracker: MotionTracker | None, runner: Runner) -> None:
        self.movie = reader.movie
        self._reader = reader
        self._tracker = tracker
        self._runner = runner
        self._frame_pixels = math.prod(self.movie.frame_shape) * len(self.movie.channels)
        self._lock = threading.Lock()
        self._reset()

    def frame(self, time: int, region: Region = WHOLE) -> Denoised:
        """Denoise one frame, or a region of it."""
        with self._lock:
            batch = self._launch(range(time, time + 1), region, self._reader.read)
        return self._collect(batch)[0]

    def stream(self, times: range, region: Region = WHOLE) -> Generator[Denoised]:
        """Denoise consecutive frames. The next are read, and on a GPU computed, meanwhile."""
        pending: deque[_PendingBatch] = deque()
        read_ahead = ReadAhead(self._reader.read, self._to_read(times), self._batch_size)
        with closing(read_ahead):
            while times:
                pending.append(self._launch(times, region, read_ahead.get))
                times = times[len(pending[-1].frames) :]
                is_asynchronous = self._device.type != "cpu"
                while len(pending) > (1 if is_asynchronous and times else 0):
                    yield from self._collect(pending.popleft())

    @property
    def _batch_size(self) -> int:
        return self._runner.batch_size(self._frame_pixels)

    def _reset(self) -> None:
        """Start with no frames held, on the runner's present device."""
        self._device = self._runner.device.torch
        self._near = Neighbourhood(self._reader, self._tracker, self._batch_size, self._device)

    def _to_read(self, times: range) -> range:
        """The frames that a stream will ask for, in that order."""
        return self._near.needed_for(times)

    def _estimate(
        self, times: range, region: Region, read: Read
    ) -> tuple[list[PreparedFrame], Estimate]:
        self._near.cover(times, read)
        buffer = self._near.buffer
        rings = partial(self._near.rings, times)
        layout = self.movie.layout
        along_depth = layout.time is None and layout.depth is not None
        frames = on_device(self._device, buffer.photons, times)
        run = self._runner.pipeline.run
        estimate = on_device(self._device, run, frames, rings, region, along_depth=along_depth)
        return [buffer.frame(time) for time in times], estimate

    def _launch(self, times: range, region: Region, read: Read) -> _PendingBatch:
        """Start on as many of these frames as fit in memory."""
        working_region = self._reader.working_region(region)
        while True:
            if self._device != self._runner.device.torch:  # another movie's failure moved the work
                self._reset()
            try:
                frames, estimate = self._estimate(times[: self._batch_size], working_region, read)
                return _PendingBatch(frames, region, on_device(self._device, _download, estimate))
            except RuntimeError as error:
                self._runner.recover(error, self._frame_pixels)
                self._reset()

    def _collect(self, batch: _PendingBatch) -> list[Denoised]:
        conversion = self._reader.conversion
        results = zip(batch.frames, batch.wait().numpy(), strict=True)
        return [
            Denoised(
                values=conversion.restore(frame, batch.region, photons),
                pooled=conversion.as_frame(1 / variance, batch.region, self.movie.frame_shape),
            )
            for frame, (photons, variance) in results
        ]


def _download(estimate: Estimate) -> Callable[[], Tensor]:
    return download(torch.stack(estimate, 1))
