"""Why a file cannot be read: the limits on what it may claim, and whose fault a failure is."""

import errno
import logging
import math
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from photoncraft.data.axes import ends_in_rgb
from photoncraft.data.lazy import Index, IndexableArray, LazyArray, full_key
from photoncraft.errors import InputError

LARGEST_FRAME = 2**28  # pixels: 16,384 a side
MOST_PLANES = 10_000_000  # nearly four days at 30 frames a second
CUT_SHORT = "it is cut short: its header promises more data than it holds"

# The optional libraries, and the extra that installs each.
EXTRAS = {"nd2": "vendor", "liffile": "vendor", "pylibCZIrw": "vendor", "av": "video"}
# What fails inside one of these has met bytes that it cannot parse.
PARSERS = {*EXTRAS, "tifffile", "imagecodecs", "PIL", "zarr", "h5py", "xml", "json"}

# tifffile logs what it finds odd. Whatever matters is raised as an error here.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class UnreadableFile(InputError):
    """A file that cannot be read. The message names it."""


def check_plane_count(count: float) -> None:
    """Refuse a header's claim before anything is allocated for it."""
    if count > MOST_PLANES:
        raise InputError(f"it claims {count:,.0f} planes, and the limit is {MOST_PLANES:,}")


def check_frame_size(pixels: int) -> None:
    """Refuse a frame that could not be held in memory."""
    if pixels > LARGEST_FRAME:
        raise InputError(f"its frames have {pixels:,} pixels, and the limit is {LARGEST_FRAME:,}")


def missing_extra(module: str) -> str:
    """How to install an optional library."""
    extra = EXTRAS[module]
    return f'the "{extra}" extra. In the Photoncraft folder, run: pip install ".[{extra}]"'


def number(value: object, default: float = math.nan) -> float:
    """A finite number from metadata, or the default where it is absent or garbled."""
    try:
        found = float(str(value).replace(",", "."))  # some programs use the local decimal mark
    except ValueError:
        return default
    return found if math.isfinite(found) else default


def whole_number(value: object, default: int = 1) -> int:
    """A count or an index from metadata, or the default where it is absent or garbled."""
    found = number(value, default)
    return int(found) if 0 <= found < 2**63 else default


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn a file's faults into one error that names it. Bugs in Photoncraft pass through."""
    try:
        yield
    except (UnreadableFile, MemoryError):
        raise
    except Exception as error:
        reason = _fault_of_the_file(error)
        if reason is None:
            raise
        raise UnreadableFile(f"{path} cannot be read: {reason}") from error


def _fault_of_the_file(error: Exception) -> str | None:
    text = str(error).partition("\n")[0] or type(error).__name__
    if isinstance(error, InputError):
        return text
    if isinstance(error, ModuleNotFoundError):
        module = (error.name or "").partition(".")[0]
        return f"its reader is in {missing_extra(module)}" if module in EXTRAS else None
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        return text  # the system's own refusal. An invalid argument is a seek to a garbled offset
    if isinstance(error, OSError) or _arose_in_a_parser(error):
        return f"it is damaged, or not what its name says ({text})"
    return None


def _arose_in_a_parser(error: Exception) -> bool:
    """Whether Photoncraft had called a parser, which had not called back, when the error arose."""
    is_in_parser = False
    for frame, _ in traceback.walk_tb(error.__traceback__):
        # A compiled module's frames may have no globals, only a path such as "av/error.py".
        module = frame.f_globals.get("__name__") or frame.f_code.co_filename
        package = re.split(r"[./\\]", module)[0]
        if package in PARSERS or package == "photoncraft":
            is_in_parser = package in PARSERS
    return is_in_parser


@dataclass
class _Source:
    stored: IndexableArray | None
    path: Path

    def read(self, key: Index) -> np.ndarray:
        stored = self.stored
        assert stored is not None
        with naming(self.path):
            return np.asarray(stored[key], np.dtype(stored.dtype).newbyteorder("="))[()]


class FileArray(LazyArray):
    """A file's pixels. Damage that shows only when they are read is told with the file's name."""

    def __init__(self, stored: IndexableArray, path: Path) -> None:
        ndim = len(stored.shape)
        plane_ndim = 3 if ends_in_rgb(stored.shape) else 2
        whole = getattr(stored, "whole", range(ndim - plane_ndim, ndim))
        # The function must not refer to this object, or the file would outlive its last user.
        source = self._source = _Source(stored, path)
        super().__init__(
            stored.shape, stored.dtype, whole, lambda index: source.read(full_key(index, whole))
        )

    def release(self) -> None:
        """Let the file close, whoever may still refer to this array. It cannot be read again."""
        self._source.stored = None

    def __getitem__(self, key: Index) -> np.ndarray:
        parts = key if isinstance(key, tuple) else (key,)
        if not all(map(_is_plain, parts)):
            return super().__getitem__(key)
        np.broadcast_to(0, self.shape)[parts]  # an index out of range is no fault of the file's
        return self._source.read(key)


def _is_plain(part: object) -> bool:
    """Whether HDF5 and Zarr take this part of an index as NumPy does."""
    if isinstance(part, slice):
        return part.step is None
    return part is Ellipsis or isinstance(part, int | np.integer)
