"""The checks of a whole stack, and their files, from one pass over its frames."""

import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from photoncraft.checks.findings import Summary
from photoncraft.checks.maps import KINDS, maps_of, unstabilised
from photoncraft.checks.summary import Examination, channel_movies
from photoncraft.checks.traces import Tracer, dark_level, labelled_regions
from photoncraft.files import check_writable
from photoncraft.inference.denoiser import Denoiser
from photoncraft.io.writing import writing
from photoncraft.progress import Progress, Task


def checking(
    denoiser: Denoiser,
    prefix: Path | None = None,
    labels: np.ndarray | None = None,
    overwrite: bool = False,
) -> Task[dict[str, Summary]]:
    """Summarise the middle movie of each channel, by its title.

    With a `prefix`, write PREFIX_removed.tif and PREFIX_pooled.tif of the whole stack and, with
    `labels` too, PREFIX_traces_channelN.csv in counts and PREFIX_dff_channelN.csv as dF/F. Labels
    are on the first frame, and follow the sample.
    """
    denoiser = unstabilised(denoiser)
    examinations = {
        title: Examination(denoiser, movie) for title, movie in channel_movies(denoiser).items()
    }
    if prefix is not None:
        yield from _exporting(denoiser, list(examinations.values()), prefix, labels, overwrite)
    summaries = {}
    for title, examination in examinations.items():
        summaries[title] = yield from examination.finishing()
    return summaries


def _exporting(
    denoiser: Denoiser,
    examinations: list[Examination],
    prefix: Path,
    labels: np.ndarray | None,
    overwrite: bool,
) -> Task[None]:
    tracers: dict[tuple[Path, Path], Tracer] = {}
    if labels is not None:
        for number, examination in enumerate(examinations, 1):
            movie = examination.movie
            regions = labelled_regions(labels, movie.frame_shape)
            shifts = (yield from denoiser.tracking(movie)) if denoiser.settings.align else None
            counts = Path(f"{prefix}_traces_channel{number}.csv")
            relative = Path(f"{prefix}_dff_channel{number}.csv")
            tracers[counts, relative] = Tracer(movie, regions, shifts=shifts)
    paths = {kind: Path(f"{prefix}_{kind}.tif") for kind in KINDS}
    for path in chain(*tracers, paths.values()):
        check_writable(path, overwrite=overwrite, inputs=denoiser.sources)
    with ExitStack() as scratch:
        # A writer pulls its own frames, so the maps wait for it on disk.
        maps = {}
        for kind in KINDS:
            file = scratch.enter_context(tempfile.TemporaryFile(dir=prefix.parent))
            maps[kind] = np.memmap(file, "f4", "w+", shape=denoiser.layout.shape)
        done = 0
        for movie, time, frame in scratch.enter_context(closing(denoiser.stream())):
            for kind, planes in maps_of(denoiser, movie, time, frame).items():
                maps[kind][movie.key_at(time)] = movie.in_stack_order(planes)
            for examination in examinations:
                if examination.movie.key == movie.key:
                    examination.see_whole(time, frame)
            for tracer in tracers.values():
                if tracer.movie.key == movie.key:
                    tracer.see(time, frame.values)
            done += frame.values.size
            yield Progress("Denoising", done, maps["removed"].size)
        for kind, path in paths.items():
            stack = denoiser.result(maps[kind])
            stack = replace(stack, record=stack.record | {"shows": kind})
            yield from writing(path, stack, axes=stack.axes, overwrite=overwrite)
    for (counts, relative), tracer in tracers.items():
        traces = tracer.traces(dark_level(denoiser, tracer.movie))
        traces.save(counts, overwrite=overwrite)
        traces.relative().save(relative, overwrite=overwrite)
