"""Denoising chunk by chunk, under dask or on a cluster, with the noise measured once."""

import itertools
import uuid
from dataclasses import dataclass, replace
from typing import Self

import dask.array as da
import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.inference.denoiser import Denoiser
from photoncraft.noise.detector import Detector
from photoncraft.settings import DenoiseSettings
from photoncraft.temporal.rings import REACH

FEWEST_CHUNK_FRAMES = 64  # fewer would read mostly neighbours
Chunk = tuple[range, ...]  # a part of the result: its indices on each axis


@dataclass(frozen=True)
class Job:
    """A denoiser without its data, small enough to send to a worker."""

    layout: Layout
    settings: DenoiseSettings
    detector: Detector
    frame_axes: list[int]
    overlap: int  # the neighbouring frames that a chunk needs on each side

    @classmethod
    def of(cls, denoiser: Denoiser) -> Self:
        """The job of denoising this denoiser's whole stack."""
        return cls(
            layout=denoiser.layout,
            settings=replace(denoiser.settings, noise=None, dark=None),
            detector=denoiser.detector,
            frame_axes=denoiser.frame_axes,
            overlap=REACH if denoiser.model.pools_time else 0,
        )

    def spans(self) -> list[list[range]]:
        """How each axis is cut: into whole frames, runs of time, and one of everything else."""
        spans = []
        for axis, length in enumerate(self.layout.shape):
            if axis in self.frame_axes:
                count = 1
            elif axis == self.layout.pooled_axis:
                count = max(1, length // FEWEST_CHUNK_FRAMES)
            else:
                count = length
            edges = [length * number // count for number in range(count + 1)]
            spans.append([range(start, stop) for start, stop in itertools.pairwise(edges)])
        return spans

    def chunks(self) -> list[Chunk]:
        """Every part of the result."""
        return list(itertools.product(*self.spans()))

    def input_key(self, chunk: Chunk) -> tuple[slice, ...]:
        """The part of the raw stack that a chunk is made from."""
        key = [slice(span.start, span.stop) for span in chunk]
        if (axis := self.layout.pooled_axis) is not None:
            start = max(chunk[axis].start - self.overlap, 0)
            key[axis] = slice(start, chunk[axis].stop + self.overlap)
        return tuple(key)

    def denoise(self, block: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Make a chunk of the result from the raw block at its `input_key`."""
        channel_axis = self.layout.find("C")
        span = range(1) if channel_axis is None else chunk[channel_axis]
        channels = range(span.start * self.layout.colours, span.stop * self.layout.colours)
        denoiser = Denoiser.from_settings(block, self.settings, self.detector.of_channels(channels))
        wanted = tuple(
            slice(span.start - part.start, span.stop - part.start)
            for span, part in zip(chunk, self.input_key(chunk), strict=True)
        )
        axis = self.layout.pooled_axis
        times = None if axis is None else range(wanted[axis].start, wanted[axis].stop)
        clean = np.empty(block.shape, "f4")
        for key, values in denoiser.planes(times):
            clean[key] = values
        return clean[wanted].copy()


def denoise_chunks(denoiser: Denoiser) -> da.Array:
    """The lazy result of a denoiser whose data is a dask array."""
    job = Job.of(denoiser)
    spans = job.spans()
    lengths = tuple(tuple(len(span) for span in axis) for axis in spans)
    axis = job.layout.pooled_axis
    overlaps = {axis: job.overlap} if axis is not None and len(spans[axis]) > 1 else {}

    def denoise_block(block: np.ndarray, block_id: tuple[int, ...] = ()) -> np.ndarray:
        chunk = tuple(cuts[number] for cuts, number in zip(spans, block_id, strict=True))
        return job.denoise(block, chunk)

    raw = da.asarray(denoiser.stack.data).rechunk(lengths)
    return da.map_blocks(
        denoise_block,
        da.overlap.overlap(raw, overlaps, "none"),
        chunks=lengths,
        meta=np.empty((0,) * raw.ndim, "f4"),
        name=f"photoncraft-{uuid.uuid4().hex}",  # or dask would hash the model for a name
    )
