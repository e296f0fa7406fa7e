"""The pages of TIFF files, checked to be all there and read one at a time."""

import math
import struct
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tifffile import EXTRASAMPLE, TiffFile, TiffFrame, TiffPage

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io.assembly import Plan, assemble, blank_plane
from photoncraft.io.failures import CUT_SHORT, naming
from photoncraft.io.looks import Fields
from photoncraft.io.sharing import open_shared

PageAddress = tuple[Path, int]
DESCRIPTION_TAG = 270
MOST_OPEN_FILES = 16  # of one acquisition, which may have more files than a process can open
LARGEST_SIGNED_OFFSET = 2**31  # old ScanImage files cannot point to pages beyond it
IS_GROWING = ContextVar("IS_GROWING", default=False)  # see `growing.while_growing`


@contextmanager
def open_tiff(path: Path) -> Iterator[TiffFile]:
    """Open a TIFF. tifffile guesses where ScanImage's pages lie only where it has to."""
    may_guess = path.stat().st_size >= LARGEST_SIGNED_OFFSET  # its guess can miss the last page
    is_scanimage = None if may_guess else False
    with open_shared(path) as file, TiffFile(file, is_scanimage=is_scanimage) as tiff:
        yield tiff


def check_intact(tiff: TiffFile) -> None:
    """Refuse a truncated file. tifffile makes the best of one, which would silently lose frames."""
    if not tiff.pages:
        raise InputError(CUT_SHORT)
    first = tiff.pages.first
    # OME keeps its description at the very end.
    if DESCRIPTION_TAG not in first.tags and DESCRIPTION_TAG in _listed_tags(tiff):
        raise InputError(CUT_SHORT)
    has_regular_chain = not tiff.is_lsm and (tiff.is_bigtiff or not tiff.is_scanimage)
    if has_regular_chain and not _chain_ends(tiff):
        raise InputError(CUT_SHORT)
    check_page(first)
    if has_regular_chain:
        check_page(tiff.pages[len(tiff.pages) - 1])


def _whole_pages(tiff: TiffFile, path: Path) -> int:
    """The number of pages, without those at the end that are only begun."""
    for count in range(len(tiff.pages), 0, -1):
        with suppress(InputError), naming(path):
            check_page(tiff.pages[count - 1])
            return count
    raise InputError(CUT_SHORT)


def check_page(page: TiffPage | TiffFrame) -> None:
    """Refuse a page whose pixels are not all in its file."""
    key = page.keyframe
    assert key is not None
    if not key.size or key.dtype is None or len(key.shape) < 2 or not page.dataoffsets:
        raise InputError("it has a page that is no image")
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
    bits = 8 * sum(page.databytecounts)
    is_too_small = key.compression == 1 and bits < key.size * np.min(key.bitspersample).item()
    lacks_strips = len(page.dataoffsets) < math.prod(key.chunked)  # they would read as zeros
    if is_too_small or lacks_strips or max(ends, default=0) > page.parent.filehandle.size:
        raise InputError(CUT_SHORT)


def _chain_ends(tiff: TiffFile) -> bool:
    """Whether the last page that can be found says that it is the last."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)


def _listed_tags(tiff: TiffFile) -> list[int]:
    """All that the first page lists, whether or not their values could be read."""
    form = tiff.tiff
    tiff.filehandle.seek(tiff.pages.first.offset)
    (count,) = struct.unpack(form.tagnoformat, tiff.filehandle.read(form.tagnosize))
    entries = (tiff.filehandle.read(form.tagsize) for _ in range(count))
    return [struct.unpack_from(f"{form.byteorder}H", entry)[0] for entry in entries]


def samples_labelled(axes: str, page: TiffPage, has_channels: bool) -> str:
    """Rename an axis S that is no colour: tifffile stores any 3 or 4 planes as one by default."""
    has_alpha = bool({EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA} & set(page.extrasamples))
    is_planar = not axes.endswith("S")
    if not is_planar and (page.samplesperpixel != 4 or has_alpha):
        return axes
    if is_planar and page.parent.is_shaped:
        return axes.replace("S", UNLABELLED)
    return axes.replace("S", "Q" if has_channels else "C")


class TiffSet:
    """The files of one acquisition. They close when the last stack that reads them is gone."""

    def __init__(self) -> None:
        self._open: dict[Path, tuple[TiffFile, ExitStack]] = {}  # the last used comes last
        self._counts: dict[Path, int] = {}
        self.lock = threading.RLock()
        weakref.finalize(self, _close_all, self._open)

    def file(self, path: Path) -> TiffFile:
        """An open file, which stays open until several others have been asked for."""
        with self.lock, naming(path):
            if path in self._open:
                tiff, closer = self._open.pop(path)
            else:
                closer = ExitStack()
                tiff = closer.enter_context(open_tiff(path))
            self._open[path] = (tiff, closer)
            if len(self._open) > MOST_OPEN_FILES:
                _, oldest = self._open.pop(next(iter(self._open)))
                oldest.close()
            return tiff

    def count(self, path: Path) -> int:
        """The number of pages in a file, which is refused if it is truncated."""
        if path not in self._counts:
            with self.lock, naming(path):
                tiff = self.file(path)
                if IS_GROWING.get():
                    self._counts[path] = _whole_pages(tiff, path)
                else:
                    check_intact(tiff)
                    self._counts[path] = len(tiff.pages)
        return self._counts[path]

    def page(self, address: PageAddress) -> TiffPage:
        """A page with all its tags."""
        path, index = address
        with self.lock, naming(path):
            return self.file(path).pages[index].aspage()

    def tag(self, address: PageAddress, name: str) -> dict[str, Any]:
        """A tag that holds JSON, or nothing."""
        with self.lock:
            value = self.page(address).tags.valueof(name)
        return value if isinstance(value, dict) else {}

    def stacks(
        self, plan: Plan, places: ArrayLike, pages: Sequence[PageAddress], fields: Fields
    ) -> list[Stack]:
        """Assemble pages, of which each has a row in `places`."""
        if not pages:
            raise InputError("it holds no images")
        first = self.page(pages[0])
        check_page(first)
        assert first.dtype is not None
        has_channels = "C" in plan.axes and plan.sizes[plan.axes.index("C")] > 1
        axes = samples_labelled(first.axes, first, has_channels)
        files = dict.fromkeys([*fields.get("sources", ()), *(path for path, _ in pages)])
        plane = blank_plane(first.shape, first.dtype)
        like = replace(Stack(plane, axes, **fields), sources=tuple(files))

        first_pages = dict(reversed(pages))  # of this series, in each file

        def read(number: int) -> np.ndarray:
            path, index = pages[number]
            with self.lock, naming(path):
                frame = self._frame(path, index, first_pages[path])
                if (frame.shape, frame.dtype) != (plane.shape, plane.dtype):
                    raise InputError(f"it has a page of {frame.shape}, among {plane.shape}")
                return frame.asarray(maxworkers=1)

        return assemble(plan, places, read, like)

    def _frame(self, path: Path, index: int, like_index: int) -> TiffPage | TiffFrame:
        """A page of which only the place is parsed. Its other tags are those of an earlier one."""
        pages = self.file(path).pages
        pages.useframes = True
        if pages.keyframe is None or pages.keyframe.index != like_index:
            pages.set_keyframe(like_index)
        return pages[index]


def _close_all(files: dict[Path, tuple[TiffFile, ExitStack]]) -> None:
    for _, closer in files.values():
        closer.close()
