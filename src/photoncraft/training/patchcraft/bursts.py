"""Input frames with their neighbours, drawn from stacks of any length into bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.data.regions import WHOLE
from photoncraft.data.stack import Movie
from photoncraft.device_thread import on_device
from photoncraft.motion.tracker import BLOCK, BlockMotion, MotionTracker
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.photons import PhotonConversion, PreparedFrame
from photoncraft.temporal.alignment import aligned_rings
from photoncraft.temporal.buffer import FrameBuffer
from photoncraft.temporal.reader import FrameReader, channels_of, track_motion
from photoncraft.temporal.rings import RingOffsets, Rings, extent, ring_offsets

FEWEST_BURSTS = 16
MOST_BURSTS = 256
RUN = 4  # consecutive inputs, which share their reading
WIDEST = 512  # pixels. Of a larger frame, each run takes a random part
MOST_BLOCKS = 8  # of a long movie that runs come from, since each one's motion must be measured


class Source(NamedTuple):
    """One movie to draw from."""

    number: int  # which of the user's stacks it is from
    movie: Movie
    conversion: PhotonConversion

    @property
    def lag(self) -> int:
        """The distance at which frames have independent noise."""
        return self.conversion.lag


@dataclass(frozen=True, eq=False)
class Burst:
    """An input frame, and neighbours that are aligned to it."""

    source: Source
    time: int
    origin: np.ndarray  # its top left corner in the frame
    noise: NoiseModel
    # Photons (channels, Y, X): the input, then the frames that targets come from, nearest first.
    frames: list[Tensor]
    rings: Rings | None  # from frames that targets never come from, so the two share no noise


class _Run(NamedTuple):
    source: Source
    times: range


def draw_bursts(
    sources: list[Source],
    pixels: int,
    length: int,
    pools_time: bool,
    channels: int,
    random: Generator,
    device: torch.device,
) -> Iterator[Burst | None]:
    """Draw bursts of `length` frames, with about `pixels` input pixels in all.

    None is yielded after each frame that is read, so that the caller can report and cancel.
    """
    area = np.mean([np.minimum(source.movie.frame_shape, WIDEST).prod() for source in sources])
    area /= sources[0].conversion.period ** 2
    planes = len(sources[0].conversion.planes) // channels
    wanted = int(np.clip(pixels / area / planes, FEWEST_BURSTS, MOST_BURSTS // planes))
    part: _Part | None = None
    for source, times in _runs(sources, math.ceil(wanted / RUN), random):
        spare = np.maximum(np.array(source.movie.frame_shape) - WIDEST, 0)
        origin = np.array([random.integers(room + 1) for room in spare])
        if part is None or part.source is not source or (part.origin != origin).any():
            part = _Part(source, origin, sources, device)
        # A model that pools time gets its targets from every other frame, and pools the rest.
        step = source.lag * (2 if pools_time else 1)
        distances = (source.lag + step * np.arange(length // 2)).tolist()
        offsets = ring_offsets("both" if pools_time else "none", source.lag, barred=distances)
        target_offsets = [sign * distance for distance in distances for sign in (-1, 1)]
        yield from part.bursts(times, target_offsets, offsets, channels)


def _runs(sources: list[Source], count: int, random: Generator) -> list[_Run]:
    """Spread runs evenly over the user's stacks, then over each one's movies and time."""
    runs = []
    numbers = sorted({source.number for source in sources})
    for number in numbers:
        own = [source for source in sources if source.number == number]
        movie = own[0].movie
        starts = _possible_starts(len(movie))
        possible = len(own) * len(starts)
        parts = math.prod(math.ceil(side / WIDEST) for side in movie.frame_shape)
        taken = min(math.ceil(count / len(numbers)), possible * parts)
        for index in ((np.arange(taken) + random.random()) / taken * possible).astype(int):
            start = starts[index % len(starts)]
            runs.append(_Run(own[index // len(starts)], range(len(movie))[start : start + RUN]))
    return runs


def _possible_starts(length: int) -> list[int]:
    blocks = np.unique(np.linspace(0, (length - 1) // BLOCK, MOST_BLOCKS).round().astype(int))
    spans = (range(block * BLOCK, min((block + 1) * BLOCK, length), RUN) for block in blocks)
    return [start for span in spans for start in span]


class _Part:
    """At most WIDEST pixels a side of a source, with its motion, which all channels tell of."""

    def __init__(
        self, source: Source, origin: np.ndarray, sources: list[Source], device: torch.device
    ) -> None:
        self.source = source
        self.origin = origin
        self._device = device
        top, left = origin
        crop = (slice(top, top + WIDEST), slice(left, left + WIDEST))
        self._reader = FrameReader(source.movie, source.conversion, "none", crop)
        keys = [channel.key for channel in channels_of(source.movie)]
        readers = [
            FrameReader(other.movie, other.conversion, "none", crop)
            for other in sources
            if other.number == source.number and other.movie.key in keys
        ]
        self._tracker: MotionTracker = track_motion(readers, False, device)

    def bursts(
        self, times: range, target_offsets: list[int], offsets: RingOffsets, channels: int
    ) -> Iterator[Burst | None]:
        length = len(self.source.movie)
        before, after = extent([*offsets, target_offsets])
        buffer = FrameBuffer(min(before + RUN + after, length), self._device)
        for time in range(max(times.start - before, 0), min(times.stop + after, length)):
            frame = self._reader.read(time)
            buffer.push(time, PreparedFrame(frame.photons, frame.is_blank))
            yield None
        copies: dict[int, Tensor] = {}  # the bursts of a still sample share their frames
        for time in filter(buffer.is_usable, times):
            motion = self._tracker.around(time)
            frames = on_device(self._device, _frames, buffer, time, motion, target_offsets, copies)
            if len(frames) < 2:
                continue
            rings = on_device(
                self._device, aligned_rings, buffer, [time], offsets, {time: motion}, WHOLE
            )
            noise = self.source.conversion.planes
            for first in range(0, len(noise), channels):
                planes = slice(first, first + channels)
                own_frames = [frame[planes] for frame in frames]
                own_rings = rings and Rings(rings.means[planes], rings.counts[planes])
                yield Burst(self.source, time, self.origin, noise[first], own_frames, own_rings)


def _frames(
    buffer: FrameBuffer,
    time: int,
    motion: BlockMotion,
    target_offsets: list[int],
    copies: dict[int, Tensor],
) -> list[Tensor]:
    """The input, and the frames that its targets come from, moved to where it lies."""
    others = [other for other in buffer.members(time, [target_offsets])[0] if other in motion.times]
    for member in (time, *others):
        if member not in copies:
            copies[member] = buffer.photons([member])[0].clone()
    in_place = [copies[other] for other in others]
    fields = motion.seen_from(time, others)
    if fields is None:
        return [copies[time], *in_place]
    moved, inside = buffer.moved_means([[other] for other in others], fields)
    # Where a frame has nothing to give, matching starts from the same place in it.
    return [copies[time], *torch.stack(in_place).lerp(moved, inside)]
