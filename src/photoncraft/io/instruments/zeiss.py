"""Zeiss's CZI files, through the pylibCZIrw library."""

import math
import struct
import threading
import weakref
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from pylibCZIrw import czi

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.io import looks
from photoncraft.io.assembly import Plan, assemble, blank_plane, typical_interval
from photoncraft.io.failures import check_plane_count, number, whole_number
from photoncraft.io.looks import Fields

Coordinate = tuple[tuple[str, int], ...]  # of a plane: the index on each dimension, by its letter
LETTERS = {"S": "R", "T": "T", "Z": "Z", "C": "C"}  # S counts scenes
TYPES = {"Gray8": "u1", "Bgr24": "u1", "Gray16": "u2", "Bgr48": "u2"}  # the others are read as f4
DIMENSIONS = "Metadata/Information/Image/Dimensions"

# Where the time stamps lie, by Zeiss's description of the format. The library does not read them.
ATTACHMENTS_POINTER = 104  # the offset of the attachment directory's offset
SEGMENT_START = 288  # bytes from the start of that directory, or of an attachment, to its data
ATTACHMENT_ENTRY = struct.Struct("<12xq28x80s")  # its offset and name


def read_file(path: Path) -> list[Stack]:
    """The scenes of a file: as positions if they have one size, else as a series each."""
    file = czi.CziReader(str(path))
    metadata = ElementTree.fromstring(file.raw_metadata)
    boxes = dict(file.scenes_bounding_rectangle_no_pyramid)
    planes = _whole_planes(file)
    dtype = np.result_type(*(TYPES.get(kind, "f4") for kind in file.pixel_types.values()))
    fields = _describe(metadata, path, dtype)
    lock = threading.Lock()
    weakref.finalize(lock, file.close)  # every scene's reader holds the lock
    if len({(box.h, box.w) for box in boxes.values()}) <= 1:
        return _read_planes(file, planes, metadata, dtype, fields, lock)
    stacks = []
    for scene in boxes:
        own = [plane for plane in planes if plane["S"] == scene]
        named = fields | {"name": f"scene {scene + 1}"}
        stacks += _read_planes(file, own, metadata, dtype, named, lock)
    return stacks


def _whole_planes(file: czi.CziReader) -> list[dict[str, int]]:
    """Those that have all their tiles. The library would fill the others with zeros."""
    tiles: Counter[Coordinate] = Counter()

    def count(_: int, block: Any) -> bool:  # noqa: ANN401 (the library's types are not public)
        if block.physicalSize.w >= block.logicalRect.w:  # not a level of the pyramid
            tiles[tuple(sorted(block.coordinate.to_dict().items()))] += 1
        return True

    file.enumerate_subblocks(count)
    most_tiles: Counter[int | None] = Counter()
    for coordinate, found in tiles.items():
        scene = dict(coordinate).get("S")
        most_tiles[scene] = max(most_tiles[scene], found)
    planes = [(dict(coordinate), found) for coordinate, found in tiles.items()]
    return [plane for plane, found in planes if found == most_tiles[plane.get("S")]]


def _read_planes(
    file: czi.CziReader,
    planes: list[dict[str, int]],
    metadata: Element,
    dtype: np.dtype,
    fields: Fields,
    lock: threading.Lock,
) -> list[Stack]:
    others = sorted({name for plane in planes for name in plane} - set(LETTERS))
    names = ["S", *others, "T", "Z", "C"]
    places = np.array([[plane.get(name, 0) for name in names] for plane in planes])
    places -= places.min(0)
    planned = [
        whole_number(metadata.findtext(f"Metadata/Information/Image/Size{name}"))
        if name in ("T", "Z")
        else 1
        for name in names
    ]
    check_plane_count(math.prod(planned))
    boxes = file.scenes_bounding_rectangle_no_pyramid
    whole_box = file.total_bounding_rectangle_no_pyramid
    is_colour = any(kind.startswith("Bgr") for kind in file.pixel_types.values())
    box = boxes.get(planes[0].get("S", -1), whole_box)
    shape = (box.h, box.w, 3) if is_colour else (box.h, box.w)

    def read(row: int) -> np.ndarray:
        plane = dict(planes[row])
        scene = plane.pop("S", None)
        with lock:
            region = whole_box if scene is None else boxes[scene]
            bgr = file.read(roi=region, plane=plane, scene=scene)
        return np.broadcast_to(bgr[..., ::-1], shape) if is_colour else bgr[..., 0]

    like = Stack(blank_plane(shape, dtype), "YXS"[: len(shape)], **fields)
    plan = Plan("".join(LETTERS.get(name, "Q") for name in names), planned)
    return assemble(plan, places, read, like)


def _describe(metadata: Element, path: Path, dtype: np.dtype) -> Fields:
    steps = {
        distance.get("Id", ""): (number(distance.findtext("Value")) * 1e6, "µm")
        for distance in metadata.iterfind("Metadata/Scaling/Items/Distance")
    }
    asked = number(metadata.findtext(f"{DIMENSIONS}/T/Positions/Interval/Increment"), 0)
    steps["T"] = (asked or typical_interval(_time_stamps(metadata, path)), "s")
    channels = metadata.findall(f"{DIMENSIONS}/Channels/Channel")
    shown = metadata.findall("Metadata/DisplaySetting/Channels/Channel")
    top = np.iinfo(dtype).max if dtype.kind == "u" else math.nan  # ZEN gives fractions of it
    ranges = [
        (top * number(each.findtext("Low"), 0), top * number(each.findtext("High")))
        for each in shown
    ]
    return {
        **calibration(steps),
        "channel_names": tuple(channel.get("Name", "") for channel in channels),
        "channel_colours": looks.colours_from_text(
            each.findtext("Color") for each in shown or channels
        ),
        "display_ranges": looks.ranges_from(ranges),
    }


def _time_stamps(metadata: Element, path: Path) -> list[float]:
    """In seconds: those listed in the metadata, else those in an attachment."""
    listed = metadata.findtext(f"{DIMENSIONS}/T/Positions/List/Offsets", "").split()
    if listed:
        return [number(offset) for offset in listed]
    content = np.memmap(path, mode="r")

    def integer(offset: int, size: int) -> int:
        return int.from_bytes(content[offset : offset + size].tobytes(), "little")

    directory = integer(ATTACHMENTS_POINTER, 8)
    entries = content[directory + SEGMENT_START :] if directory else content[:0]
    count = min(integer(directory + 32, 4), len(entries) // ATTACHMENT_ENTRY.size)
    for offset, name in ATTACHMENT_ENTRY.iter_unpack(entries[: count * ATTACHMENT_ENTRY.size].data):
        if name.startswith(b"TimeStamps\0"):
            start = offset + SEGMENT_START + 8  # after their size and their number
            stamps = content[start : start + 8 * integer(start - 4, 4)]
            return np.frombuffer(stamps.data, "<f8", len(stamps) // 8).tolist()
    return []
