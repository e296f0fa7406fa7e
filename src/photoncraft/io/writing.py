"""Writing any stack plane by plane."""

import math
import shutil
import sys
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from photoncraft.data.lazy import LazyArray, plane_keys
from photoncraft.data.stack import Stack, as_stack
from photoncraft.errors import InputError
from photoncraft.files import PathLike, staged
from photoncraft.io.arrangement import TIFF_ORDER, ZARR_ORDER, Arrangement
from photoncraft.io.tiff_writer import TiffWriter
from photoncraft.progress import Progress, Task, finish

SUFFIXES = (".tif", ".tiff", ".zarr")
DTYPES = ("float32", "float64", "uint8", "uint16", "uint32", "int8", "int16", "int32")
Block = tuple[
    list[int], np.ndarray
]  # its first index on each axis, and values with all the stack's axes


def write(
    path: PathLike,
    array: Any,
    *,
    axes: str | None = None,
    dtype: Any = None,
    overwrite: bool = False,
) -> int:
    """Write `.tif` (ImageJ), `.ome.tif` or `.ome.zarr`. The file appears only when it is complete.

    `dtype` is the array's own by default, and "input" is that of the data a result was made from. Whole-number types
    are rounded and clipped. Returns the number of pixels that were clipped, and warns if there are any.
    """
    clipped = finish(
        writing(Path(path), as_stack(array), axes=axes, dtype=dtype, overwrite=overwrite)
    )
    if clipped:
        warnings.warn(
            f"{clipped:,} pixels lay outside the range of the data type and were clipped.",
            stacklevel=2,
        )
    return clipped


def writing(
    path: Path, stack: Stack, *, axes: str | None = None, dtype: Any = None, overwrite: bool = False
) -> Task[int]:
    clipped, done = 0, 0
    with (
        opened_output(path, stack, axes, dtype, overwrite) as output,
        closing(_blocks(stack.data, output.arrangement.plane_axes)) as blocks,
    ):
        for block in blocks:
            clipped, done = clipped + output.put(block), done + block[1].size
            yield Progress(f"Writing {path.name}", done, math.prod(stack.shape))
    return clipped


@dataclass(frozen=True)
class Output:
    writer: Any
    arrangement: Arrangement
    dtype: np.dtype

    def put(self, block: Block) -> int:
        """Write whole planes, and return the number of pixels that were clipped."""
        (corner, values), whole, clipped = block, self.arrangement.plane_axes, 0
        for key in plane_keys(values.shape, whole):
            plane, count = _converted(
                values[key].transpose(np.argsort(np.argsort(whole))), self.dtype
            )
            index = [
                start + part if isinstance(part, int) else 0
                for start, part in zip(corner, key, strict=True)
            ]
            self.writer.put(self.arrangement.place(index), plane)
            clipped += count
        return clipped


@contextmanager
def opened_output(
    path: Path, stack: Stack, axes: str | None, dtype: Any, overwrite: bool
) -> Iterator[Output]:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path.name} must end in .tif, .ome.tif or .ome.zarr.")
    is_zarr, dtype = path.suffix.lower() == ".zarr", output_dtype(stack, dtype)
    arrangement = Arrangement(stack.layout(axes), ZARR_ORDER if is_zarr else TIFF_ORDER)
    stack = stack.relabelled(arrangement.layout.axes)
    stack = replace(stack, record=stack.record | {"arrangement": arrangement.describe()})
    with staged(path, overwrite=overwrite, inputs=stack.sources) as draft:
        writer: Any
        if is_zarr:
            from photoncraft.io.ome_zarr import ZarrWriter  # zarr is slow to import

            writer = ZarrWriter(draft, stack, arrangement, dtype)
        elif (needed := math.prod(stack.shape) * dtype.itemsize) > (
            free := shutil.disk_usage(draft.parent).free
        ):
            raise InputError(
                f"{path.name} needs {needed / 1e9:.1f} GB, and its disk has {free / 1e9:.1f} GB free."
            )
        else:
            writer = TiffWriter(
                draft, stack, arrangement, dtype, ome=path.stem.lower().endswith(".ome")
            )
        with closing(writer):
            yield Output(writer, arrangement, dtype)


def output_dtype(stack: Stack, wanted: Any) -> np.dtype:
    if wanted is None or (isinstance(wanted, str) and wanted == "input"):
        own = (
            stack.record.get("input", {}).get("dtype", stack.dtype.name)
            if wanted
            else stack.dtype.name
        )
        return np.dtype(
            own if own in DTYPES else {"bool": "uint8", "float16": "float32"}.get(own, "float64")
        )
    name = (
        wanted if isinstance(wanted, str) and wanted not in np.sctypeDict else np.dtype(wanted).name
    )
    if name not in DTYPES:
        raise InputError(f"dtype must be input or one of {', '.join(DTYPES)}, not {wanted!r}.")
    return np.dtype(name)


def _converted(plane: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, int]:
    """NaN becomes 0 in a whole-number type, and counts as clipped."""
    if dtype.kind == "f" or np.can_cast(plane.dtype, dtype):
        return plane.astype(dtype, copy=False), 0
    rounded = np.rint(plane.astype("f8"))
    limited = np.nan_to_num(rounded).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limited.astype(dtype), int(np.count_nonzero(limited != rounded))


def _blocks(data: Any, whole: list[int]) -> Generator[Block]:
    """The data in the pieces, and the order, that it is cheapest in."""
    if "dask.array" in sys.modules and isinstance(data, sys.modules["dask.array"].Array):
        data = data.rechunk(dict.fromkeys(whole, -1))
        for place in np.ndindex(data.numblocks):
            yield (
                [sum(sizes[:n]) for sizes, n in zip(data.chunks, place, strict=True)],
                np.asarray(data.blocks[place]),
            )
        return
    if isinstance(data, LazyArray) and set(whole) <= set(data.whole):
        planes = data.planes()
    else:
        planes = ((key, np.asarray(data[key])) for key in plane_keys(data.shape, whole))
    with closing(planes):
        for key, values in planes:
            outer = [axis for axis, part in enumerate(key) if isinstance(part, int)]
            yield (
                [part if isinstance(part, int) else 0 for part in key],
                np.expand_dims(values, outer),
            )
