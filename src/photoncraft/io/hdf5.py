"""HDF5, as suite2p, CaImAn, ilastik and Fiji keep movies in it."""

import json
import math
import re
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from photoncraft.data.axes import UNLABELLED, ends_in_rgb
from photoncraft.data.lazy import IndexableArray, LazyArray, full_key
from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration, in_microns_or_seconds
from photoncraft.errors import InputError
from photoncraft.io.arrangement import Arrangement
from photoncraft.io.failures import check_plane_count, number
from photoncraft.io.sharing import open_shared

DATASET = "data"  # where suite2p looks. CaImAn takes a file's only dataset, whatever its name
RECORD = "photoncraft"
FRAME_RATE = "fr"  # CaImAn's attribute
VOXEL_SIZE = "element_size_um"  # Fiji's and ilastik's: Z, Y and X
CHUNK_CACHE = 2**27  # bytes. A chunk often spans many frames, which are read one by one
CHUNK_SLOTS = 10_007  # a prime, as HDF5 advises
SHORTEST_SIDE = 8  # of an image beside others. Narrower datasets are tables


def read_file(path: Path) -> list[Stack]:
    """The movies in a file or, if it has none, its images."""
    shared = _SharedFile(path)
    datasets = _datasets(shared.file)
    if any(dataset.is_virtual or dataset.external for dataset in datasets):
        return [_stack(dataset) for dataset in _datasets(_open(path))]  # found from its path
    for dataset in datasets:
        dataset.kept_open = shared
    return [_stack(dataset) for dataset in datasets]


class _SharedFile:
    """Given a path, HDF5 locks the file, and the program that records it could not reopen it."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as exits:
            self.file = exits.enter_context(_open(exits.enter_context(open_shared(path))))
            weakref.finalize(self, exits.pop_all().close)


def _open(file: Path | BinaryIO) -> h5py.File:
    return h5py.File(file, "r", rdcc_nbytes=CHUNK_CACHE, rdcc_nslots=CHUNK_SLOTS)


def _datasets(file: h5py.File) -> list[h5py.Dataset]:
    names: list[str] = []
    file.visit(names.append)
    datasets = [file[name] for name in names if _is_numeric_array(file[name])]
    images = [each for each in datasets if RECORD in each.attrs or _is_image(each.shape)]
    movies = [each for each in images if each.ndim > 2]
    return movies or images


def _is_numeric_array(item: object) -> bool:
    return isinstance(item, h5py.Dataset) and item.ndim >= 2 and item.dtype.kind in "biuf"


def _is_image(shape: tuple[int, ...]) -> bool:
    return sorted(shape)[-2] >= SHORTEST_SIDE


def _stack(dataset: h5py.Dataset) -> Stack:
    plane_ndim = 3 if ends_in_rgb(dataset.shape) else 2
    check_plane_count(math.prod(dataset.shape[:-plane_ndim]))
    attributes = dataset.attrs
    record = json.loads(_text(attributes.get(RECORD, "{}")))
    sizes = np.ravel(attributes.get(VOXEL_SIZE, ()))
    steps = {letter: (size, "µm") for letter, size in zip("XYZ", sizes[::-1], strict=False)}
    steps["T"] = (1 / (number(attributes.get(FRAME_RATE)) or math.nan), "s")
    data, notes = _written_part(dataset)
    return Stack(
        data,
        _axes(dataset),
        name=dataset.name.lstrip("/"),
        record=record,
        notes=notes,
        **calibration(record.get("steps", steps)),
    )


def _axes(dataset: h5py.Dataset) -> str:
    """By HDF5's own labels, ilastik's tags or an attribute `axes`."""
    # Not by `dataset.dims`: the library crashes on labels that are stored as text of fixed length.
    labels = np.ravel(dataset.attrs.get("DIMENSION_LABELS", ()))
    tags = re.findall(r'"key": *"(\w)"', _text(dataset.attrs.get("axistags", "")))
    for names in (labels, tags, _text(dataset.attrs.get("axes", ""))):
        letters = [_text(name).upper() for name in names]
        if len(letters) == dataset.ndim and {"X", "Y"} <= set(letters):
            return "".join(each if each in tuple("RTZCYXS") else UNLABELLED for each in letters)
    is_movie = FRAME_RATE in dataset.attrs and dataset.ndim == 3
    return "TYX" if is_movie else UNLABELLED * dataset.ndim


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _written_part(dataset: h5py.Dataset) -> tuple[IndexableArray, tuple[str, ...]]:
    """A recorder sets room aside for all its frames, and those it never wrote read as zeros."""
    if dataset.is_virtual or dataset.external:
        return dataset, ()
    if not dataset.id.get_storage_size():
        raise InputError(f"no pixels were ever written to its dataset {dataset.name}")
    if dataset.chunks is None or dataset.ndim == 2:
        return dataset, ()
    starts: list[int] = []
    dataset.id.chunk_iter(lambda chunk: starts.append(chunk.chunk_offset[0]))
    count = max(starts) + dataset.chunks[0]
    if count >= len(dataset):
        return dataset, ()
    while count > max(starts) + 1 and np.all(dataset[count - 1] == dataset.fillvalue):
        count -= 1
    whole = range(1, dataset.ndim)
    shape = (count, *dataset.shape[1:])
    data = LazyArray(shape, dataset.dtype, whole, lambda index: dataset[full_key(index, whole)])
    return data, (f"holds {count:,} of the {len(dataset):,} frames planned",)


class Hdf5Writer:
    """One uncompressed dataset, with the axes that the stack has in ImageJ's order."""

    def __init__(self, path: Path, stack: Stack, arrangement: Arrangement, dtype: np.dtype) -> None:
        self.letters = [letter for letter in arrangement.order if arrangement.groups[letter]]
        self.file = h5py.File(path, "w")
        shape = [arrangement.sizes[letter] for letter in self.letters]
        self.dataset = self.file.create_dataset(DATASET, shape, dtype)
        for axis, letter in zip(self.dataset.dims, self.letters, strict=True):
            axis.label = letter.lower()
        steps = arrangement.steps(stack)
        self.dataset.attrs[RECORD] = json.dumps(stack.record | {"steps": steps})
        self.dataset.attrs.update(_for_other_programs(steps))

    def put(self, place: dict[str, int], plane: np.ndarray) -> None:
        """Write one plane."""
        self.dataset[tuple(place[letter] for letter in self.letters if letter in place)] = plane

    def close(self) -> None:
        """Finish the file."""
        self.file.close()


def _for_other_programs(steps: dict[str, tuple[float, str]]) -> dict[str, Any]:
    converted = {letter: in_microns_or_seconds(*step) for letter, step in steps.items()}
    known = {letter: step for letter, (step, unit) in converted.items() if unit}
    attributes: dict[str, Any] = {}
    if "T" in known:
        attributes[FRAME_RATE] = 1 / known["T"]
    if "X" in known:
        attributes[VOXEL_SIZE] = [known.get(letter, 1.0) for letter in "ZYX"]
    return attributes
