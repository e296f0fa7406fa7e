"""OME-Zarr: versions 0.3 to 0.5 are read, and 0.4, which most programs open, is written."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.stack import Stack
from photoncraft.data.units import FULL_NAMES, calibration, in_microns_or_seconds
from photoncraft.errors import InputError
from photoncraft.files import is_zarr
from photoncraft.io import looks
from photoncraft.io.arrangement import Arrangement, joined, recorded_arrangement
from photoncraft.io.failures import number
from photoncraft.io.looks import Fields

LARGEST_CHUNK = 2048  # pixels a side
AXIS_TYPES = {"T": "time", "C": "channel"}  # the others are of space
SERIES_LAYOUT = "bioformats2raw.layout"  # marks a group whose numbered groups are series
# Zarr reads a chunk that is absent as zeros. An array with this attribute has every one on disk.
CHUNK_COUNT = "photoncraft_chunks"
HALF_COPIED = "it is incomplete, as if it were only half copied"


def read_file(path: Path) -> list[Stack]:
    """Every image in a store, at full resolution."""
    if not is_zarr(path):
        raise InputError(f"{HALF_COPIED}: it has no .zgroup, .zarray or zarr.json")
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        _check_chunks(root, path, root.attrs.get(CHUNK_COUNT))
        return [Stack(root, UNLABELLED * root.ndim)]
    stacks = list(_images(root, path))
    if not stacks:
        raise InputError("it is a Zarr group with no OME image in it")
    written = recorded_arrangement(stacks[0].record)
    if written and "multiscales" not in _ome(root) and len(stacks) < written.sizes["R"]:
        raise InputError(f"{HALF_COPIED}: it has {len(stacks)} of {written.sizes['R']} series")
    return stacks if "plate" in _ome(root) else joined(stacks, "R")


def _ome(group: zarr.Group) -> dict[str, Any]:
    """From version 0.5 on, the metadata lies under a key of its own."""
    attributes: dict[str, Any] = dict(group.attrs)
    return attributes.get("ome", attributes)


def _images(group: zarr.Group, store: Path) -> Iterator[Stack]:
    """The group's own image, else those of its series or wells."""
    ome = _ome(group)
    if "multiscales" not in ome:
        children = dict(group.groups())
        for name in sorted(children, key=lambda name: (len(name), name)):
            yield from _images(children[name], store)
        return
    pyramid: dict[str, Any] = next(iter(ome["multiscales"]), {})
    finest: dict[str, Any] = next(iter(pyramid.get("datasets", ())), {})
    array = group.get(finest["path"]) if "path" in finest else None
    if not isinstance(array, zarr.Array):
        raise InputError(f"{HALF_COPIED}: the array of its pixels is missing")
    _check_chunks(array, store / array.path, group.attrs.get(CHUNK_COUNT))

    listed = pyramid.get("axes", "tczyx")
    axes = [{"name": axis} if isinstance(axis, str) else axis for axis in listed]
    letters = "".join(map(_letter, axes))
    scale = np.ones(len(axes))
    for level in (finest, pyramid):
        for transform in level.get("coordinateTransformations", ()):
            if len(transform.get("scale", ())) == len(axes):
                scale *= [number(step) for step in transform["scale"]]
    units = [axis.get("unit") for axis in axes]
    steps = dict(zip(letters, zip(scale, units, strict=True), strict=True))
    record: Any = group.attrs.get("photoncraft", {})
    fields = _channels(ome.get("omero", {}), is_ours="arrangement" in record)
    yield Stack(array, letters, name=group.path, record=record, **calibration(steps), **fields)


def _letter(axis: dict[str, str]) -> str:
    by_type = {kind: letter for letter, kind in AXIS_TYPES.items()}
    letter = by_type.get(axis.get("type", ""), axis.get("name", "").upper())
    return letter if letter in tuple("TCZYX") else "Q"


def _channels(omero: dict[str, Any], is_ours: bool) -> Fields:
    channels = omero.get("channels", [])
    names = tuple(channel.get("label", "") for channel in channels)
    if is_ours:  # the format demands a colour and a range, and the record says which were known
        return {"channel_names": names}
    windows = [channel.get("window", {}) for channel in channels]
    model = omero.get("rdefs", {}).get("model")
    return {
        "channel_names": names,
        "channel_colours": looks.colours_from_text(channel.get("color") for channel in channels),
        "display_ranges": looks.ranges_from(
            (each.get("start"), each.get("end")) for each in windows
        ),
        "composite": {"color": True, "greyscale": False}.get(model),
    }


