"""The motion of a movie of any length, measured a block of frames at a time.

Blocks are fixed by index, so a frame's motion does not depend on where a stream began. Each is
measured together with the frames that its pooling can reach.
"""

import math
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from photoncraft.compiled.threads import aside, overlapped
from photoncraft.device_thread import on_device
from photoncraft.devices import is_out_of_memory
from photoncraft.motion.fields import SPACING, node_shape, relative_to
from photoncraft.motion.registration import Pyramid, Registration, joined, pyramid_of, register
from photoncraft.progress import Progress, Task
from photoncraft.transfers import upload

BLOCK = 64  # frames
MARGIN = 32  # frames on each side of a block: the reach of pooling
KEPT_BLOCKS = 2
SMALLEST_SIDE = 32  # pixels. A smaller frame holds too little to follow
SMALLEST_BINNED_SIDE = 48  # of the fine scale, unless that takes no binning
MOST_BINNED_PIXELS = 512**2  # of the fine scale
MOST_PLANES = 4  # more channels are summed into this many
PIXELS_AT_ONCE = 512**2  # of small frames, which then share each call
MOST_PIXELS_ON_ONE_CORE = 2**21  # of a block. Handing out so little would take longer
MOST_STILL = 0.05  # pixels. Resampling for less would only blur

Result = TypeVar("Result")
PhotonReader = Callable[[int], np.ndarray | None]  # a frame's (plane, Y, X), or None if blank


class BlockMotion(NamedTuple):
    """The motion round one block."""

    times: range
    registration: Registration

    @property
    def is_still(self) -> bool:
        """Whether nothing has moved at all, as is usual."""
        return not self.registration.fields.numpy().any()

    def seen_from(self, time: int, others: Sequence[int]) -> Tensor | None:
        """The fields that lead from one frame to others. None if they all lie where it does."""
        fields = self.registration.fields
        own = fields[time - self.times.start][None]
        theirs = fields[[other - self.times.start for other in others]]
        if not len(others) or (theirs - own).abs().max() <= MOST_STILL:
            return None
        differences = theirs - own
        shifts = differences.mean((2, 3), keepdim=True)
        if (differences - shifts).square().mean((1, 2, 3)).max() <= MOST_STILL**2:
            return shifts.expand_as(differences)  # which is much quicker to resample along
        return relative_to(theirs, own)

    def is_steady(self, time: int) -> bool:
        """Whether the motion is all that changes in the scene."""
        return bool(self.registration.is_steady[time - self.times.start])

    def shifts(self) -> np.ndarray:
        """(frame, 2): each frame's mean displacement, Y then X."""
        return self.registration.fields.mean((2, 3)).numpy()


class Track:
    """The whole-frame shifts of consecutive frames, from the first of them."""

    def __init__(self, start: int = 0) -> None:
        self.start = start  # the frame of the first of `shifts`
        self.shifts = np.zeros((0, 2))

    @property
    def stop(self) -> int:
        """The frame after the last."""
        return self.start + len(self.shifts)

    def extend(self, motion: BlockMotion) -> None:
        """Go on through a block. It has its own template, and the frames before it tie it on."""
        first = motion.times.start
        block = first + MARGIN if first else 0
        shifts = motion.shifts()[: block + BLOCK - first]
        if self.start <= first < block:
            known = self.shifts[first - self.start : block - self.start]
            offset = np.median(known - shifts[: block - first], axis=0)
        else:
            offset = -shifts[self.start - first]
        self.shifts = np.concatenate([self.shifts, shifts[self.stop - first :] + offset])

    def trim(self) -> None:
        """Keep only what extending needs."""
        dropped = max(len(self.shifts) - BLOCK - MARGIN, 0)
        self.start += dropped
        self.shifts = self.shifts[dropped:]


