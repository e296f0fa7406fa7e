"""Denoising a dask array chunk by chunk, with the noise measured once."""

import uuid
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import dask.array as da
import numpy as np

from photoncraft.axes import Layout
from photoncraft.denoising.denoiser import Denoiser
from photoncraft.models.network import REACH

CHUNK_FRAMES = 64  # at least; each chunk also reads REACH frames on both sides


@dataclass(frozen=True)
class Job:
    """A denoiser's settings without its data, small enough to send to a worker."""

    layout: Layout
    options: dict[str, Any]

    @classmethod
    def of(cls, denoiser: Denoiser, device: str) -> "Job":
        options = {name: getattr(denoiser, name) for name in ("model", "noise", "strength", "pool")}
        return cls(denoiser.layout, options | {"dark": denoiser.pattern, "device": device, "cautious": False})

    def denoise(self, block: np.ndarray, spans: list[range], lead: int) -> np.ndarray:
        """The result for `spans` of the stack, from a block that starts `lead` frames earlier and may run on."""
        layout, channel, time = self.layout, self.layout.find("C"), self.layout.time
        channels = range(1) if channel is None else spans[channel]
        noise = self.options["noise"][channels.start * layout.colours : channels.stop * layout.colours]
        denoiser = Denoiser(block, axes=replace(layout, shape=block.shape), **self.options | {"noise": noise})
        out = np.empty([len(span) for span in spans], "f4")
        for key, values in denoiser.planes(None if time is None else range(lead, lead + len(spans[time]))):
            out[tuple(part - lead if axis == time else part for axis, part in enumerate(key))] = values  # type: ignore[operator]
        return out


def chunk_lengths(denoiser: Denoiser) -> tuple[tuple[int, ...], ...]:
    """Whole frames, runs of time, and one of everything else."""
    shape, time = denoiser.layout.shape, denoiser.layout.time
    chunks = [(length,) if axis in denoiser.frame_axes else (1,) * length for axis, length in enumerate(shape)]
    if time is not None:
        edges = np.linspace(0, shape[time], max(1, shape[time] // CHUNK_FRAMES) + 1).astype(int)
        chunks[time] = tuple(np.diff(edges).tolist())
    return tuple(chunks)


def denoise_chunks(denoiser: Denoiser, array: da.Array, device: str) -> da.Array:
    job, time, chunks = Job.of(denoiser, device), denoiser.layout.time, chunk_lengths(denoiser)
    depth = REACH if time is not None and len(chunks[time]) > 1 and denoiser.model.network.pools_time else 0
    edges = [list(accumulate(lengths, initial=0)) for lengths in chunks]

    def denoise_block(block: np.ndarray, block_id: tuple[int, ...] = ()) -> np.ndarray:
        spans = [range(cuts[number], cuts[number + 1]) for cuts, number in zip(edges, block_id, strict=True)]
        return job.denoise(block, spans, 0 if time is None else min(spans[time].start, depth))

    blocks = da.overlap.overlap(array.rechunk(chunks), {time or 0: depth}, "none")
    name, meta = f"photoncraft-{uuid.uuid4().hex}", np.empty((0,) * array.ndim, "f4")
    return da.map_blocks(denoise_block, blocks, chunks=chunks, meta=meta, name=name)
