"""ImageJ TIFF and OME-TIFF, uncompressed, so that planes can be put in any order."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from photoncraft.data.stack import Stack
from photoncraft.data.units import in_microns_or_seconds
from photoncraft.io import looks
from photoncraft.io.arrangement import Arrangement
from photoncraft.io.tiff_metadata import RECORD_PREFIX, SIGNED_OFFSET

Options = dict[str, Any]  # of tifffile's writer

CLASSIC_LIMIT = 2**32 - 2**25  # bytes; a larger file is a BigTIFF
PAGE_HEADER = 300  # bytes, at most
IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")  # of which only the first may be RGB
IMAGEJ_UNITS = {"µm": "micron", "s": "sec"}
IMAGEJ_UNIT_KEYS = {"X": "unit", "Y": "yunit", "Z": "zunit", "T": "tunit"}
IMAGEJ_STEP_KEYS = {"Z": "spacing", "T": "finterval"}
COLOUR_MAP_TAG = 320


class TiffWriter:
    """Writes OME where asked to, and wherever ImageJ's format cannot hold the data."""

    def __init__(
        self, path: Path, stack: Stack, arrangement: Arrangement, dtype: np.dtype, ome: bool
    ) -> None:
        self.sizes = arrangement.sizes
        is_rgb = self.sizes["S"] > 1
        pages = math.prod(self.sizes[letter] for letter in "RTZC")
        size = math.prod(self.sizes.values()) * dtype.itemsize + pages * PAGE_HEADER
        is_big = size > CLASSIC_LIMIT
        has_imagej_type = dtype.name in (IMAGEJ_TYPES[:1] if is_rgb else IMAGEJ_TYPES)
        ome = ome or is_big or self.sizes["R"] > 1 or not has_imagej_type

        if arrangement.layout.length(arrangement.layout.find("C")) != self.sizes["C"]:
            stack = stack.describing_channels([])  # an axis S that is no RGB has joined them
        options = _ome(stack, arrangement) if ome else _imagej(stack, arrangement, dtype)
        axes = "TZCYXS" if is_rgb else "TZCYX"
        options["metadata"]["axes"] = axes
        options["shape"] = [self.sizes[letter] for letter in axes]
        options["photometric"] = "rgb" if is_rgb else "minisblack"
        self.offsets = []  # where the pixels of each series start
        with tifffile.TiffWriter(
            path, bigtiff=is_big, byteorder="<", ome=ome, imagej=not ome
        ) as tiff:
            for _ in range(self.sizes["R"]):
                room = tiff.write(dtype=dtype, returnoffset=True, **options)
                assert room is not None
                self.offsets.append(room[0])
        self.file = path.open("rb+")

    def put(self, place: dict[str, int], plane: np.ndarray) -> None:
        """Write one plane."""
        page = (place["T"] * self.sizes["Z"] + place["Z"]) * self.sizes["C"] + place["C"]
        self.file.seek(self.offsets[place["R"]] + page * plane.nbytes)
        self.file.write(np.ascontiguousarray(plane, plane.dtype.newbyteorder("<")).data)

    def close(self) -> None:
        """Finish the file."""
        self.file.close()


def _imagej(stack: Stack, arrangement: Arrangement, dtype: np.dtype) -> Options:
    """In microns and seconds, which Bio-Formats assumes whatever the file says."""
    sizes = arrangement.sizes
    metadata: dict[str, Any] = {"Info": RECORD_PREFIX + json.dumps(stack.record)}
    resolution = {"X": 1.0, "Y": 1.0}
    for letter, (given_step, given_unit) in arrangement.steps(stack).items():
        step, unit = in_microns_or_seconds(given_step, given_unit)
        no_unit = "frame" if letter == "T" else "pixel"
        metadata[IMAGEJ_UNIT_KEYS[letter]] = IMAGEJ_UNITS[unit] if unit else no_unit
        if letter in resolution:
            resolution[letter] = 1 / step
        else:
            metadata[IMAGEJ_STEP_KEYS[letter]] = step
    if "unit" in metadata:
        metadata.setdefault("yunit", "pixel")  # or rows would take the unit of the columns
    if stack.channel_names:
        metadata["Labels"] = list(stack.channel_names) * (sizes["T"] * sizes["Z"])
    if stack.display_ranges:
        offset = SIGNED_OFFSET if dtype == np.int16 else 0
        limits = (np.ravel(stack.display_ranges).astype(float) + offset).tolist()
        metadata |= {"Ranges": limits, "min": limits[0], "max": limits[1]}

    options: Options = {"metadata": metadata, "resolution": tuple(resolution.values())}
    tables = looks.tables_of(stack) if sizes["S"] == 1 else []
    if sizes["C"] > 1 and tables:
        metadata["LUTs"] = tables
        metadata["mode"] = "color" if stack.composite is False else "composite"
    elif sizes["C"] > 1 and stack.composite:
        metadata["mode"] = "composite"
    elif tables:  # ImageJ takes the table of a single channel from the TIFF's own tag
        levels = (tables[0].astype("u2") * 257).ravel()
        options["extratags"] = [(COLOUR_MAP_TAG, "H", levels.size, levels, True)]
    return options


def _ome(stack: Stack, arrangement: Arrangement) -> Options:
    metadata: dict[str, Any] = {"Description": RECORD_PREFIX + json.dumps(stack.record)}
    for letter, (step, unit) in arrangement.steps(stack).items():
        key = "TimeIncrement" if letter == "T" else f"PhysicalSize{letter}"
        metadata[key] = step
        metadata[f"{key}Unit"] = unit or ("s" if letter == "T" else "pixel")
    channel: dict[str, list[str] | list[int]] = {}
    if stack.channel_names:
        channel["Name"] = [_xml_text(name) for name in stack.channel_names]
    if stack.channel_colours and arrangement.sizes["S"] == 1:
        channel["Color"] = [_signed_rgba(colour) for colour in stack.channel_colours]
    if channel:
        metadata["Channel"] = channel
    return {"metadata": metadata}


def _signed_rgba(colour: str) -> int:
    return int.from_bytes(bytes.fromhex(colour[1:] + "FF"), "big", signed=True)


def _xml_text(text: str) -> str:
    """tifffile escapes markup, but XML has no way at all to hold a control character."""
    return re.sub(r"[\x00-\x1f]", " ", text)
