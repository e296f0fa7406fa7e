"""Input frames with their neighbours, drawn from stacks of any length into bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from photoncraft.data.stack import Movie
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.photons import PhotonConversion, PreparedFrame
from photoncraft.temporal.buffer import FrameBuffer
from photoncraft.temporal.rings import Rings, extent, ring_offsets

MOST_BURSTS, FEWEST_BURSTS, RUN = 256, 16, 4  # a run of consecutive inputs shares its reading
WIDEST = 512  # of a larger frame, each run takes a random part


class Source(NamedTuple):
    number: int  # which of the user's stacks it is from
    movie: Movie
    units: PhotonConversion

    @property
    def lag(self) -> int:
        return max(noise.lag for noise in self.units.noise)


@dataclass(frozen=True, eq=False)
class Burst:
    source: Source
    time: int
    origin: np.ndarray  # its top left corner in the frame
    noise: NoiseModel
    frames: list[
        Tensor
    ]  # photons (channels, Y, X): the input, then the frames that targets come from, nearest first
    rings: Rings | None  # from frames that targets never come from, so that the two share no noise


def draw_bursts(
    sources: list[Source], pixels: int, length: int, pools_time: bool, channels: int, random: Generator,
    device: torch.device,
) -> Iterator[Burst | None]:  # fmt: skip
    """Bursts of `length` frames with about `pixels` input pixels in all. None is a pause for breath."""
    area = np.mean([np.minimum(source.movie.frame_shape, WIDEST).prod() for source in sources])
    planes = len(sources[0].units.noise) // channels
    wanted = int(np.clip(pixels / area / planes, FEWEST_BURSTS, MOST_BURSTS // planes))
    for source, times in _runs(sources, math.ceil(wanted / RUN), random):
        step = source.lag * (2 if pools_time else 1)
        distances = source.lag + step * np.arange(length // 2)
        offsets = ring_offsets(
            "both" if pools_time else "none", source.lag, barred=distances.tolist()
        )
        yield from _read_run(
            source, times, np.outer(distances, (-1, 1)).ravel(), offsets, channels, random, device
        )


def _runs(sources: list[Source], count: int, random: Generator) -> list[tuple[Source, range]]:
    """Spread evenly over the user's stacks, then over each one's movies and time."""
    chosen = []
    numbers = sorted({source.number for source in sources})
    for number in numbers:
        own = [source for source in sources if source.number == number]
        each = math.ceil(len(own[0].movie) / RUN)
        parts = math.prod(math.ceil(side / WIDEST) for side in own[0].movie.frame_shape)
        share = min(math.ceil(count / len(numbers)), len(own) * each * parts)
        for at in ((np.arange(share) + random.random()) / share * len(own) * each).astype(int):
            source, start = own[at // each], at % each * RUN
            chosen.append((source, range(start, min(start + RUN, len(source.movie)))))
    return chosen


def _read_run(
    source: Source, times: range, lags: np.ndarray, offsets: list[list[int]], channels: int, random: Generator,
    device: torch.device,
) -> Iterator[Burst | None]:  # fmt: skip
    origin = np.array(
        [random.integers(max(side - WIDEST, 0) + 1) for side in source.movie.frame_shape]
    )
    rows, columns = (slice(start, start + WIDEST) for start in origin)

    before, after = extent([*offsets, lags.tolist()])
    needed = range(max(times.start - before, 0), min(times.stop + after, len(source.movie)))
    buffer = FrameBuffer(min(before + RUN + after, len(source.movie)), device)
    for time in needed:
        frame = source.units.prepare(source.movie.frame(time)[:, rows, columns])
        buffer.push(time, PreparedFrame(frame.photons, frame.is_blank))
        yield None
    frames = {
        time: buffer.photons([time])[0].clone()
        for time in range(times[0] + lags.min(), times[-1] + lags.max() + 1)
        if buffer.is_usable(time)
    }
    for time in times:
        members = [at for at in time + np.r_[0, lags] if at in frames]
        if time not in frames or len(members) < 2:
            continue
        rings = buffer.rings([time], offsets)
        for first in range(0, len(source.units.noise), channels):
            planes = slice(first, first + channels)
            own = rings and Rings(rings.means[planes], rings.counts[planes])
            yield Burst(
                source,
                time,
                origin,
                source.units.noise[first],
                [frames[at][planes] for at in members],
                own,
            )
