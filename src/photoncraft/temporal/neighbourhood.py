"""The frames round any time of one movie."""

from collections.abc import Callable
from functools import partial

import torch

from photoncraft.motion.tracker import MotionTracker
from photoncraft.noise.photons import PreparedFrame
from photoncraft.temporal.alignment import aligned_rings
from photoncraft.temporal.buffer import FrameBuffer
from photoncraft.temporal.reader import FrameReader
from photoncraft.temporal.rings import RingSource, extent

Read = Callable[[int], PreparedFrame]


class Neighbourhood:
    """Fills a buffer on demand, so that frames can be had in any order."""

    def __init__(
        self,
        reader: FrameReader,
        tracker: MotionTracker | None,
        batch_size: int,
        device: torch.device,
    ) -> None:
        self._reader = reader
        self.tracker = tracker
        capacity = sum(extent(reader.offsets)) + batch_size
        self.buffer = FrameBuffer(min(capacity, len(reader.movie)), device)

    def needed_for(self, times: range) -> range:
        """These frames and their neighbours."""
        before, after = extent(self._reader.offsets)
        return range(max(times.start - before, 0), min(times.stop + after, len(self._reader.movie)))

    def cover(self, times: range, read: Read | None = None) -> RingSource:
        """Read and measure all that a batch of frames needs, so that its rings only compute.

        They can be had until frames that lie `batch_size` further on are covered.
        """
        for time in self.needed_for(times):
            if not self.buffer.holds(time):
                self.buffer.push(time, (read or self._reader.read)(time))
        motions = {time: self.tracker.around(time) for time in times} if self.tracker else {}
        return partial(aligned_rings, self.buffer, times, self._reader.offsets, motions)
