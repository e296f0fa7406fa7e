"""The checks as files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from photoncraft.checks.maps import frame_maps
from photoncraft.checks.summary import channel_movies
from photoncraft.checks.traces import computed, labelled_regions, trace
from photoncraft.inference.denoiser import Denoiser
from photoncraft.io.writing import writing
from photoncraft.progress import Task


def _map(denoiser: Denoiser, kind: str, position: tuple[int, ...]) -> np.ndarray:
    return frame_maps(denoiser, position)[kind]


def exporting(
    denoiser: Denoiser, prefix: Path, labels: np.ndarray | None, overwrite: bool
) -> Task[None]:
    """Write PREFIX_removed.tif, PREFIX_pooled.tif and, given labels, a CSV of traces for each channel."""
    for number, movie in enumerate(
        channel_movies(denoiser).values() if labels is not None else (), 1
    ):
        assert labels is not None
        traces = yield from trace(
            movie, computed(denoiser, movie), labelled_regions(labels, movie.frame_shape)
        )
        traces.save(Path(f"{prefix}_traces_channel{number}.csv"), overwrite=overwrite)
    for kind in ("removed", "pooled"):
        stack = denoiser.result(denoiser.lazily(partial(_map, denoiser, kind)))
        stack = replace(stack, record=stack.record | {"shows": kind})
        yield from writing(
            Path(f"{prefix}_{kind}.tif"), stack, axes=stack.axes, overwrite=overwrite
        )
