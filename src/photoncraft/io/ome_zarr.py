"""OME-Zarr: versions 0.3 to 0.5 are read, and 0.4, which most programs open, is written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.stack import Stack
from photoncraft.data.units import FULL_NAMES, calibration
from photoncraft.errors import InputError
from photoncraft.io.arrangement import Arrangement, joined

LARGEST_CHUNK = 2048  # pixels a side
_AXIS_TYPES = {"T": "time", "C": "channel"}


def read_zarr(path: Path) -> list[Stack]:
    root = zarr.open(path, mode="r")
    if isinstance(root, zarr.Array):
        return [Stack(root, UNLABELLED * root.ndim)]
    stacks = list(_images(root))
    if not stacks:
        raise InputError("it is a Zarr group with no OME image in it")
    return stacks if "plate" in _ome(root) else joined(stacks, "R")


def _ome(group: zarr.Group) -> Any:
    return group.attrs.get("ome", dict(group.attrs))


def _images(group: zarr.Group) -> Iterator[Stack]:
    """The group's own image at full resolution, else those of its series or wells."""
    ome = _ome(group)
    if "multiscales" not in ome:
        for _, child in sorted(group.groups(), key=lambda item: (len(item[0]), item[0])):
            yield from _images(child)
        return
    pyramid = ome["multiscales"][0]
    finest = pyramid["datasets"][0]
    array: Any = group[finest["path"]]
    axes = [
        {"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")
    ]
    by_type = {kind: letter for letter, kind in _AXIS_TYPES.items()}
    letters = [by_type.get(axis.get("type", ""), axis["name"].upper()) for axis in axes]
    letters = [letter if letter in list("TCZYX") else "Q" for letter in letters]
    transforms = finest.get("coordinateTransformations", []) + pyramid.get(
        "coordinateTransformations", []
    )
    scale = np.prod(
        [np.ones(len(axes)), *(step["scale"] for step in transforms if "scale" in step)], 0
    )
    steps = {
        letter: (size, axis.get("unit"))
        for letter, size, axis in zip(letters, scale, axes, strict=True)
    }
    names = tuple(channel.get("label", "") for channel in ome.get("omero", {}).get("channels", []))
    record: Any = group.attrs.get("photoncraft", {})
    yield Stack(
        array,
        "".join(letters),
        channel_names=names,
        name=group.path,
        record=record,
        **calibration(steps),
    )


class ZarrWriter:
    """Planes can be put in any order, and from any process."""

    def __init__(self, path: Path, stack: Stack, arrangement: Arrangement, dtype: np.dtype) -> None:
        root, count = zarr.create_group(path, zarr_format=2), arrangement.sizes["R"]
        self.letters = [letter for letter in "TCZYX" if arrangement.groups[letter]]
        if count > 1:
            root.attrs["bioformats2raw.layout"] = 3
        shape = [arrangement.sizes[letter] for letter in self.letters]
        options: dict[str, Any] = {
            "chunks": [1] * (len(shape) - 2)
            + [min(length, LARGEST_CHUNK) for length in shape[-2:]],
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
        }
        self.arrays: list[Any] = []
        for group in (
            [root] if count == 1 else [root.create_group(str(number)) for number in range(count)]
        ):
            group.attrs.update(self._attributes(stack, arrangement, dtype))
            self.arrays.append(group.create_array("0", shape=shape, dtype=dtype, **options))

    def _attributes(
        self, stack: Stack, arrangement: Arrangement, dtype: np.dtype
    ) -> dict[str, Any]:
        axes, scale = [], []
        for letter in self.letters:
            own = arrangement.own_letter(letter)
            unit = {"unit": FULL_NAMES[stack.units[own]]} if own in stack.units else {}
            axes.append({"name": letter.lower(), "type": _AXIS_TYPES.get(letter, "space"), **unit})
            scale.append(stack.scale.get(own, 1.0))
        finest = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        pyramid = {"version": "0.4", "name": stack.name, "axes": axes, "datasets": [finest]}
        attributes: dict[str, Any] = {"multiscales": [pyramid], "photoncraft": stack.record}
        if len(stack.channel_names) == arrangement.sizes["C"]:
            top = int(np.iinfo(dtype).max) if dtype.kind in "iu" else 65535
            look = {"color": "FFFFFF", "window": {"min": 0, "max": top, "start": 0, "end": top}}
            attributes["omero"] = {
                "channels": [{"label": name, **look} for name in stack.channel_names]
            }
        return attributes

    def put(self, place: dict[str, int], plane: np.ndarray) -> None:
        self.arrays[place["R"]][(*(place[letter] for letter in self.letters[:-2]), ...)] = plane

    def close(self) -> None:
        """Each plane is on disk once it is put."""
