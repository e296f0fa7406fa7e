"""TIFF in all its dialects, read a page at a time."""

import math
import struct
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, TiffFile, TiffPageSeries

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io.arrangement import joined
from photoncraft.io.tiff_metadata import describe, ome_images, page_grid

DESCRIPTION = 270  # the tag
CUT_SHORT = "it is cut short: its header promises more data than it holds"


class _OpenTiff:
    """Closes the file when the last stack that reads it is gone."""

    def __init__(self, path: Path) -> None:
        # For old ScanImage files tifffile guesses where pages lie, and can miss the last. It must past 2 GB.
        with TiffFile(path) as probe:
            is_guessed = (
                probe.is_scanimage and not probe.is_bigtiff and probe.filehandle.size < 2**31
            )
        self.tiff, self.lock = (
            TiffFile(path, is_scanimage=False) if is_guessed else TiffFile(path),
            threading.Lock(),
        )
        weakref.finalize(self, self.tiff.close)

    def page(self, series: TiffPageSeries, number: int) -> np.ndarray:
        with self.lock:
            if series.dataoffset is None:
                page: Any = series[number]
                return page.asarray(maxworkers=1)
            dtype, size = self.tiff.byteorder + series.dtype.char, series.keyframe.size
            return series.keyframe.parent.filehandle.read_array(
                dtype, size, series.dataoffset + number * series.keyframe.nbytes
            )


def read_tiff(path: Path) -> list[Stack]:
    file = _OpenTiff(path)
    tiff = file.tiff
    if not tiff.pages:
        raise InputError(CUT_SHORT)
    _check_claims(tiff)
    images = ome_images(tiff)
    everything = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
    if (
        everything[0].kind in ("generic", "uniform")
        and images
        and len(tiff.pages) < _ome_planes(images)
    ):
        raise InputError(CUT_SHORT)
    stacks = [
        _stack(file, series, images[at] if at < len(images) else None)
        for at, series in enumerate(everything)
    ]
    # A program that appends frame after frame makes a series of each.
    is_appended = (
        everything[0].kind == "shaped" and everything[0].size == everything[0].keyframe.size
    )
    return joined(stacks, UNLABELLED if is_appended else "R") if is_appended or images else stacks


def _ome_planes(images: list[Any]) -> int:
    return sum(
        int(pixels.get("SizeT")) * int(pixels.get("SizeZ"))
        for image in images
        for pixels in image.findall("{*}Pixels")
    )


def _check_claims(tiff: TiffFile) -> None:
    """tifffile makes the best of a damaged file, which here would silently lose frames."""
    first, size = tiff.pages.first, tiff.filehandle.size
    claimed = (tiff.imagej_metadata or {}).get("images", 1) if not tiff.is_ome else 1
    if first.is_contiguous and claimed * first.nbytes > size:
        raise InputError(CUT_SHORT)
    if not first.is_contiguous and claimed > len(tiff.pages):
        raise InputError(CUT_SHORT)
    if (
        DESCRIPTION in _tag_codes(tiff) and DESCRIPTION not in first.tags
    ):  # OME keeps it at the very end
        raise InputError(CUT_SHORT)
    if tiff.is_scanimage or tiff.is_lsm:  # their chains of pages are not regular
        return
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise InputError(CUT_SHORT)


def _tag_codes(tiff: TiffFile) -> list[int]:
    """All that the first page lists, whether or not their values could be read."""
    handle, form = tiff.filehandle, tiff.tiff
    handle.seek(tiff.pages.first.offset)
    (count,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    return [
        struct.unpack_from(f"{form.byteorder}H", handle.read(form.tagsize))[0] for _ in range(count)
    ]


def _files_behind(series: TiffPageSeries) -> tuple[Path, ...]:
    """Checks on the way that every page is there."""
    key, handle = series.keyframe, series.keyframe.parent.filehandle
    if series.dataoffset is not None:
        if series.dataoffset + series.nbytes > handle.size:
            raise InputError(CUT_SHORT)
        return (Path(handle.path),)
    if len(series) * key.size < series.size:
        raise InputError(CUT_SHORT)
    paths = {}
    for page in series:
        if page is None:
            raise InputError(
                "some of its frames are missing: it is cut short, or a companion file is not beside it"
            )
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        is_too_small = (
            key.compression == 1 and 8 * sum(page.databytecounts) < key.size * key.bitspersample
        )
        if is_too_small or end > page.parent.filehandle.size:
            raise InputError(CUT_SHORT)
        paths[page.parent.filehandle.path] = True
    return tuple(map(Path, paths))


def _stack(file: _OpenTiff, series: TiffPageSeries, image: Any) -> Stack:
    sources, fields, shape = _files_behind(series), describe(file.tiff, series, image), series.shape
    split = next(
        at for at in range(len(shape) - 2, -1, -1) if math.prod(shape[at:]) == series.keyframe.size
    )
    grid, axes = np.arange(math.prod(shape[:split])).reshape(shape[:split]), series.axes
    if axes[:split] == "I" and (found := page_grid(file.tiff, grid.size)):
        grid, letters, fields["channel_names"] = found
        axes = (
            "".join(
                letter for letter, length in zip(letters, grid.shape, strict=True) if length > 1
            )
            + axes[split:]
        )
        grid = grid.squeeze()
    axes = axes.replace("Q", UNLABELLED).replace("I", UNLABELLED)
    has_alpha = bool(
        {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(series.keyframe.extrasamples)
    )
    if "S" in axes and (axes[-1] != "S" or (shape[-1] == 4 and not has_alpha)):
        # tifffile stores any 3 or 4 planes as colour unless told not to.
        axes = axes.replace(
            "S",
            UNLABELLED
            if series.kind == "shaped" and axes[-1] != "S"
            else "Q"
            if "C" in axes
            else "C",
        )
    full = (*grid.shape, *shape[split:])
    data = LazyArray(
        full,
        series.dtype,
        range(grid.ndim, len(full)),
        lambda index: file.page(series, int(grid[index])),
    )
    return Stack(data, axes, name=series.name or "", sources=sources, **fields)
