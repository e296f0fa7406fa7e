"""Leica's LIF files, through the liffile library."""

import math
import threading
import weakref
from pathlib import Path

import liffile
import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io import looks
from photoncraft.io.assembly import Plan, assemble, blank_plane, places_in_order, typical_interval
from photoncraft.io.failures import CUT_SHORT, number, whole_number
from photoncraft.io.looks import Fields

KNOWN_AXES = tuple("TZCYXSM")  # M counts the tiles of a mosaic


def read_file(path: Path) -> list[Stack]:
    """Every image in a project, except those of lifetimes."""
    file = liffile.LifFile(path)
    lock = threading.Lock()
    weakref.finalize(lock, file.close)  # every image's reader holds the lock
    stacks = []
    for image in file.images:
        if not isinstance(image, liffile.LifImage) or image.ndim < 2:
            continue
        if image.memory_block.offset + image.memory_block.size > path.stat().st_size:
            raise InputError(CUT_SHORT)
        stacks += _read_image(image, lock)
    return stacks


def _read_image(image: liffile.LifImage, lock: threading.Lock) -> list[Stack]:
    frame_sizes = image.frames.frame_sizes
    outer = {name: size for name, size in image.sizes.items() if name not in frame_sizes}
    plane = blank_plane(list(frame_sizes.values()), image.dtype)
    sizes = list(outer.values()) or [1]
    # An acquisition that was stopped has a smaller block of memory than its sizes call for.
    places = places_in_order(image.memory_block.size // plane.nbytes, sizes)
    if not len(places):
        return []

    def read(row: int) -> np.ndarray:
        with lock:
            return np.array(image.frame(**dict(zip(outer, places[row].tolist(), strict=False))))

    def letters(names: dict[str, int]) -> str:
        spectrum = "Q" if "C" in image.sizes else "C"
        known = {"λ": spectrum} | {letter: letter for letter in KNOWN_AXES}
        return "".join(known.get(name, "Q") for name in names)

    like = Stack(plane, letters(frame_sizes), name=image.name, **_describe(image, outer))
    return assemble(Plan(letters(outer) or "T", sizes), places, read, like)


def _describe(image: liffile.LifImage, outer: dict[str, int]) -> Fields:
    steps = {}
    for letter, coordinates in image.coords.items():
        if letter in ("T", "Z", "Y", "X") and len(coordinates) > 1:
            step = coordinates[1] - coordinates[0]
            steps[letter] = (step, "s") if letter == "T" else (step * 1e6, "µm")
    if "T" in outer and not steps.get("T", (0, ""))[0] and image.timestamps is not None:
        frames_between = math.prod(list(outer.values())[list(outer).index("T") + 1 :])
        stamps = image.timestamps[::frames_between][: outer["T"]]
        steps["T"] = (typical_interval(stamps.astype("datetime64[ms]").astype("i8")) / 1000, "s")

    channels = list(image.xml_element.iter("ChannelDescription"))
    ranges = []
    for channel, scaling in zip(
        channels, image.xml_element.iter("ChannelScalingInfo"), strict=False
    ):
        top = 2 ** min(whole_number(channel.get("Resolution"), 8), 32) - 1
        ranges.append([top * number(scaling.get(end)) for end in ("BlackValue", "WhiteValue")])
    return {
        **calibration(steps),
        "channel_colours": looks.colours_from_text(each.get("LUTName") for each in channels),
        "display_ranges": looks.ranges_from(ranges) if image.dtype.kind == "u" else (),
    }
