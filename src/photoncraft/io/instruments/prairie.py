"""Bruker's Prairie View: a TIFF for each plane or channel, and an XML file that lists them.

Its OME-XML calls each cycle an image of its own. Only the list says that the cycles of a
T-series of Z-series are the time points of one volume.
"""

import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.io import ome_tiff
from photoncraft.io.assembly import Plan, typical_interval
from photoncraft.io.failures import number, whole_number
from photoncraft.io.instruments.acquisition import Acquisition
from photoncraft.io.looks import Fields
from photoncraft.io.tiff_pages import TiffSet

MEMBER = re.compile(r"(.+)[_-]Cycle\d+.*")
PREVIEW_FOLDERS = ("References", "MIP")
SAME_POSITION = 2  # µm that a stage may wander between visits


def find(path: Path) -> Acquisition | None:
    """By the list beside a file, else by its OME-XML, with the side files and previews."""
    named = MEMBER.fullmatch(path.name)
    if named is None and path.suffix.lower() not in (".xml", ".env"):
        return None
    name = named[1] if named else path.stem
    listing = path.with_name(f"{name}.xml")
    root = ElementTree.fromstring(listing.read_bytes()) if listing.is_file() else Element("")
    files = [file for file in sorted(path.parent.iterdir()) if _is_of(file, name)]
    side_files = [listing, listing.with_suffix(".env"), *map(path.with_name, PREVIEW_FOLDERS)]
    listed = [path.with_name(_file_name(file)) for file in root.iterfind("Sequence/Frame/File")]
    present = [file for file in listed if file.is_file()]
    if root.tag == "PVScan" and present:
        return Acquisition.of(present[0], name, files + side_files, partial(_read, root, listing))
    planes = (file for file in files if file.name.lower().endswith(".ome.tif"))
    described = ome_tiff.find(next(planes, path))
    if described is None:
        return None
    # A line scan's reference images are named like members. Other OME-TIFFs are data sets.
    references = [file for file in files if not file.name.lower().endswith(".ome.tif")]
    everything = [*described.files, *references, *side_files]
    return Acquisition.of(described.path, name, everything, described.read)


def _is_of(file: Path, name: str) -> bool:
    named = MEMBER.fullmatch(file.name)
    return named is not None and named[1] == name


def _file_name(file: Element) -> str:
    return Path(file.get("filename", "")).name or "unnamed"


def _read(root: Element, listing: Path) -> list[Stack]:
    """Cycles of one kind are one stack. Each of a mixed series stands alone."""
    cycles = [cycle for cycle in root.iterfind("Sequence") if cycle.find("Frame/File") is not None]
    tiffs = TiffSet()
    if len({cycle.get("type") for cycle in cycles}) == 1:
        return _read_cycles(cycles, root, listing, tiffs)
    return [stack for cycle in cycles for stack in _read_cycles([cycle], root, listing, tiffs)]


def _read_cycles(
    cycles: list[Element], root: Element, listing: Path, tiffs: TiffSet
) -> list[Stack]:
    files = [file for cycle in cycles for file in cycle.iterfind("Frame/File")]
    names = {whole_number(file.get("channel")): file.get("channelName", "") for file in files}
    channels = sorted(names)
    kind = cycles[0].get("type", "")
    depths = max(len(cycle.findall("Frame")) for cycle in cycles)
    is_volume = "ZSeries" in kind or ("TSeries" in kind and depths == 1)  # a cycle is a time point
    visits = _visits(cycles, root) if is_volume else [(index, 0) for index in range(len(cycles))]

    pages = []
    places = []
    planned = [1, 1, 1, len(channels)]
    for index, (cycle, (position, visit)) in enumerate(zip(cycles, visits, strict=True)):
        is_upwards = cycle.get("bidirectionalZ") == "True" and index % 2 == 1
        for step, frame in enumerate(cycle.iterfind("Frame")):
            depth = depths - 1 - step if is_upwards else step
            place = (position, visit, depth) if is_volume else (position, step, 0)
            planned[:3] = (max(size, at + 1) for size, at in zip(planned, place, strict=False))
            for file in frame.iterfind("File"):
                path = listing.with_name(_file_name(file))
                page = max(whole_number(file.get("page")) - 1, 0)
                if path.is_file() and page < tiffs.count(path):
                    pages.append((path, page))
                    places.append((*place, channels.index(whole_number(file.get("channel")))))
    if not pages:
        return []

    if is_volume:
        firsts = [cycle for cycle, visit in zip(cycles, visits, strict=True) if visit[0] == 0]
        timed = [cycle.findall("Frame")[0] for cycle in firsts]
    else:
        timed = cycles[0].findall("Frame")
    fields = _calibration(root, cycles[0], timed, pages[0][0]) | {
        "channel_names": tuple(names[channel] for channel in channels),
        "name": f"cycle {cycles[0].get('cycle', '')}",
        "sources": (listing,),
    }
    return tiffs.stacks(Plan("RTZC", planned, may_skip=False), places, pages, fields)


def _visits(cycles: list[Element], root: Element) -> list[tuple[int, int]]:
    """For each volume, which stage position it is of, and how many of that came before it."""
    positions: list[complex] = []
    counts: list[int] = []
    visits = []
    for cycle in cycles:
        x, y = (_state("positionCurrent", axis, cycle, root) for axis in "XY")
        stage = complex(x, y)
        near = [at for at, known in enumerate(positions) if abs(known - stage) <= SAME_POSITION]
        if not near:
            near = [len(positions)]
            positions.append(stage)
            counts.append(0)
        visits.append((near[0], counts[near[0]]))
        counts[near[0]] += 1
    return visits


def _state(key: str, axis: str, cycle: Element, root: Element) -> float:
    """A setting at the start of a cycle, or 0. Version 4 has flat keys, and 5 nested values."""
    nested = f"PVStateValue[@key='{key}']/*[@index='{axis}Axis']"
    for scope in (cycle.find("Frame"), cycle, root):
        for pattern in (nested, f"{nested}/*", f"Key[@key='{key}_{axis}Axis']"):
            found = None if scope is None else scope.find(f"PVStateShard/{pattern}[@value]")
            if found is not None:
                return number(found.get("value"), 0)
    return 0


def _calibration(root: Element, cycle: Element, timed: list[Element], member: Path) -> Fields:
    steps = {axis: (_state("micronsPerPixel", axis, cycle, root), "µm") for axis in "XYZ"}
    stamps = [number(frame.get("absoluteTime", frame.get("relativeTime"))) for frame in timed]
    found = calibration(steps | {"T": (typical_interval(stamps), "s")})
    description = ome_tiff.description_in(member)
    if description is None or not description.images:
        return {**found}
    in_ome = ome_tiff.describe_image(description.images[0])
    return {"scale": in_ome["scale"] | found["scale"], "units": in_ome["units"] | found["units"]}