class MotionTracker:
    """Measures one sample's motion when it is asked for, from all of its channels.

    Parameters
    ----------
    read : callable
        Gives a frame's photons.
    shape : (int, int, int)
        The number of frames, and of the rows and columns that `read` gives.
    lag : int
        Only frames a multiple of this apart are compared, as only those are pooled.
    device : torch.device
        Where the frames are compared. If a block does not fit there, the CPU takes over.
    """

    def __init__(
        self, read: PhotonReader, shape: Sequence[int], lag: int, device: torch.device
    ) -> None:
        self.length = shape[0]
        self._read = read
        self._frame_shape = shape[1:]
        self._lag = lag
        self._device = device
        self._blocks: dict[range, BlockMotion] = {}
        self._details: dict[int, Pyramid | None] = {}  # of the frames that the next block shares
        self._track = Track()
        self._lock = threading.RLock()

    def is_known(self, time: int) -> bool:
        """Whether `around` would answer at once."""
        return self._window(time) in self._blocks

    def around(self, time: int) -> BlockMotion:
        """The motion of a frame's block, and of the frames that it is pooled with."""
        window = self._window(time)
        with self._lock:
            motion = self._blocks.pop(window, None) or self._measure(window)
            self._blocks[window] = motion
            if len(self._blocks) > KEPT_BLOCKS:
                del self._blocks[next(iter(self._blocks))]
            if self._track.stop == time // BLOCK * BLOCK:
                self._track.extend(motion)
        return motion

    def block(self, time: int) -> BlockMotion:
        """As `around`, with every frame of the block."""
        return self.around(min(time // BLOCK * BLOCK + BLOCK, self.length) - 1)

    def tracking(self, stop: int) -> Task[np.ndarray]:
        """The whole-frame shifts (frame, 2) of the frames before `stop`, from the first frame."""
        while self._track.stop < stop:
            yield Progress("Measuring the motion", self._track.stop, stop)
            with self._lock:
                last = min(self._track.stop // BLOCK * BLOCK + BLOCK, stop) - 1
                self._track.extend(self.around(last))
        return self._track.shifts[:stop]

    def release_frames(self) -> None:
        """Free what is kept only to make the next block quicker."""
        self._details = {}

    def _window(self, time: int) -> range:
        start = time // BLOCK * BLOCK
        return range(max(start - MARGIN, 0), min(start + BLOCK + MARGIN, self.length))

    def _measure(self, window: range) -> BlockMotion:
        try:
            details = self._read_details(window)
            return BlockMotion(window, self._computed(partial(self._register, details)))
        except RuntimeError as error:
            if self._device.type == "cpu" or not is_out_of_memory(error):
                raise
        # A block's frames are compared with one another, so it cannot be made smaller.
        message = "The GPU has too little memory to measure the motion, so the CPU does that part."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._device = torch.device("cpu")
        self.release_frames()
        return self._measure(window)

    @property
    def _suits_all_cores(self) -> bool:
        frames = min(self.length, BLOCK + 2 * MARGIN)
        is_large = frames * math.prod(self._frame_shape) > MOST_PIXELS_ON_ONE_CORE
        return is_large and self._device.type == "cpu"

    def _computed(self, work: Callable[[], Result]) -> Result:
        if self._device.type != "cpu":
            return on_device(self._device, work)
        return work() if self._suits_all_cores else aside(work)

    def _read_details(self, window: range) -> list[Pyramid | None]:
        """Of each frame, or None where there is nothing to follow."""
        if min(self._frame_shape) < SMALLEST_SIDE:
            return [None] * len(window)
        known = self._details
        known = known | self._details_of([time for time in window if time not in known])
        details = {time: known[time] for time in window}
        next_start = window.stop - 2 * MARGIN
        is_last = window.stop == self.length and window.start > 0
        self._details = {} if is_last else {t: details[t] for t in window if t >= next_start}
        return list(details.values())

    @torch.no_grad()
    def _register(self, details: list[Pyramid | None]) -> Registration:
        count = len(details)
        nodes = node_shape(self._frame_shape)
        fields = torch.zeros(count, 2, *nodes)
        is_steady = torch.zeros(count, dtype=torch.bool)
        pyramid = _stacked(details)
        details.clear()  # they would double the memory
        if pyramid is not None:
            for phase in range(min(self._lag, count)):
                own = slice(phase, None, self._lag)
                part = {binning: detail[own] for binning, detail in pyramid.items()}
                fields[own], is_steady[own] = register(part, nodes)
        phases = torch.arange(count) % self._lag
        return Registration(joined(fields, phases), is_steady)

    def _details_of(self, times: list[int]) -> dict[int, Pyramid | None]:
        """Frames are read here, while other cores or the GPU work on those before them."""
        size = max(PIXELS_AT_ONCE // math.prod(self._frame_shape), 1)
        groups = (
            {time: self._read(time) for time in times[start : start + size]}
            for start in range(0, len(times), size)
        )
        if self._suits_all_cores:
            results = overlapped(self._pyramids_of, groups)
        else:
            results = (self._computed(partial(self._pyramids_of, group)) for group in groups)
        pyramids = {time: pyramid for result in results for time, pyramid in result.items()}
        return {time: pyramids.get(time) for time in times}

    def _pyramids_of(self, frames: dict[int, np.ndarray | None]) -> dict[int, Pyramid]:
        """Of those that are not blank."""
        lit = {time: frame for time, frame in frames.items() if frame is not None}
        if not lit:
            return {}
        photons = np.stack(list(lit.values()))
        if photons.shape[1] > MOST_PLANES:
            photons = np.stack([part.sum(1) for part in np.array_split(photons, MOST_PLANES, 1)], 1)
        planes = upload(torch.from_numpy(photons), self._device)
        pyramid = pyramid_of(planes, _fine_binning(self._frame_shape))
        return {
            time: {binning: detail[index, None] for binning, detail in pyramid.items()}
            for index, time in enumerate(lit)
        }


def _stacked(details: list[Pyramid | None]) -> Pyramid | None:
    """One pyramid of all the frames, with zeros for the blank ones. None if all are blank."""
    example = next(filter(None, details), None)
    if example is None:
        return None
    blank = {binning: torch.zeros_like(detail) for binning, detail in example.items()}
    return {
        binning: torch.cat([(frame or blank)[binning] for frame in details]) for binning in example
    }


def _fine_binning(shape: Sequence[int]) -> int:
    """Two, unless that leaves too few pixels to measure on or too many to be quick."""
    binning = 1 if min(shape) < 2 * SMALLEST_BINNED_SIDE else 2
    while math.prod(shape) > MOST_BINNED_PIXELS * binning**2 and 2 * binning < SPACING:
        if min(shape) < 2 * binning * SMALLEST_BINNED_SIDE:
            break
        binning *= 2
    return binning
