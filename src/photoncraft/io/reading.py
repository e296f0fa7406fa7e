"""Opening any supported file as lazy stacks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from photoncraft.data.lazy import LazyArray
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import PathLike, is_zarr
from photoncraft.io import formats, vendor_readers
from photoncraft.io.arrangement import as_written
from photoncraft.io.sequence import read_sequence
from photoncraft.io.tiff_reader import read_tiff

LARGEST_FRAME = 2**28  # pixels: 16,384 a side
logging.getLogger("tifffile").addHandler(
    logging.NullHandler()
)  # what matters is raised as an error here


class UnreadableFile(InputError):
    pass


def read(path: PathLike, *, series: int | str | None = None) -> Stack:
    """Open a file, an OME-Zarr or a folder of numbered frames, with its axes and calibration. Pixels load when indexed.

    Positions of one acquisition come as an axis R. Of unlike images, `series` picks one by number or name.
    """
    stacks = read_all(path)
    if series is None and len(stacks) == 1:
        return stacks[0]
    for number, stack in enumerate(stacks):
        if series == number or (isinstance(series, str) and stack.name.endswith(f" [{series}]")):
            return stack
    listing = "; ".join(
        f"{number}: {stack.name} {stack.shape}" for number, stack in enumerate(stacks)
    )
    raise InputError(
        f"{path} holds {len(stacks)} series ({listing}). Pick one with series=, or use read_all."
    )


def read_all(path: PathLike) -> list[Stack]:
    """Every series in a file."""
    path = Path(path)
    with _naming(path):
        stacks = [as_written(stack) for stack in _open(path)]
        if not stacks:
            raise InputError("it holds no images")
        return [
            _finished(stack, path, "" if len(stacks) == 1 else stack.name or str(n))
            for n, stack in enumerate(stacks)
        ]


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Readers fail on damaged files in every way there is. Each becomes one error that names the file."""
    try:
        yield
    except UnreadableFile:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0] or type(error).__name__
        if (
            isinstance(error, ModuleNotFoundError)
            and path.suffix.lower() in formats.VENDOR_SUFFIXES
        ):
            reason = 'its reader is in the "vendor" extra. In the Photoncraft folder, run: pip install ".[vendor]"'
        elif not isinstance(error, ValueError | OSError):
            reason = f"it is damaged, or not what its name says ({reason})"
        raise UnreadableFile(f"{path} cannot be read: {reason}") from error


def _open(path: Path) -> list[Stack]:
    suffix = path.suffix.lower()
    if not path.exists():
        raise InputError("there is no such file or folder")
    if is_zarr(path):
        from photoncraft.io.ome_zarr import read_zarr  # zarr is slow to import

        return read_zarr(path)
    if path.is_dir():
        return [read_sequence(formats.images_in(path), read)]
    if not path.stat().st_size:
        raise InputError("it is empty")
    if suffix in formats.VENDOR_SUFFIXES:
        return getattr(vendor_readers, f"read_{suffix[1:]}")(path)
    if suffix in formats.PICTURE_SUFFIXES:
        return [_read_picture(path)]
    if suffix not in formats.TIFF_SUFFIXES:
        raise InputError("it is not a TIFF, OME-Zarr, ND2, CZI, LIF, PNG or JPEG file")
    return read_tiff(path)


def _read_picture(path: Path) -> Stack:
    import imagecodecs

    pixels = imagecodecs.imread(path)
    axes = "YX" if pixels.ndim == 2 else "YXS" if pixels.ndim == 3 else "TYXS"
    return Stack(pixels[..., 0], "YX") if pixels.shape[2:] == (2,) else Stack(pixels, axes)


def _finished(stack: Stack, path: Path, series: str) -> Stack:
    sizes = dict(zip(stack.axes, stack.shape, strict=True))
    if (pixels := sizes.get("X", 1) * sizes.get("Y", 1)) > LARGEST_FRAME:
        raise InputError(f"its frames have {pixels:,} pixels, and the limit is {LARGEST_FRAME:,}")
    data = stack.data
    if isinstance(data, LazyArray):

        def fetch(index: tuple[int, ...]) -> np.ndarray:
            with _naming(path):
                return stack.data.fetch(index)

        data = LazyArray(data.shape, data.dtype, data.whole, fetch)
    scale = {axis: step for axis, step in stack.scale.items() if axis in sizes}
    units = {axis: unit for axis, unit in stack.units.items() if axis in sizes}
    names = stack.channel_names if len(stack.channel_names) == sizes.get("C", 1) else ()
    name = formats.stem(path) + (f" [{series}]" if series else "")
    sources = tuple(dict.fromkeys(source.resolve() for source in (path, *stack.sources)))
    return replace(
        stack, data=data, scale=scale, units=units, channel_names=names, name=name, sources=sources
    )


def read_frames(files: list[Path]) -> Stack:
    """Open numbered files as one stack."""
    stack = read_sequence(files, read)
    return replace(stack, name=formats.stem(files[0].parent), sources=tuple(files))
