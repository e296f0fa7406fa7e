"""One TIFF file, in whichever dialect, read a page at a time."""

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from tifffile import TiffFile, TiffPageSeries

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io import ome_tiff, tiff_metadata
from photoncraft.io.arrangement import joined
from photoncraft.io.assembly import Plan, assemble, blank_plane, places_in_order
from photoncraft.io.failures import CUT_SHORT, check_plane_count, naming, whole_number
from photoncraft.io.instruments import micro_manager, scanimage
from photoncraft.io.looks import Fields
from photoncraft.io.tiff_pages import IS_GROWING, TiffSet, check_page, samples_labelled
from photoncraft.io.tiff_unlisted import read_unlisted


def read_tiff(path: Path) -> list[Stack]:
    """Every series in one file, whatever other files its metadata may speak of."""
    tiffs = TiffSet()
    tiffs.count(path)
    try:
        with naming(path):
            return _read_dialect(tiffs, path)
    except InputError:
        if not IS_GROWING.get():
            raise
        return _read_pages(tiffs, path, {})  # its description may be written last


def _read_pages(tiffs: TiffSet, path: Path, fields: Fields) -> list[Stack]:
    """The pages in their order, along an unlabelled axis."""
    pages = [(path, index) for index in range(tiffs.count(path))]
    places = places_in_order(len(pages), [len(pages)])
    return tiffs.stacks(Plan(UNLABELLED, [len(pages)]), places, pages, fields)


def _read_dialect(tiffs: TiffSet, path: Path) -> list[Stack]:
    tiff = tiffs.file(path)
    if tiff.pages.first.is_scanimage:
        return scanimage.read_files([path])
    stacks = micro_manager.read_if_own(path, tiffs)
    if stacks:
        return stacks
    description = ome_tiff.description_in(path) if tiff.is_ome else None
    if description is not None:
        return _read_ome(description, tiffs, path)
    if tiff.is_imagej:
        return _read_imagej(tiffs, path)
    return read_unlisted(tiffs, path) or _read_plain(tiffs, path)


def _read_ome(description: ome_tiff.Description, tiffs: TiffSet, path: Path) -> list[Stack]:
    tiff = tiffs.file(path)
    first = tiff.pages.first
    images = description.images
    if not images:
        # Its other tags are no guide: those of Prairie View always say 99 µm.
        note = "has no calibration, as the file that describes it is missing or damaged"
        return _read_pages(tiffs, path, {"notes": (note,)})
    ome_tiff.check_claims(description)
    if ome_tiff.describes_pages(description, first.imagelength, first.imagewidth):
        stacks = ome_tiff.read_ome(description)
        if stacks:
            return stacks
    stacks = []
    for index, series in enumerate(_full_series(tiff)):
        is_described = series.kind == "ome" and len(tiff.series) == len(images)
        fields = ome_tiff.describe_image(images[index]) if is_described else {}
        stacks += _read_series(tiffs, series, fields)
    return joined(stacks, "R")


def _read_imagej(tiffs: TiffSet, path: Path) -> list[Stack]:
    tiff = tiffs.file(path)
    imagej = tiff.imagej_metadata or {}
    first = tiff.pages.first
    fields = tiff_metadata.from_imagej(tiff)
    planned = tiff_metadata.imagej_sizes(tiff)
    sizes = list(planned.values())
    claimed = whole_number(imagej.get("images"))
    check_plane_count(max(claimed, math.prod(sizes)))
    count = tiffs.count(path)
    if 1 < count < claimed == math.prod(sizes):  # its chain of pages is whole, so it was stopped
        pages = [(path, index) for index in range(count)]
        plan = Plan("".join(planned), sizes)
        stacks = tiffs.stacks(plan, places_in_order(count, sizes), pages, fields)
    elif not (stacks := read_unlisted(tiffs, path)):
        # Past 4 GB, ImageJ lists one page and lets the others follow it.
        room = (tiff.filehandle.size - first.dataoffsets[0]) // first.nbytes
        if claimed > max(count, room if first.is_contiguous else 0):
            raise InputError(CUT_SHORT)
        stacks = [
            stack for series in _full_series(tiff) for stack in _read_series(tiffs, series, fields)
        ]
    if tiff_metadata.has_signed_offset(tiff):
        return [_signed(stack) for stack in stacks]
    return stacks


