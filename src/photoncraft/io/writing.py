"""Writing any stack plane by plane."""

import math
import shutil
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from photoncraft.data.axes import Layout
from photoncraft.data.lazy import IndexableArray, LazyArray, plane_keys
from photoncraft.data.stack import Stack, as_stack
from photoncraft.errors import GuessedAxesWarning, InputError
from photoncraft.files import PathLike, staged
from photoncraft.io import formats, looks
from photoncraft.io.arrangement import TIFF_ORDER, ZARR_ORDER, Arrangement
from photoncraft.io.failures import missing_extra
from photoncraft.io.tiff_writer import TiffWriter
from photoncraft.progress import Progress, Task, finish

DTYPES = ("float32", "float64", "uint8", "uint16", "uint32", "int8", "int16", "int32")
STAND_IN_DTYPES = {"bool": "uint8", "float16": "float32"}  # float64 stands in for all others
# What a record says of the file that holds it, and not of how its pixels were made.
FILE_KEYS = ("arrangement", "looks", "notes", "steps", "video")
Block = tuple[list[int], np.ndarray]  # its first index on each axis, and values with every axis


def write(
    path: PathLike,
    array: ArrayLike,
    *,
    axes: str | None = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> int:
    """Write an array or a stack. The file appears only when it is complete.

    Parameters
    ----------
    path : str or path
        Its ending chooses the format: `.tif` (ImageJ), `.ome.tif`, `.ome.zarr`, `.h5`, `.mp4` or
        `.avi`. A video holds 8 bits, and shows the stack in its colours and display ranges.
    array : numpy.ndarray, dask.array.Array or Stack
        What to write. A `Stack` brings its calibration, colours, notes and record.
    axes : str, optional
        A letter for each axis, such as "TCYX". By default the stack's own, else guessed from the
        shape, with a `GuessedAxesWarning`.
    dtype : str or numpy.dtype, optional
        By default the array's own. "input" is that of the data that a result was made from.
        Whole-number types are rounded and clipped. A video takes "uint8" to keep the values.
    overwrite : bool
        Whether an existing file may be replaced. One that the stack is read from never is.

    Returns
    -------
    int
        The number of pixels that were clipped. There is a warning if there are any.

    Raises
    ------
    InputError
        If the name, the axes or the type cannot be used, or the disk has no room.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> path = f"{tempfile.mkdtemp()}/cells.ome.tif"
    >>> pc.write(path, np.full((10, 64, 64), 2.6), axes="TYX", dtype="uint8")
    0
    >>> int(pc.read(path)[0, 0, 0])
    3
    """
    stack = as_stack(array)
    layout = stack.layout(axes)
    if layout.guess:
        warnings.warn(GuessedAxesWarning(layout.caution), stacklevel=2)
    task = writing(Path(path), stack, axes=layout.axes, dtype=dtype, overwrite=overwrite)
    clipped = finish(task)
    if clipped:
        message = f"{clipped:,} pixels lay outside the range of the data type and were clipped."
        warnings.warn(message, stacklevel=2)
    return clipped


def writing(
    path: Path,
    stack: Stack,
    *,
    axes: str | None = None,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Task[int]:
    """`write` as a task, which leaves it to the caller to tell of guesses and clipping."""
    clipped = 0
    done = 0
    with (
        opened_output(path, stack, axes, dtype, overwrite) as output,
        closing(_blocks(stack.data, output.whole)) as blocks,
    ):
        for corner, values in blocks:
            clipped += output.put((corner, values))
            done += values.size
            yield Progress(f"Writing {path.name}", done, math.prod(stack.shape))
    return clipped


class Output(Protocol):
    """A file that is being written."""

    @property
    def whole(self) -> list[int]:
        """The axes that each block must span."""

    def put(self, block: Block) -> int:
        """Write a block, and return the number of pixels that were clipped."""

    def close(self) -> None:
        """Finish the file."""


class PlaneWriter(Protocol):
    """A format that takes planes in any order."""

    def put(self, place: dict[str, int], plane: np.ndarray) -> None:
        """Write the plane that has this index on the file's axes R, T, Z and C."""

    def close(self) -> None:
        """Finish the file."""


@dataclass(frozen=True)
class PlaneOutput:
    """Hands a format its planes, in its own order of axes and in the type asked for."""

    writer: PlaneWriter
    arrangement: Arrangement
    dtype: np.dtype

    @property
    def whole(self) -> list[int]:
        """The axes of a plane."""
        return self.arrangement.plane_axes

    def put(self, block: Block) -> int:
        """Write whole planes, and return the number of pixels that were clipped."""
        corner, values = block
        to_file_order = np.argsort(np.argsort(self.whole))
        clipped = 0
        for key in plane_keys(values.shape, self.whole):
            plane, count = converted(values[key].transpose(to_file_order), self.dtype)
            index = np.add(corner, [part if isinstance(part, int) else 0 for part in key])
            self.writer.put(self.arrangement.place(index.tolist()), plane)
            clipped += count
        return clipped

    def close(self) -> None:
        """Finish the file."""
        self.writer.close()


@contextmanager
def opened_output(
    path: Path, stack: Stack, axes: str | None, dtype: DTypeLike | None, overwrite: bool
) -> Iterator[Output]:
    """A file for a stack's blocks, which takes its name if the block of code ends well."""
    if path.suffix.lower() not in formats.WRITTEN_SUFFIXES:
        raise InputError(f"{path.name} must end in one of {', '.join(formats.FORMATS.values())}.")
    file_dtype = output_dtype(stack, dtype)
    layout = stack.layout(axes)
    stack = looks.fitted_to_channels(stack.relabelled(layout.axes))
    looks.check_colours(stack)
    record = {key: value for key, value in stack.record.items() if key not in FILE_KEYS}
    if stack.notes:
        record["notes"] = list(stack.notes)
    stack = replace(stack, record=record)
    is_video = path.suffix.lower() in formats.VIDEO_SUFFIXES
    with staged(path, overwrite=overwrite, inputs=stack.sources) as draft:
        if is_video:
            output = _video_output(draft, path, stack, layout, file_dtype)
        else:
            output = _plane_output(draft, path, stack, layout, file_dtype)
        with closing(output):
            yield output


def _plane_output(draft: Path, path: Path, stack: Stack, layout: Layout, dtype: np.dtype) -> Output:
    suffix = path.suffix.lower()
    arrangement = Arrangement(layout, ZARR_ORDER if suffix == ".zarr" else TIFF_ORDER)
    about_file = {"arrangement": arrangement.describe(), "looks": looks.looks_record(stack)}
    stack = replace(stack, record=stack.record | about_file)
    if suffix == ".zarr":
        from photoncraft.io.ome_zarr import ZarrWriter  # zarr is slow to import

        return PlaneOutput(ZarrWriter(draft, stack, arrangement, dtype), arrangement, dtype)
    _check_room(draft, path, math.prod(stack.shape) * dtype.itemsize)
    if suffix in formats.HDF5_SUFFIXES:
        from photoncraft.io.hdf5 import Hdf5Writer  # so is h5py

        return PlaneOutput(Hdf5Writer(draft, stack, arrangement, dtype), arrangement, dtype)
    is_ome = path.stem.lower().endswith(".ome")
    return PlaneOutput(TiffWriter(draft, stack, arrangement, dtype, is_ome), arrangement, dtype)


def _video_output(draft: Path, path: Path, stack: Stack, layout: Layout, dtype: np.dtype) -> Output:
    try:
        from photoncraft.io.video_writer import VideoWriter
    except ModuleNotFoundError as error:
        raise InputError(f"Writing {path.name} needs {missing_extra('av')}") from error
    if dtype not in (np.uint8, np.float32, output_dtype(stack, None)):
        raise InputError(f"A video holds 8 bits, so {path.name} cannot be {dtype.name}.")
    return VideoWriter(draft, path.suffix.lower(), stack, layout, keeps_values=dtype == np.uint8)


def _check_room(draft: Path, path: Path, needed: int) -> None:
    free = shutil.disk_usage(draft.parent).free
    if needed > free:
        raise InputError(
            f"{path.name} needs {needed / 1e9:.1f} GB, and its disk has {free / 1e9:.1f} GB free."
        )


def output_dtype(stack: Stack, wanted: DTypeLike | None) -> np.dtype:
    """The type to write. None is the stack's own, and "input" is that of its raw data."""
    if wanted is None or (isinstance(wanted, str) and wanted == "input"):
        name = stack.dtype.name
        if wanted is not None:
            name = stack.record.get("input", {}).get("dtype", name)
        return np.dtype(name if name in DTYPES else STAND_IN_DTYPES.get(name, "float64"))
    try:
        name = np.dtype(wanted).name
    except (TypeError, SyntaxError):
        name = ""
    if name not in DTYPES:
        raise InputError(f"dtype must be input or one of {', '.join(DTYPES)}, not {wanted!r}.")
    return np.dtype(name)


def converted(plane: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """Values in another type, and how many were clipped. NaN may become 0, and then counts."""
    if dtype.kind == "f" or np.can_cast(plane.dtype, dtype):
        return plane.astype(dtype, copy=False), 0
    rounded = np.rint(plane.astype("f8"))
    limited = np.nan_to_num(rounded).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limited.astype(dtype), int(np.count_nonzero(limited != rounded))


def _blocks(data: IndexableArray, whole: list[int]) -> Generator[Block]:
    """The data in the pieces, and the order, that it is cheapest in."""
    if hasattr(data, "rechunk"):  # a dask array
        chunked = data.rechunk(dict.fromkeys(whole, -1))
        for place in np.ndindex(chunked.numblocks):
            corner = [sum(sizes[:at]) for sizes, at in zip(chunked.chunks, place, strict=True)]
            yield corner, np.asarray(chunked.blocks[place])
        return
    if isinstance(data, LazyArray) and set(whole) <= set(data.whole):
        planes = data.planes()
    else:
        planes = ((key, np.asarray(data[key])) for key in plane_keys(data.shape, whole))
    with closing(planes):
        for key, values in planes:
            outer = [axis for axis, part in enumerate(key) if isinstance(part, int)]
            corner = [part if isinstance(part, int) else 0 for part in key]
            yield corner, np.expand_dims(values, outer)
