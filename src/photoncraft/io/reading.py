"""Opening any supported file as lazy stacks."""

import importlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from photoncraft.data.axes import ends_in_rgb
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import PathLike, is_zarr
from photoncraft.io import formats, looks
from photoncraft.io.acquisitions import Acquisition, acquisitions_in, find_acquisition
from photoncraft.io.arrangement import as_written
from photoncraft.io.failures import FileArray, check_frame_size, check_plane_count, naming
from photoncraft.io.sequence import read_sequence
from photoncraft.io.tiff_reader import read_tiff

# The module whose `read_file` opens each kind. Their libraries are optional or slow to import.
READERS = {
    ".nd2": "instruments.nikon",
    ".czi": "instruments.zeiss",
    ".lif": "instruments.leica",
    ".zarr": "ome_zarr",
    **dict.fromkeys(formats.PICTURE_SUFFIXES, "pictures"),
    **dict.fromkeys(formats.HDF5_SUFFIXES, "hdf5"),
    **dict.fromkeys(formats.VIDEO_SUFFIXES, "video"),
}


def read(path: PathLike, *, series: int | str | None = None) -> Stack:
    """Open a file or a folder, with its axes, calibration and colours.

    Pixels are read when they are indexed. Any file of an acquisition that spans several gives
    all of it, and its positions come as an axis R.

    Parameters
    ----------
    path : str or path
        An image file, an OME-Zarr, an acquisition's folder or a folder of numbered frames.
    series : int or str, optional
        The number or the name of the one that is wanted, where there are unlike images.

    Returns
    -------
    Stack
        Its `notes` say if it holds less than its header planned.

    Raises
    ------
    InputError
        If the file cannot be read, or holds several series and none of them is chosen.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> path = f"{tempfile.mkdtemp()}/cells.tif"
    >>> _ = pc.write(path, np.ones((10, 64, 64), "uint16"), axes="TYX")
    >>> stack = pc.read(path)
    >>> stack.axes, stack.shape
    ('TYX', (10, 64, 64))
    """
    stacks = read_all(path)
    if series is None and len(stacks) == 1:
        return stacks[0]
    for number, stack in enumerate(stacks):
        if series == number or (isinstance(series, str) and stack.name.endswith(f" [{series}]")):
            return stack
    listing = "; ".join(f"{at}: {stack.name} {stack.shape}" for at, stack in enumerate(stacks))
    raise InputError(
        f"{path} holds {len(stacks)} series ({listing}). Pick one with series=, or use read_all."
    )


def read_all(path: PathLike) -> list[Stack]:
    """Open every series in a file or a folder.

    Parameters
    ----------
    path : str or path
        Anything that `read` takes.

    Returns
    -------
    list of Stack
        Where there are several, each name ends in that of its series, in square brackets.

    Raises
    ------
    InputError
        If the file cannot be read.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> path = f"{tempfile.mkdtemp()}/cells.tif"
    >>> _ = pc.write(path, np.ones((64, 64), "uint16"))
    >>> [stack.name for stack in pc.read_all(path)]
    ['cells']
    """
    path = Path(path)
    with naming(path):
        if not path.exists():
            raise InputError("there is no such file or folder")
        is_folder = path.is_dir() and not is_zarr(path) and path.suffix.lower() != ".zarr"
        acquisition = _only_acquisition(path) if is_folder else find_acquisition(path)
        if acquisition is not None:
            return _finished(acquisition.read(), acquisition.path, acquisition.name)
        if is_folder:
            return [_read_frames(formats.images_in(path), path)]
        return _read_file(path)


def read_frames(files: list[Path]) -> Stack:
    """Open some numbered files of one folder as one stack."""
    with naming(files[0].parent):
        return _read_frames(files, files[0].parent)


def read_alone(file: Path) -> list[Stack]:
    """Open every series in one file, whatever acquisition it belongs to."""
    with naming(file):
        return _read_file(file)


@contextmanager
def closing_files(stacks: list[Stack]) -> Iterator[list[Stack]]:
    """Close the files behind freshly opened stacks after a block, not when garbage is collected."""
    try:
        yield stacks
    finally:
        for stack in stacks:
            if isinstance(stack.data, FileArray):
                stack.data.release()


def _only_acquisition(folder: Path) -> Acquisition | None:
    found = acquisitions_in(folder)
    if len(found) > 1:
        names = ", ".join(acquisition.name for acquisition in found)
        raise InputError(f"it holds several acquisitions ({names}), so name a file of one")
    return found[0] if found else None


def _read_frames(files: list[Path], folder: Path) -> Stack:
    def read_frame(file: Path) -> Stack:
        stacks = read_alone(file)
        with naming(file):
            if len(stacks) > 1:
                raise InputError(f"it holds {len(stacks)} series, so it is no frame of a sequence")
            return stacks[0]

    return _finished([read_sequence(files, read_frame)], folder, formats.stem(folder))[0]


def _read_file(path: Path) -> list[Stack]:
    suffix = ".zarr" if path.is_dir() else path.suffix.lower()
    if path.is_file() and not path.stat().st_size:
        raise InputError("it is empty")
    if suffix in formats.TIFF_SUFFIXES:
        stacks = read_tiff(path)
    elif suffix in READERS:
        stacks = importlib.import_module(f"photoncraft.io.{READERS[suffix]}").read_file(path)
    else:
        raise InputError("it is not a TIFF, OME-Zarr, ND2, CZI, LIF, HDF5, video, PNG or JPEG file")
    stacks = [replace(stack, sources=(path, *stack.sources)) for stack in stacks]
    return _finished(stacks, path, formats.stem(path))


def _finished(stacks: list[Stack], path: Path, name: str) -> list[Stack]:
    """Check the stacks against the limits, name them, and drop what does not fit their axes."""
    if not stacks:
        raise InputError("it holds no images")
    finished = []
    for number, stack in enumerate(stacks):
        _check_size(stack)
        stack = looks.fitted_to_channels(looks.with_recorded_looks(as_written(stack)))
        is_in_memory = isinstance(stack.data, np.ndarray)
        stack = replace(
            stack.noting(*stack.record.get("notes", ())),
            data=stack.data if is_in_memory else FileArray(stack.data, path),
            scale={letter: step for letter, step in stack.scale.items() if letter in stack.axes},
            units={letter: unit for letter, unit in stack.units.items() if letter in stack.axes},
            channel_names=stack.channel_names if any(stack.channel_names) else (),
            name=name if len(stacks) == 1 else f"{name} [{stack.name or number}]",
            sources=tuple(dict.fromkeys(source.resolve() for source in stack.sources)),
        )
        finished.append(stack)
    return finished


def _check_size(stack: Stack) -> None:
    if stack.ndim < 2 or 0 in stack.shape:
        raise InputError(f"it holds no image, but an array of shape {stack.shape}")
    shape = stack.shape[:-1] if ends_in_rgb(stack.shape, stack.axes) else stack.shape
    check_frame_size(math.prod(shape[-2:]))
    check_plane_count(math.prod(shape[:-2]))