def _signed(stack: Stack) -> Stack:
    """The values that ImageJ shows and measures, in place of those that it stores."""
    stored = stack.data
    assert isinstance(stored, LazyArray)

    def fetch(index: tuple[int, ...]) -> np.ndarray:
        return stored.fetch(index).astype("i4") - tiff_metadata.SIGNED_OFFSET

    return replace(stack, data=LazyArray(stored.shape, "i2", stored.whole, fetch))


def _read_plain(tiffs: TiffSet, path: Path) -> list[Stack]:
    tiff = tiffs.file(path)
    page = tiff.pages.first
    claimed = _claimed_pixels(page.shaped_description or "")
    check_plane_count(claimed // page.size)
    if IS_GROWING.get() and (claimed == page.size or not (page.description or tiff.is_lsm)):
        return _read_pages(tiffs, path, tiff_metadata.describe(tiff, page))  # as below, but quick
    everything = _full_series(tiff)
    stacks = []
    for series in everything:
        stacks += _read_series(tiffs, series, tiff_metadata.describe(tiff, series.keyframe))
    # A program that appends frame after frame makes a series of each.
    first = everything[0]
    is_appended = first.kind == "shaped" and first.size == first.keyframe.size
    return joined(stacks, UNLABELLED) if is_appended else stacks


def _claimed_pixels(description: str) -> int:
    """By the shape that tifffile writes into a description."""
    shape = re.search(r"shape\W+([\d, ]+)", description)
    lengths = re.findall(r"\d+", shape[1]) if shape else []
    return math.prod(map(whole_number, lengths))


def _full_series(tiff: TiffFile) -> list[TiffPageSeries]:
    """All but thumbnails."""
    if not tiff.series:
        raise InputError("it holds no images")
    return [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series


def _read_series(tiffs: TiffSet, series: TiffPageSeries, fields: Fields) -> list[Stack]:
    """A series as tifffile has understood it."""
    key = series.keyframe
    check_page(key)
    shape = series.shape
    splits = [at for at in range(len(shape) - 1) if math.prod(shape[at:]) == key.size]
    if not splits:
        raise InputError("its header does not fit its pages")
    grid_shape = shape[: splits[-1]]
    check_plane_count(math.prod(grid_shape))
    axes = series.axes.replace("Q", UNLABELLED).replace("I", UNLABELLED)
    axes = samples_labelled(axes, key, "C" in axes)
    fields = {"name": series.name or ""} | fields
    count = _count_pages(series)

    def read(number: int) -> np.ndarray:
        with tiffs.lock:
            return _page_of(series, number).reshape(shape[len(grid_shape) :])

    if count < math.prod(grid_shape):  # the file is whole, so the acquisition was stopped
        plane = blank_plane(shape[len(grid_shape) :], series.dtype)
        like = Stack(plane, axes[len(grid_shape) :], **fields)
        plan = Plan(axes[: len(grid_shape)], grid_shape)
        return assemble(plan, places_in_order(count, grid_shape), read, like)
    numbers = np.arange(math.prod(grid_shape)).reshape(grid_shape)
    plane_axes = range(len(grid_shape), len(shape))
    data = LazyArray(shape, series.dtype, plane_axes, lambda index: read(int(numbers[index])))
    return [Stack(data, axes, **fields)]


def _count_pages(series: TiffPageSeries) -> int:
    """Checks on the way that the pixels of each are there."""
    if series.dataoffset is not None:
        if series.dataoffset + series.nbytes > series.keyframe.parent.filehandle.size:
            raise InputError(CUT_SHORT)
        return series.size // series.keyframe.size
    for page in series:
        if page is None:
            raise InputError("some of its frames are missing")
        check_page(page)
    return len(series)


def _page_of(series: TiffPageSeries, number: int) -> np.ndarray:
    key = series.keyframe
    if series.dataoffset is None:
        page = series[number]
        assert page is not None
        return page.asarray(maxworkers=1)
    dtype = key.parent.byteorder + series.dtype.char
    offset = series.dataoffset + number * key.nbytes
    return key.parent.filehandle.read_array(dtype, key.size, offset)
