"""The sliding window of frames that pooling over time draws on."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from photoncraft.denoising.frames import Frame, Units
from photoncraft.denoising.transfers import upload
from photoncraft.models.network import REACH, RINGS, Rings

Pool = Literal["both", "past", "none"]
POOLS: tuple[Pool, ...] = ("both", "past", "none")


def ring_offsets(pool: Pool, step: int, barred: Sequence[int] = ()) -> list[list[int]]:
    """The frames in each ring, relative to the centre, when frames `step` apart have independent noise.

    Frames at a `barred` distance are passed over, and the next ones take their places.
    """
    signs = {"both": (-1, 1), "past": (-1, 0), "none": (0, 0)}[pool]
    usable = [distance for distance in range(step, REACH + step * len(barred) + 1, step) if distance not in barred]
    distances = [usable[near - 1 : far] for near, far in RINGS]
    return [[sign * distance for distance in ring if sign] for ring in distances for sign in signs]


def _zeros(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """NumPy's cost nothing until they are written to."""
    return torch.from_numpy(np.zeros(shape, "f4")) if device.type == "cpu" else torch.zeros(shape, device=device)


class Window:
    """Holds the photons of a run of frames on the device. A frame is read and converted once, then reused."""

    def __init__(
        self, read: Callable[[int], Frame], length: int, units: Units, offsets: list[list[int]], batch: int,
        device: torch.device, reach: int = 0,
    ) -> None:  # fmt: skip
        self.read, self.length, self.units, self.offsets, self.device = read, length, units, offsets, device
        every = [-reach, reach, *(offset for ring in offsets for offset in ring)]
        self.before, self.after = -min(every), max(every)
        self.slots = min(length, self.before + batch + self.after)
        self.held: list[tuple[int, Frame] | None] = [None] * self.slots
        self.photons = torch.empty(0)

    def times_for(self, centres: Sequence[int]) -> range:
        return range(max(centres[0] - self.before, 0), min(centres[-1] + self.after + 1, self.length))

    def holds(self, time: int) -> bool:
        held = self.held[time % self.slots]
        return held is not None and held[0] == time

    def load(self, time: int, frame: Frame) -> None:
        if not len(self.photons):
            self.photons = _zeros((self.slots, *frame.counts.shape), self.device)
        slot = self.photons[time % self.slots]
        if slot.is_cpu:  # in NumPy: after an operation torch's threads spin, and would take a core from the kernels
            zero, photon = self.units.line
            np.divide(frame.counts - zero, photon, out=slot.numpy())
        else:
            slot[:] = self.units.photons(upload(torch.from_numpy(frame.counts), self.device))
        self.held[time % self.slots] = time, frame._replace(counts=frame.counts[:0].copy())

    def cover(self, centres: Sequence[int]) -> None:
        for time in self.times_for(centres):
            if not self.holds(time):
                self.load(time, self.read(time))

    def frame(self, time: int) -> Frame:
        held = self.held[time % self.slots]
        assert held is not None and held[0] == time
        return held[1]

    def centres(self, times: Sequence[int]) -> Tensor:
        """It may be a view, which lasts until the window moves on."""
        planes = [self.photons[time % self.slots] for time in times]
        return torch.stack(planes) if len(planes) > 1 else planes[0][None]

    def rings(self, times: Sequence[int], rows: slice, columns: slice) -> Rings | None:
        """The ring means of each frame and colour plane, by one matrix product that reads each neighbour once."""
        members = np.zeros((len(times), len(self.offsets), self.slots), "f4")
        for index, time in enumerate(times):
            for ring, offsets in enumerate(self.offsets):
                neighbours = [time + offset for offset in offsets if 0 <= time + offset < self.length]
                members[index, ring, [t % self.slots for t in neighbours if not self.frame(t).is_blank]] = 1
        if not members.any():
            return None
        weights = torch.from_numpy(members).to(self.device, non_blocking=True)
        counts, part = weights.sum(2, keepdim=True), self.photons[..., rows, columns]
        means = ((weights / counts.clamp(min=1)).flatten(0, 1) @ part.flatten(1)).view(len(times), -1, *part.shape[1:])
        return Rings(means.transpose(1, 2).flatten(0, 1), counts.repeat_interleave(part.shape[1], 0)[..., None])
