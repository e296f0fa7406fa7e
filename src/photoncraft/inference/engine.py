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

from photoncraft.compiled.threads import overlapped, workers
from photoncraft.data.regions import WHOLE, Region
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
    """Frames that another core or a GPU may still be working on."""

    length: int
    wait: Callable[[], list[Denoised]]


class Job(NamedTuple):
    """Frames that have been read, with their neighbours and their motion."""

    frames: list[PreparedFrame]
    estimate: Callable[[], Estimate]  # it takes no lock and reads no stack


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
        return batch.wait()[0]

    def stream(self, times: range, region: Region = WHOLE) -> Generator[Denoised]:
        """Denoise consecutive frames. The next are read and computed meanwhile."""
        read_ahead = ReadAhead(self._reader.read, self._to_read(times), self._batch_size)
        with closing(read_ahead):
            if 1 < self._cores <= min(len(times), workers()):
                yield from self._stream_on_cores(times, region, read_ahead.get)
            else:
                yield from self._stream_batches(times, region, read_ahead.get)

    @property
    def _batch_size(self) -> int:
        return self._runner.batch_size(self._frame_pixels)

    def _reset(self) -> None:
        """Start with no frames held, on the runner's present device."""
        self._device = self._runner.device.torch
        self._cores = self._runner.cores_apart(self._frame_pixels)
        self._share = self._runner.share_of_a_core(self._frame_pixels)
        at_once = self._batch_size
        if self._cores > 1:
            at_once = max(at_once, (self._cores + 1) * self._share)
        self._near = Neighbourhood(self._reader, self._tracker, at_once, self._device)

    def _to_read(self, times: range) -> range:
        """The frames that a stream will ask for, in that order."""
        return self._near.needed_for(times)

    def _stream_on_cores(self, times: range, region: Region, read: Read) -> Generator[Denoised]:
        """Each core takes frames through all stages, and so never waits for another."""
        share = min(self._share, math.ceil(len(times) / self._cores))
        working_region = self._reader.working_region(region)
        batches = (times[start : start + share] for start in range(0, len(times), share))
        jobs = (self._job(batch, working_region, read) for batch in batches)
        done = 0
        try:
            with closing(overlapped(partial(self._run, region), jobs)) as results:
                for frames in results:
                    done += len(frames)
                    yield from frames
        except RuntimeError as error:
            self._runner.recover(error, self._frame_pixels)
        # After a lack of memory the rest go one batch at a time, which can shrink further.
        yield from self._stream_batches(times[done:], region, self._reader.read)

    def _stream_batches(self, times: range, region: Region, read: Read) -> Generator[Denoised]:
        pending: deque[_PendingBatch] = deque()
        while times:
            pending.append(self._launch(times, region, read))
            times = times[pending[-1].length :]
            is_asynchronous = self._device.type != "cpu"
            while len(pending) > (1 if is_asynchronous and times else 0):
                yield from pending.popleft().wait()

    def _job(self, times: range, region: Region, read: Read) -> Job:
        rings = self._near.cover(times, read)
        buffer = self._near.buffer
        run = self._runner.pipeline.run
        return Job(
            [buffer.frame(time) for time in times],
            lambda: run(buffer.photons(times), rings, region),
        )

    def _run(self, region: Region, job: Job) -> list[Denoised]:
        return self._restored(job.frames, region, *job.estimate())

    def _launch(self, times: range, region: Region, read: Read) -> _PendingBatch:
        """Start on as many of these frames as fit in memory."""
        working_region = self._reader.working_region(region)
        while True:
            if self._device != self._runner.device.torch:  # another movie's failure moved the work
                self._reset()
            try:
                job = self._job(times[: self._batch_size], working_region, read)
                pixels = len(job.frames) * self._frame_pixels
                arrival = self._runner.compute(partial(_download, job.estimate), pixels)
                break
            except RuntimeError as error:
                self._runner.recover(error, self._frame_pixels)
                self._reset()
        frames = job.frames
        return _PendingBatch(len(frames), lambda: self._restored(frames, region, *arrival()))

    def _restored(
        self, frames: list[PreparedFrame], region: Region, photons: Tensor, variances: Tensor
    ) -> list[Denoised]:
        conversion = self._reader.conversion
        results = zip(frames, photons.numpy(), variances.numpy(), strict=True)
        return [
            Denoised(
                values=conversion.restore(frame, region, estimate),
                pooled=conversion.as_frame(1 / variance, region, self.movie.frame_shape),
            )
            for frame, estimate, variance in results
        ]


def _download(estimate: Callable[[], Estimate]) -> Callable[[], Tensor]:
    return download(torch.stack(estimate()))
