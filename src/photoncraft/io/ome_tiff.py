"""OME-TIFF, in one file or many. Its XML gives the file and the page of every plane."""

import math
import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io import formats, looks
from photoncraft.io.assembly import Plan, places_in_order, typical_interval
from photoncraft.io.failures import check_plane_count, number, whole_number
from photoncraft.io.instruments.acquisition import Acquisition
from photoncraft.io.looks import Fields
from photoncraft.io.tiff_metadata import record_in
from photoncraft.io.tiff_pages import PageAddress, TiffSet, open_tiff

COMPANION_SUFFIX = ".ome"  # a file of XML alone, beside the TIFFs that it describes


@dataclass(frozen=True)
class Description:
    """OME-XML, and the file that it stands in."""

    root: Element
    path: Path

    @property
    def images(self) -> list[Element]:
        """Those that have pixels."""
        return [image for image in self.root.iterfind("{*}Image") if _pixels(image) is not None]

    def files(self) -> dict[str | None, Path]:
        """The file behind each name that the planes give, and behind no name."""
        uuids = {uuid.get("FileName"): uuid.text for uuid in self.root.iterfind(".//{*}UUID")}
        files: dict[str | None, Path] = {None: self.path}
        is_tiff = self.path.suffix.lower() != COMPANION_SUFFIX
        for name, uuid in uuids.items():
            own_uuid = self.root.get("UUID")
            is_this_file = uuid == own_uuid if own_uuid else len(uuids) == 1  # even if renamed
            files[name] = self.path if is_tiff and is_this_file else _beside(self.path, name or "")
        return files


def _beside(path: Path, name: str) -> Path:
    """A file that metadata names. Only the folder of the metadata, and those in it, are read."""
    relative = PurePosixPath(name.replace("\\", "/"))
    leads_out = relative.is_absolute() or ".." in relative.parts or ":" in name
    return path.parent / (relative.name if leads_out else relative)


def description_in(path: Path) -> Description | None:
    """The OME-XML that a TIFF or a companion file itself holds."""
    if path.suffix.lower() == COMPANION_SUFFIX:
        return Description(ElementTree.fromstring(path.read_bytes()), path)
    with open_tiff(path) as tiff:
        text = tiff.ome_metadata if tiff.pages else None
    return Description(ElementTree.fromstring(text), path) if text else None


def find(path: Path) -> Acquisition | None:
    """The set that a file belongs to, by its own XML or by that which it points to."""
    if path.suffix.lower() not in (*formats.TIFF_SUFFIXES, COMPANION_SUFFIX):
        return None
    description = description_in(path)
    pointer = None if description is None else description.root.find("{*}BinaryOnly")
    if pointer is not None:
        master = _beside(path, pointer.get("MetadataFile", ""))
        description = description_in(master) if master.is_file() else None
    if description is None:
        return None
    named = [file for name, file in description.files().items() if name]
    members = list(dict.fromkeys([*named, description.path]))
    if len(members) < 2 or path not in members:
        return None
    present = [member for member in members if member.is_file()]
    name = _shared_name([formats.stem(member) for member in named]) or path.parent.name
    return Acquisition.of(present[0], name, present, partial(read_ome, description))


def _shared_name(stems: list[str]) -> str:
    """What the members' names share, without the stump of the part that counts them."""
    shared = os.path.commonprefix(stems)  # noqa: RUF071 (these are names, not paths)
    if len(set(stems)) == 1:
        return shared
    return re.sub(r"_Cycle\d.*|[_ .-][^_ .-]*$|\d+$", "", shared, count=1)


def read_ome(description: Description) -> list[Stack]:
    """Every image. Those that differ only in their pixels are positions, on an axis R."""
    images = description.images
    check_claims(description)
    kinds = {_kind(image) for image in images}
    groups = [images] if len(kinds) == 1 else [[image] for image in images]
    tiffs = TiffSet()
    files = {name: path for name, path in description.files().items() if path.is_file()}
    stacks = []
    empty = 0
    for group in groups:
        found = _read_positions(group, tiffs, files, description)
        stacks += found
        empty += not found
    if empty and stacks:
        note = f"is one of {len(stacks)} images, of {len(images)} planned"
        stacks = [stack.noting(note) for stack in stacks]
    return stacks


def check_claims(description: Description) -> None:
    """Refuse more planes than the limit."""
    check_plane_count(sum(math.prod(_sizes(image).values()) for image in description.images))


