"""The motion of a movie, with each frame's measured as it comes, from it and those before.

Each block still starts afresh, a margin before its first frame. So templates never fall far behind
a drifting sample, and a frame can be had without all the frames before it.
"""

from collections.abc import Sequence
from functools import partial

import torch

from photoncraft.compiled.threads import aside
from photoncraft.motion.causal import Follower
from photoncraft.motion.fields import node_shape
from photoncraft.motion.registration import Pyramid, Registration
from photoncraft.motion.tracker import (
    BLOCK,
    KEPT_BLOCKS,
    MARGIN,
    SMALLEST_SIDE,
    BlockMotion,
    MotionTracker,
    PhotonReader,
)

QUICK_FRAMES = 4  # measuring this many takes less time than denoising one


class _Run:
    """The frames of one block and its margin, as far as they have been measured."""

    def __init__(self, window: range, nodes: tuple[int, int], lag: int) -> None:
        self.window = window
        self.stop = window.start  # the next frame
        self._fields = torch.zeros(len(window), 2, *nodes)
        self._is_steady = torch.zeros(len(window), dtype=torch.bool)
        self._lag = lag
        self._followers: dict[int, Follower] = {}

    def add(self, pyramid: Pyramid | None) -> None:
        """Measure the next frame. A blank one lies where the last did."""
        index = self.stop - self.window.start
        last = self._fields[max(index - 1, 0)][None]
        if pyramid is None:
            self._fields[index] = last
        else:
            follower = self._followers.setdefault(index % self._lag, Follower())
            self._fields[index] = follower.follow(pyramid, last)
            self._is_steady[index] = follower.is_steady
        self.stop += 1
        if self.stop == self.window.stop:
            self._followers = {}

    def until(self, time: int) -> BlockMotion:
        """The motion up to a frame that has been measured."""
        times = range(self.window.start, time + 1)
        known = slice(len(times))
        return BlockMotion(times, Registration(self._fields[known], self._is_steady[known]))


class CausalTracker(MotionTracker):
    """A tracker that never reads a later frame. Frames in order each cost the same.

    It works on the CPU: one frame is a chain of small steps, and a GPU would be waited for at each.
    """

    def __init__(self, read: PhotonReader, shape: Sequence[int], lag: int) -> None:
        super().__init__(read, shape, lag, torch.device("cpu"))
        self._runs: dict[range, _Run] = {}

    def is_known(self, time: int) -> bool:
        """Whether `around` would answer at once."""
        window = self._window(time)
        run = self._runs.get(window)
        return time < (run.stop if run else window.start) + QUICK_FRAMES

    def around(self, time: int) -> BlockMotion:
        """The motion of a frame, and of those before it in its block and margin."""
        with self._lock:
            run = self._run(self._window(time))
            while run.stop <= time:
                self._advance(run)
            return run.until(time)

    def _advance(self, run: _Run) -> None:
        """The next block's margin is measured along the way, so that no frame waits for it."""
        time = run.stop
        is_large = min(self._frame_shape) >= SMALLEST_SIDE
        pyramid = self._details_of([time])[time] if is_large else None
        aside(partial(run.add, pyramid))
        following = self._window(run.window.stop)
        if run.window.stop < self.length and time in following:
            other = self._run(following)
            if other.stop == time:
                aside(partial(other.add, pyramid))

    def _run(self, window: range) -> _Run:
        run = self._runs.pop(window, None) or _Run(window, node_shape(self._frame_shape), self._lag)
        self._runs[window] = run
        if len(self._runs) > KEPT_BLOCKS + 1:
            del self._runs[next(iter(self._runs))]
        return run

    def _window(self, time: int) -> range:
        start = time // BLOCK * BLOCK
        return range(max(start - MARGIN, 0), min(start + BLOCK, self.length))
