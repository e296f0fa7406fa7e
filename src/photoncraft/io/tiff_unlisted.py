"""A TIFF that lists only its first page so far, and whose other planes follow it with no header.

ImageJ and tifffile both write the pixels first, and the list of pages when they close the file.
"""

import json
import math
from pathlib import Path

import numpy as np
from tifffile import TiffFile

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.lazy import stacked
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io import tiff_metadata
from photoncraft.io.assembly import blank_plane
from photoncraft.io.failures import CUT_SHORT, check_plane_count
from photoncraft.io.tiff_pages import IS_GROWING, TiffSet, samples_labelled

NEVER_CLOSED = "was never closed by the program that wrote it"


def read_unlisted(tiffs: TiffSet, path: Path) -> list[Stack]:
    """The planes of a file that was not closed. Nothing for any other file."""
    tiff = tiffs.file(path)
    first = tiff.pages.first
    if tiffs.count(path) > 1 or not first.is_final or first.subifds:
        return []
    start = first.dataoffsets[0]
    room, rest = divmod(tiff.filehandle.size - start, first.nbytes)
    if room < 2 or any(tag.valueoffset > start for tag in first.tags):
        return []
    axes, shape = _claimed(tiff)
    claimed = math.prod(shape)
    if IS_GROWING.get() and room < claimed:
        shape[0] = room // math.prod(shape[1:])
    elif first.software == "tifffile.py" and room >= 2 * claimed:  # it claims its first write only
        if (rest or room % claimed) and not IS_GROWING.get():
            raise InputError(CUT_SHORT)
        axes = UNLABELLED + axes
        shape = [room // claimed, *shape]
    else:
        return []
    check_plane_count(room)
    assert first.dtype is not None
    dtype = tiff.byteorder + first.dtype.char

    def read(index: tuple[int, ...]) -> np.ndarray:
        offset = start + int(np.ravel_multi_index(index, shape)) * first.nbytes
        with tiffs.lock:
            return tiff.filehandle.read_array(dtype, first.size, offset).reshape(first.shape)

    data = stacked(shape, blank_plane(first.shape, first.dtype), read)
    axes += samples_labelled(first.axes, first, "C" in axes)
    return [Stack(data, axes, **tiff_metadata.describe(tiff, first)).noting(NEVER_CLOSED)]


def _claimed(tiff: TiffFile) -> tuple[str, list[int]]:
    """The letters and lengths of the axes that the description has besides a page's own."""
    first = tiff.pages.first
    letters = ""
    lengths = []
    if tiff.is_imagej:
        sizes = tiff_metadata.imagej_sizes(tiff)
        letters = "".join(sizes)
        lengths = list(sizes.values())
    elif (first.shaped_description or "").startswith("{"):
        described = json.loads(first.description)
        lengths = described["shape"][: -first.ndim]
        letters = described.get("axes", "")
    letters = letters[: len(lengths)].ljust(len(lengths), UNLABELLED)
    longer = [axis for axis, length in enumerate(lengths) if length > 1]
    return "".join(letters[axis] for axis in longer), [lengths[axis] for axis in longer]
