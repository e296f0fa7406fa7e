"""Nikon's ND2 files, through the nd2 library."""

import math
import threading
import weakref
from pathlib import Path

import nd2
import numpy as np

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.io import looks
from photoncraft.io.assembly import Plan, assemble, blank_plane, places_in_order, typical_interval
from photoncraft.io.looks import Fields

FRAME_AXES = "CYXS"
LETTERS = {"P": "R", "U": UNLABELLED}
SAMPLED_STAMPS = 10


def read_file(path: Path) -> list[Stack]:
    """The one acquisition in a file."""
    file = nd2.ND2File(path)
    lock = threading.Lock()

    def read(row: int) -> np.ndarray:
        with lock:
            frame = np.array(file.read_frame(stored[row])).reshape(plane.shape)
        return frame[..., ::-1] if file.is_rgb else frame  # NIS-Elements stores blue first

    weakref.finalize(read, file.close)
    frame_sizes = {letter: size for letter, size in file.sizes.items() if letter in FRAME_AXES}
    loops = {letter: size for letter, size in file.sizes.items() if letter not in FRAME_AXES}
    loops = loops or {"T": 1}
    plane = blank_plane(list(frame_sizes.values()), file.dtype)
    # nd2 gives zeros for a frame that the file lacks, and has no public way to tell.
    offsets = getattr(file._rdr, "_frame_offsets", range(file.attributes.sequenceCount))
    places = places_in_order(max(offsets, default=-1) + 1, list(loops.values()))
    stored = sorted(index for index in offsets if index < len(places))

    like = Stack(plane, "".join(frame_sizes), **_describe(file, loops, stored))
    plan = Plan("".join(LETTERS.get(letter, letter) for letter in loops), list(loops.values()))
    return assemble(plan, places[stored], read, like)


def _describe(file: nd2.ND2File, loops: dict[str, int], stored: list[int]) -> Fields:
    channels = file.metadata.channels or []
    steps = {letter: (size, "µm") for letter, size in zip("XYZ", file.voxel_size(), strict=True)}
    if channels and not channels[0].volume.axesCalibrated[0]:
        steps = {}
    steps["T"] = (_interval(file, loops, stored) / 1000, "s")
    colours = [each.channel.color for each in channels if not file.is_rgb]
    return {
        **calibration(steps),
        "channel_names": tuple(each.channel.name for each in channels),
        "channel_colours": tuple(looks.colour_of(each.r, each.g, each.b) for each in colours),
    }


def _interval(file: nd2.ND2File, loops: dict[str, int], stored: list[int]) -> float:
    """In milliseconds: as measured or as asked for, else from the frames' time stamps."""
    for loop in file.experiment:
        if "Time" in loop.type:
            phase = getattr(loop.parameters, "periods", [loop.parameters])[0]
            if phase.periodDiff.avg or phase.periodMs:
                return phase.periodDiff.avg or phase.periodMs
    if "T" not in loops or file.is_legacy:
        return math.nan
    frames_between = math.prod(list(loops.values())[list(loops).index("T") + 1 :])
    firsts = [index for index in stored if index % frames_between == 0]
    stamps = []
    for index in firsts[: min(SAMPLED_STAMPS, loops["T"])]:
        metadata = file.frame_metadata(index)
        assert not isinstance(metadata, dict)
        stamps.append(metadata.channels[0].time.relativeTimeMs)
    return typical_interval(stamps)
