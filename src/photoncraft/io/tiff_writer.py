"""ImageJ TIFF and OME-TIFF, uncompressed, so that planes can be put in any order."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from photoncraft.data.stack import Stack
from photoncraft.io.arrangement import Arrangement
from photoncraft.io.tiff_metadata import RECORD_PREFIX

ASCII_NAMES = {"µm": "micron", "µs": "us", "s": "sec", "Å": "angstrom", "in": "inch"}
CLASSIC_LIMIT = 2**32 - 2**25  # bytes; a larger file is a BigTIFF
PAGE_HEADER = 300  # bytes, at most


class TiffWriter:
    """Writes OME where asked to, and wherever ImageJ's format cannot hold the data."""

    def __init__(
        self, path: Path, stack: Stack, arrangement: Arrangement, dtype: np.dtype, ome: bool
    ) -> None:
        self.sizes = sizes = arrangement.sizes
        pages = math.prod(sizes[letter] for letter in "RTZC")
        is_big = math.prod(sizes.values()) * dtype.itemsize + pages * PAGE_HEADER > CLASSIC_LIMIT
        fits_imagej = (
            sizes["R"] == 1 and dtype.char in ("B" if sizes["S"] > 1 else "BHf") and not is_big
        )
        ome, axes = ome or not fits_imagej, "TZCYXS" if sizes["S"] > 1 else "TZCYX"
        own = {letter: arrangement.own_letter(letter) for letter in "TZYX"}
        steps = {
            a: (stack.scale[name], stack.units.get(name, ""))
            for a, name in own.items()
            if name in stack.scale
        }
        names = stack.channel_names if len(stack.channel_names) == sizes["C"] else ()
        record = RECORD_PREFIX + json.dumps(stack.record)
        options = (
            _ome(steps, names, record)
            if ome
            else _imagej(steps, names * (pages // sizes["C"]), record)
        )
        options["metadata"]["axes"] = axes
        options |= {
            "shape": [sizes[letter] for letter in axes],
            "photometric": "rgb" if "S" in axes else "minisblack",
        }
        with tifffile.TiffWriter(
            path, bigtiff=is_big, byteorder="<", ome=ome, imagej=not ome
        ) as tiff:
            self.offsets: list[Any] = [
                tiff.write(dtype=dtype, returnoffset=True, **options) for _ in range(sizes["R"])
            ]
        self.file = path.open("rb+")

    def put(self, place: dict[str, int], plane: np.ndarray) -> None:
        page = (place["T"] * self.sizes["Z"] + place["Z"]) * self.sizes["C"] + place["C"]
        self.file.seek(self.offsets[place["R"]][0] + page * plane.nbytes)
        self.file.write(np.ascontiguousarray(plane, plane.dtype.newbyteorder("<")).data)

    def close(self) -> None:
        self.file.close()


def _imagej(
    steps: dict[str, tuple[float, str]], labels: tuple[str, ...], record: str
) -> dict[str, Any]:
    metadata: dict[str, Any] = {"Info": record} | ({"Labels": list(labels)} if labels else {})
    for letter, step_key, unit_key in (
        ("X", "", "unit"),
        ("Y", "", "yunit"),
        ("Z", "spacing", "zunit"),
        ("T", "finterval", "tunit"),
    ):
        if letter in steps:
            step, unit = steps[letter]
            metadata |= {unit_key: ASCII_NAMES.get(unit, unit) or "pixel"} | (
                {step_key: step} if step_key else {}
            )
    return {
        "metadata": metadata,
        "resolution": tuple(1 / steps.get(letter, (1, ""))[0] for letter in "XY"),
    }


def _ome(
    steps: dict[str, tuple[float, str]], names: tuple[str, ...], record: str
) -> dict[str, Any]:
    metadata: dict[str, Any] = {"Description": _xml_text(record)}
    for letter, (step, unit) in steps.items():
        key = "TimeIncrement" if letter == "T" else f"PhysicalSize{letter}"
        metadata |= {key: step, f"{key}Unit": unit or ("s" if letter == "T" else "pixel")}
    return {
        "metadata": metadata
        | ({"Channel": {"Name": [_xml_text(name) for name in names]}} if names else {})
    }


def _xml_text(text: str) -> str:
    """tifffile escapes markup, but XML has no way at all to hold a control character."""
    return re.sub(r"[\x00-\x1f]", " ", text)
