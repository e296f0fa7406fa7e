"""Walking one movie through a network: batches of frames, and tiles of large ones."""

import itertools
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from photoncraft.denoising.ahead import ahead
from photoncraft.denoising.frames import Frame, Units
from photoncraft.denoising.transfers import download
from photoncraft.denoising.window import Pool, Window, ring_offsets
from photoncraft.devices import Device, fall_back
from photoncraft.models.conservation import CELL, conserve
from photoncraft.models.network import Network
from photoncraft.stack import Movie

TILE, SMALLEST_TILE = 1280, 128  # pixels a side, without the halo
Region = tuple[slice, slice]
Piece = tuple[list[Frame], Callable[[], Tensor]]  # some frames, and their results on the way from the device
WHOLE = (slice(None), slice(None))


class Denoised(NamedTuple):
    """Each array is (colours, Y, X)."""

    values: np.ndarray
    pooled: np.ndarray | None = None  # the effective number of frames behind each pixel


class Runner:
    """A network on a device, with the largest pieces of work that have fitted there."""

    def __init__(self, network: Network, device: Device) -> None:
        self.network, self.tile = network, TILE
        self.move_to(device)

    def move_to(self, device: Device) -> None:
        network = self.network if device.torch.type == "cpu" else self.network.copy().to(device.torch)
        self.device, self.estimate = device, network.for_inference()
        self.batch_pixels = torch.get_num_threads() * 2**18 if device.torch.type == "cpu" else 2**22

    def batch(self, pixels: int) -> int:
        """Frames at a time: a multiple of the cores where there are that many."""
        count, cores = int(np.clip(self.batch_pixels // pixels, 1, 32)), torch.get_num_threads()
        return count - count % cores if count > cores else count

    def recover(self, error: RuntimeError, pixels: int) -> None:
        """Go on with a smaller batch, else a smaller tile, else the CPU."""
        is_memory = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
        if is_memory and self.batch(pixels) > 1:
            self.batch_pixels = self.batch(pixels) // 2 * pixels
        elif is_memory and self.tile > SMALLEST_TILE:
            self.tile //= 2
        elif self.device.torch.type != "cpu":
            self.tile = TILE
            self.move_to(fall_back(self.device.torch, error))
        else:
            raise error


class Engine:
    def __init__(self, movie: Movie, runner: Runner, units: Units, pool: Pool) -> None:
        self.movie, self.runner, self.units = movie, runner, units
        lag = max(noise.lag for noise in units.noise)
        self.offsets = ring_offsets(pool if runner.network.pools_time else "none", lag)
        self.pixels = int(np.prod(movie.frame_shape)) * len(units.noise)
        self._raw = lru_cache(2 * lag + 2)(movie.frame)  # gaps are filled from neighbours, which are then not read anew
        self._lock, self.window = threading.Lock(), self._new_window()

    def _new_window(self) -> Window:
        batch, device = self.runner.batch(self.pixels), self.runner.device.torch
        return Window(self._read, len(self.movie), self.units, self.offsets, batch, device)

    def _read(self, time: int) -> Frame:
        nearest = [
            time + offset for ring in self.offsets[:2] for offset in ring if 0 <= time + offset < len(self.movie)
        ]
        return self.units.prepare(self._raw(time), lambda: map(self._raw, nearest))

    def frame(self, time: int, region: Region = WHOLE) -> Denoised:
        """One frame, or a region of it."""
        with self._lock:
            return self._launch(range(time, time + 1), region, with_pooled=True)()[0]

    def stream(self, times: range) -> Generator[np.ndarray]:
        """Consecutive frames. The next ones are read, and on a GPU computed, while these come back."""
        needed = self.window.times_for(times)
        reads = ahead(((time, self._read(time)) for time in needed), depth=self.runner.batch(self.pixels))
        with closing(reads):
            next_read, waiting = needed.start, None
            while times or waiting:
                batch, launched = times[: self.runner.batch(self.pixels)], None
                if batch:
                    for time, frame in itertools.islice(reads, max(0, self.window.times_for(batch).stop - next_read)):
                        self._attempt(lambda time=time, frame=frame: self.window.load(time, frame))  # type: ignore[misc]
                        next_read = time + 1
                    launched = self._launch(batch, WHOLE, with_pooled=False)
                if self.runner.device.torch.type == "cpu" and not waiting:
                    waiting, launched = launched, None
                yield from (denoised.values for denoised in (waiting() if waiting else ()))
                times, waiting = times[len(batch) :], launched

    def _attempt(self, work: Callable[[], object]) -> bool:
        try:
            with torch.no_grad():
                work()
            return True
        except RuntimeError as error:
            self.runner.recover(error, self.pixels)
            self.window = self._new_window()
            return False

    def _launch(self, times: range, region: Region, with_pooled: bool) -> Callable[[], list[Denoised]]:
        """Start the work, in smaller pieces if memory runs out. The result waits for the device."""
        if self.window.device != self.runner.device.torch:  # another movie's failure has moved the work
            self.window = self._new_window()
        pieces: list[Piece] = []
        while rest := times[sum(len(frames) for frames, _ in pieces) :][: self.runner.batch(self.pixels)]:
            self._attempt(lambda: pieces.append(self._compute(rest, region, with_pooled)))

        def collect() -> list[Denoised]:
            results = (pair for frames, planes in pieces for pair in zip(frames, planes().numpy(), strict=True))
            return [Denoised(self.units.restore(frame, region, values), *rest) for frame, (values, *rest) in results]

        return collect

    def _compute(self, times: Sequence[int], region: Region, with_pooled: bool) -> Piece:
        network, window = self.runner.network, self.window
        window.cover(times)
        # Conservation looks about two halos wide, so a region is worked out with that much round it.
        area = [_widened(part, n, 2 * network.halo) for part, n in zip(region, self.movie.frame_shape, strict=True)]
        frames = window.centres(times)
        estimate, pooled = torch.empty_like(frames), torch.ones_like(frames) if with_pooled else None
        for core in itertools.product(*(_split(part, self.runner.tile) for part in area)):
            rows, columns = (_widened(part, n, network.halo) for part, n in zip(core, frames.shape[2:], strict=True))
            tile, inner = frames[..., rows, columns], (..., _within(core[0], rows), _within(core[1], columns))
            batch = tile.reshape(-1, network.channels, *tile.shape[2:])
            photons, share = self.runner.estimate(batch, window.rings(times, rows, columns))
            estimate[..., core[0], core[1]] = photons.reshape(tile.shape)[inner]
            if pooled is not None and share is not None:
                pooled[..., core[0], core[1]] = 1 / share.reshape(tile.shape)[inner]
        frames, estimate = frames[..., area[0], area[1]], estimate[..., area[0], area[1]]
        counts = self.units.counts(conserve(frames, estimate) if network.conserves_photons else estimate)
        planes = counts[:, None] if pooled is None else torch.stack([counts, pooled[..., area[0], area[1]]], 1)
        spans = (slice(*part.indices(n)[:2]) for part, n in zip(region, self.movie.frame_shape, strict=True))
        rows, columns = map(_within, spans, area)
        planes = planes[..., rows, columns]
        return [window.frame(time) for time in times], download(planes)


def _widened(part: slice, length: int, margin: int) -> slice:
    """It starts on a multiple of every grid in the model, so a tile's coarse pixels are the whole frame's."""
    start, stop, _ = part.indices(length)
    return slice(max(start - margin, 0) // CELL * CELL, min(stop + margin, length))


def _split(part: slice, longest: int) -> Iterator[slice]:
    edges = np.linspace(part.start, part.stop, -(-(part.stop - part.start) // longest) + 1).astype(int)
    return itertools.starmap(slice, itertools.pairwise(edges.tolist()))


def _within(inner: slice, outer: slice) -> slice:
    return slice(inner.start - outer.start, inner.stop - outer.start)
