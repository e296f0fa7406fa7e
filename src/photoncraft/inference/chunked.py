"""Denoising chunk by chunk, under dask or on a cluster, with the noise measured once."""

import itertools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import dask.array as da
import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import Key
from photoncraft.inference.denoiser import Denoiser
from photoncraft.inference.stabilising import stabilised
from photoncraft.inference.volume import DEPTH_REACH
from photoncraft.motion.tracker import BLOCK
from photoncraft.progress import finish
from photoncraft.sensor.detector import Detector
from photoncraft.settings import DenoiseSettings

# Time is cut, and overlaps, by whole blocks of motion, so a chunk has the blocks of a whole run.
CHUNK_FRAMES = BLOCK
CHUNK_PLANES = 8  # of a volume over time. Fewer would pool mostly the planes beyond it
Chunk = tuple[range, ...]  # a part of the result: its indices on each axis


@dataclass(frozen=True)
class Job:
    """A denoiser without its data, small enough to send to a worker."""

    layout: Layout
    settings: DenoiseSettings
    detector: Detector
    whole_axes: list[int]  # those of a frame, and the channels, which share their motion
    overlaps: dict[int, int]  # by axis, the neighbours that a chunk needs on each side
    # For stabilising, which needs all earlier frames: each sample's shifts, by its first index.
    shifts: dict[tuple[int, ...], np.ndarray]

    @classmethod
    def of(cls, denoiser: Denoiser) -> Self:
        """The job of denoising this denoiser's whole stack."""
        layout = denoiser.layout
        overlaps = {}
        if denoiser.model.pools_time and denoiser.settings.pool != "none":
            if layout.pooled_axis is not None:
                overlaps[layout.pooled_axis] = CHUNK_FRAMES
            if layout.time is not None and layout.depth is not None:
                overlaps[layout.depth] = DEPTH_REACH
        channel_axis = layout.find("C")
        job = cls(
            layout=layout,
            settings=replace(denoiser.settings, noise=None, dark=None, stabilise=False),
            detector=denoiser.detector,
            whole_axes=[*denoiser.frame_axes, *([] if channel_axis is None else [channel_axis])],
            overlaps=overlaps,
            shifts={},
        )
        for movie in denoiser.movies() if denoiser.settings.stabilise else ():
            sample = job._sample_at(movie.key, [0] * len(layout.shape))
            if sample not in job.shifts:
                job.shifts[sample] = finish(denoiser.tracking(movie))
        return job

    def spans(self) -> list[list[range]]:
        """How each axis is cut. The last span takes what is left over."""
        spans = []
        for axis, length in enumerate(self.layout.shape):
            if axis in self.whole_axes:
                step = length
            elif axis == self.layout.pooled_axis:
                step = CHUNK_FRAMES
            else:
                step = CHUNK_PLANES if axis in self.overlaps else 1
            edges = [*range(0, max(length - step, 0) + 1, step), length]
            spans.append([range(start, stop) for start, stop in itertools.pairwise(edges)])
        return spans

    def chunks(self) -> list[Chunk]:
        """Every part of the result."""
        return list(itertools.product(*self.spans()))

    def input_key(self, chunk: Chunk) -> tuple[slice, ...]:
        """The part of the raw stack that a chunk is made from."""
        key = [slice(span.start, span.stop) for span in chunk]
        for axis, overlap in self.overlaps.items():
            key[axis] = slice(max(chunk[axis].start - overlap, 0), chunk[axis].stop + overlap)
        return tuple(key)

    def denoise(self, block: np.ndarray, chunk: Chunk) -> np.ndarray:
        """Make a chunk of the result from the raw block at its `input_key`."""
        denoiser = Denoiser.from_settings(block, self.settings, self.detector)
        corner = [part.start for part in self.input_key(chunk)]
        wanted = [
            range(span.start - start, span.stop - start)
            for span, start in zip(chunk, corner, strict=True)
        ]
        axis = self.layout.pooled_axis
        depth = self.layout.depth
        movies = [
            movie
            for movie in denoiser.movies()
            if depth in (None, axis) or movie.key[depth] in wanted[depth]
        ]
        clean = np.empty(block.shape, "f4")
        for movie, time, denoised in denoiser.stream(
            None if axis is None else wanted[axis], movies=movies
        ):
            values = denoised.values
            if self.shifts and axis is not None:
                shift = self.shifts[self._sample_at(movie.key, corner)][corner[axis] + time]
                values = stabilised(values, shift, denoiser.period(movie))
            clean[movie.key_at(time)] = movie.in_stack_order(values)
        return clean[tuple(slice(span.start, span.stop) for span in wanted)].copy()

    def _sample_at(self, key: Key, corner: Sequence[int]) -> tuple[int, ...]:
        """Which sample of the whole stack a movie shows, in a block that starts at `corner`."""
        within = (self.layout.pooled_axis, *self.whole_axes)
        return tuple(
            start + part if isinstance(part, int) and axis not in within else 0
            for axis, (part, start) in enumerate(zip(key, corner, strict=True))
        )


def denoise_chunks(denoiser: Denoiser) -> da.Array:
    """The lazy result of a denoiser whose data is a dask array."""
    job = Job.of(denoiser)
    spans = job.spans()
    lengths = tuple(tuple(len(span) for span in axis) for axis in spans)
    overlaps = {axis: overlap for axis, overlap in job.overlaps.items() if len(spans[axis]) > 1}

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