def _check_chunks(array: zarr.Array, folder: Path, written: object) -> None:
    if written != array.nchunks or array.metadata.zarr_format != 2:  # not as Photoncraft left it
        return
    files = (file for file in folder.rglob("[0-9]*") if file.is_file())
    found = sum(file.stat().st_size > 0 for file in files)
    if found < array.nchunks:
        raise InputError(f"{HALF_COPIED}: it has {found:,} of its {array.nchunks:,} chunks")


class ZarrWriter:
    """Planes can be put in any order, and from any process."""

    def __init__(self, path: Path, stack: Stack, arrangement: Arrangement, dtype: np.dtype) -> None:
        self.letters = [letter for letter in "TCZYX" if arrangement.groups[letter]]
        shape = [arrangement.sizes[letter] for letter in self.letters]
        chunks = [1] * (len(shape) - 2) + [min(length, LARGEST_CHUNK) for length in shape[-2:]]
        counts = [math.ceil(length / side) for length, side in zip(shape, chunks, strict=True)]
        marks = {CHUNK_COUNT: math.prod(counts)}
        attributes = {
            "multiscales": [self._pyramid(stack, arrangement)],
            "photoncraft": stack.record,
            **_omero(stack, arrangement, dtype),
            **marks,
        }
        root = zarr.create_group(path, zarr_format=2)
        groups = [root]
        if arrangement.sizes["R"] > 1:
            root.attrs[SERIES_LAYOUT] = 3
            groups = [root.create_group(str(series)) for series in range(arrangement.sizes["R"])]
        self.arrays = []
        for group in groups:
            group.attrs.update(attributes)
            array = group.create_array(
                "0",
                shape=tuple(shape),
                dtype=dtype,
                chunks=tuple(chunks),
                chunk_key_encoding={"name": "v2", "separator": "/"},
                attributes={**marks},
                config={"write_empty_chunks": True},
            )
            self.arrays.append(array)

    def _pyramid(self, stack: Stack, arrangement: Arrangement) -> dict[str, Any]:
        steps = arrangement.steps(stack)
        axes = []
        scale = []
        for letter in self.letters:
            step, spelling = steps.get(letter, (1.0, ""))
            unit: str | None = spelling
            if spelling not in FULL_NAMES:
                step, unit = in_microns_or_seconds(step, spelling)
            axis = {"name": letter.lower(), "type": AXIS_TYPES.get(letter, "space")}
            if unit:
                axis["unit"] = FULL_NAMES[unit]
            axes.append(axis)
            scale.append(step)
        finest = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        return {"version": "0.4", "name": stack.name, "axes": axes, "datasets": [finest]}

    def put(self, place: dict[str, int], plane: np.ndarray) -> None:
        """Write one plane."""
        index = tuple(place[letter] for letter in self.letters[:-2])
        self.arrays[place["R"]][index] = plane

    def close(self) -> None:
        """Each plane is on disk once it is put."""


def _omero(stack: Stack, arrangement: Arrangement, dtype: np.dtype) -> dict[str, Any]:
    """How viewers should show the channels, if anything is known of that."""
    count = arrangement.sizes["C"]
    colours = stack.channel_colours
    if arrangement.layout.colours == count == 3:
        colours = looks.IMAGEJ_COLOURS[:3]
    known = (stack.channel_names, colours, stack.display_ranges)
    if count not in map(len, known):
        return {}
    limits = np.iinfo(dtype if dtype.kind in "iu" else "u2")
    channels = []
    for channel in range(count):
        name, colour, shown = (each[channel] if len(each) == count else None for each in known)
        start, end = map(float, shown or (limits.min, limits.max))
        window = {"min": min(limits.min, start), "max": max(limits.max, end)}
        channels.append(
            {
                "label": name or "",
                "color": str(colour or looks.WHITE)[1:],
                "window": window | {"start": start, "end": end},
                "active": True,
            }
        )
    model = "greyscale" if stack.composite is False else "color"
    return {"omero": {"channels": channels, "rdefs": {"model": model}}}
