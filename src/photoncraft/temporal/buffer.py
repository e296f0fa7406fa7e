"""The most recent frames of a movie, from which rings are formed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoncraft.data.regions import WHOLE, Region, widened
from photoncraft.device_thread import on_device
from photoncraft.motion.resampling import MovedMeans, moved_means
from photoncraft.noise.photons import PreparedFrame
from photoncraft.temporal import means_cpu
from photoncraft.temporal.rings import RingOffsets, Rings
from photoncraft.transfers import upload


class _Held(NamedTuple):
    time: int
    frame: PreparedFrame


class FrameBuffer:
    """A ring buffer of photons on a device. It need not know how long the movie is.

    A frame replaces the one `capacity` frames away. Frames may be pushed in any order, so a
    preview can jump about and keep whatever it still needs.
    """

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.capacity = capacity
        self.device = device
        self._held: list[_Held | None] = [None] * capacity
        self._usable_times = np.full(capacity, -1)  # of each slot, where it has one
        self._photons = torch.empty(0)  # (slot, colour, Y, X), once the first frame has come

    def push(self, time: int, frame: PreparedFrame) -> None:
        """Take in the frame of this index."""
        on_device(self.device, self._store, time % self.capacity, frame.photons)
        without_photons = frame._replace(photons=np.empty(0, "f4"))
        self._held[time % self.capacity] = _Held(time, without_photons)
        self._usable_times[time % self.capacity] = -1 if frame.is_blank else time

    def _store(self, index: int, photons: np.ndarray) -> None:
        if not len(self._photons):
            self._photons = _zeros((self.capacity, *photons.shape), self.device)
        if self._photons.is_cpu:
            # After a copy of their own torch's threads spin, and take a core from the kernels.
            self._photons.numpy()[index] = photons
        else:
            self._photons[index].copy_(upload(torch.from_numpy(photons), self.device))

    def holds(self, time: int) -> bool:
        """Whether this frame has been pushed and not yet replaced."""
        held = self._held[time % self.capacity]
        return held is not None and held.time == time

    def is_usable(self, time: int) -> bool:
        """Whether this frame is held and says something about its neighbours."""
        return time >= 0 and self._usable_times.item(time % self.capacity) == time

    def frame(self, time: int) -> PreparedFrame:
        """What was pushed, less its photons."""
        held = self._held[time % self.capacity]
        assert held is not None and held.time == time
        return held.frame

    def photons(self, times: Sequence[int]) -> Tensor:
        """These frames as (frame, colour, Y, X). One frame is a view, valid until replaced."""
        slots = [time % self.capacity for time in times]
        if len(slots) == 1:
            return self._photons[slots[0], None]
        return self._photons.index_select(0, upload(torch.tensor(slots), self.device))

    def members(self, time: int, offsets: RingOffsets) -> list[list[int]]:
        """The usable frames in each ring round a frame."""
        rings = ([time + distance for distance in ring] for ring in offsets)
        return [[other for other in ring if self.is_usable(other)] for ring in rings]

    def moved_means(
        self, groups: Sequence[Sequence[int]], fields: Tensor, region: Region = WHOLE
    ) -> MovedMeans:
        """Average groups of frames along their fields, as `resampling.moved_means` does."""
        slots = [[time % self.capacity for time in group] for group in groups]
        return moved_means(self._photons, slots, fields, region)

    def rings(
        self, times: Sequence[int], offsets: RingOffsets, region: Region = WHOLE
    ) -> Rings | None:
        """The rings round each colour plane of these frames, or None if all are empty."""
        ring_numbers = np.repeat(np.arange(len(offsets)), [len(ring) for ring in offsets])
        distances = np.array([distance for ring in offsets for distance in ring], int)
        others = np.add.outer(times, distances)
        slots = others % self.capacity
        frame, member = np.nonzero((self._usable_times[slots] == others) & (others >= 0))
        members = np.zeros((len(times), len(offsets), self.capacity), "f4")
        members[frame, ring_numbers[member], slots[frame, member]] = 1
        if not members.any():
            return None
        weights = upload(torch.from_numpy(members), self.device)
        counts = weights.sum(2, keepdim=True)
        weights = weights / counts.clamp(min=1)
        photons = self._photons
        average = means_cpu.weighted_means if photons.is_cpu else plain_weighted_means
        means = average(photons, weights, widened(region, photons.shape[2:]))
        return Rings(means.flatten(0, 1), counts.repeat_interleave(photons.shape[1], 0)[..., None])


def plain_weighted_means(frames: Tensor, weights: Tensor, region: Region) -> Tensor:
    """Mix frames (slot, colour, Y, X) by (batch, ring, slot), into (batch, colour, ring, Y, X).

    One matrix product reads each frame once. Unlike running sums it cannot drift.
    """
    frames = frames[..., *region]
    means = weights.flatten(0, 1) @ frames.flatten(1)
    return means.view(*weights.shape[:2], *frames.shape[1:]).transpose(1, 2)


def _zeros(shape: tuple[int, ...], device: torch.device) -> Tensor:
    if device.type == "cpu":
        return torch.from_numpy(np.zeros(shape, "f4"))  # these cost nothing until written to
    return torch.zeros(shape, device=device)