def _read_positions(
    images: list[Element], tiffs: TiffSet, files: dict[str | None, Path], description: Description
) -> list[Stack]:
    sizes = _sizes(images[0])
    pages: list[PageAddress] = []
    places = []
    has_every_file = True
    for position, image in enumerate(images):
        for block in image.iterfind("{*}Pixels/{*}TiffData"):
            uuid = block.find("{*}UUID")
            path = files.get(None if uuid is None else uuid.get("FileName"))
            if path is None:
                has_every_file = False
                continue
            first_page, block_places = _block(block, sizes, tiffs.count(path))
            pages += [(path, first_page + step) for step in range(len(block_places))]
            places.append(np.insert(block_places, 0, position, axis=1))
    if not pages:
        return []
    plan = Plan("R" + "".join(sizes), [len(images), *sizes.values()], may_skip=has_every_file)
    fields = describe_image(images[0]) | {"sources": (description.path,)}
    return tiffs.stacks(plan, np.concatenate(places), pages, fields)


def _block(block: Element, sizes: dict[str, int], pages: int) -> tuple[int, np.ndarray]:
    """The first page of a TiffData element, and the places of those of its pages that exist."""
    first_page = whole_number(block.get("IFD"), 0)
    by_default = 1 if "IFD" in block.attrib else pages
    count = whole_number(block.get("PlaneCount", block.get("NumPlanes")), by_default) or pages
    start = 0
    for letter, size in sizes.items():
        index = whole_number(block.get(f"First{letter}"), 0)
        if index >= size:  # a program cut the image and left the rest of its description
            count = 0
        start = start * size + min(index, size)
    return first_page, places_in_order(min(count, pages - first_page), [*sizes.values()], start)


def _pixels(image: Element) -> Element | None:
    return image.find("{*}Pixels")


def _attributes(image: Element) -> dict[str, str]:
    pixels = _pixels(image)
    return {} if pixels is None else pixels.attrib


def _channels(image: Element) -> list[Element]:
    return image.findall("{*}Pixels/{*}Channel")


def _sizes(image: Element) -> dict[str, int]:
    """The number of pages along T, Z and C, with the slowest axis first."""
    attributes = _attributes(image)
    order = attributes.get("DimensionOrder", "XYZCT")[:1:-1]
    if sorted(order) != sorted("TZC"):
        raise InputError("its OME description has no valid order of axes")
    sizes = {letter: max(whole_number(attributes.get(f"Size{letter}")), 1) for letter in order}
    samples = [whole_number(channel.get("SamplesPerPixel")) for channel in _channels(image)]
    sizes["C"] = max(sizes["C"] // max([*samples, 1]), 1)
    return sizes


def _kind(image: Element) -> tuple[object, ...]:
    """All that the positions of one acquisition have in common."""
    attributes = _attributes(image)
    prefixes = ("Size", "PhysicalSize", "TimeIncrement", "Type", "DimensionOrder")
    shared = sorted(item for item in attributes.items() if item[0].startswith(prefixes))
    return (*shared, *(channel.get("Name") for channel in _channels(image)))


def describes_pages(description: Description, rows: int, columns: int) -> bool:
    """Whether the first image is made of plain pages of this size. tifffile reads the others."""
    annotations = description.root.iterfind("{*}StructuredAnnotations/*")
    if any(annotation.get("Namespace", "").endswith("modulo") for annotation in annotations):
        return False
    sizes = [_attributes(image) for image in description.images]
    return (rows, columns) in [
        (whole_number(size.get("SizeY")), whole_number(size.get("SizeX"))) for size in sizes
    ]


def describe_image(image: Element) -> Fields:
    """The name, calibration, channels and record of an OME image."""
    attributes = _attributes(image)
    steps = {
        letter: (
            number(attributes.get(f"PhysicalSize{letter}")),
            attributes.get(f"PhysicalSize{letter}Unit", "µm"),
        )
        for letter in "XYZ"
    }
    steps["T"] = _interval(image)
    channels = _channels(image)
    rgba = [number(channel.get("Color")) for channel in channels]
    colours = [looks.colour_of_packed(int(value) >> 8) for value in rgba if not math.isnan(value)]
    return {
        **calibration(steps),
        "name": image.get("Name", ""),
        "channel_names": tuple(channel.get("Name", "") for channel in channels),
        "channel_colours": tuple(colours),
        "record": record_in(image.findtext("{*}Description", "")),
    }


def _interval(image: Element) -> tuple[float, str]:
    """The nominal interval, else that between the time stamps of each time point's first plane."""
    attributes = _attributes(image)
    nominal = number(attributes.get("TimeIncrement"), 0)
    planes = image.iterfind("{*}Pixels/{*}Plane[@DeltaT]")
    firsts = [plane for plane in planes if plane.get("TheZ", "0") == plane.get("TheC", "0") == "0"]
    if nominal or not firsts:
        return nominal, attributes.get("TimeIncrementUnit", "s")
    stamps = sorted(number(plane.get("DeltaT")) for plane in firsts)
    return typical_interval(stamps), firsts[0].get("DeltaTUnit", "s")
