"""Micro-Manager's three ways to save: image stack files, NDTiff and separate image files."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io import formats, looks, ome_tiff
from photoncraft.io.assembly import Plan, typical_interval
from photoncraft.io.failures import CUT_SHORT, UnreadableFile, naming, number, whole_number
from photoncraft.io.instruments.acquisition import Acquisition
from photoncraft.io.looks import Fields
from photoncraft.io.tiff_metadata import from_imagej
from photoncraft.io.tiff_pages import IS_GROWING, PageAddress, TiffSet

Summary = dict[str, Any]  # the settings of the whole acquisition
Coordinates = dict[str, int | str]  # of one image, by the name of each axis

PAGE_TAG = "MicroManagerMetadata"
LETTERS = {"position": "R", "time": "T", "z": "Z", "channel": "C"}
PLANNED = {"position": "Positions", "time": "Frames", "z": "Slices", "channel": "Channels"}
# The columns of a stack file's index map, and what each page's own tag calls them.
INDEXED = {
    "channel": "ChannelIndex",
    "z": "SliceIndex",
    "time": "FrameIndex",
    "position": "PositionIndex",
}
STACK_FILE = re.compile(r"(.*?)_?(MMStack|NDTiffStack).*")
SEPARATE_FILES = (  # as versions 2 and 1.4 name them
    re.compile(r"img_channel(?P<c>\d+)_position(?P<p>\d+)_time(?P<t>\d+)_z(?P<z>\d+)\.tif"),
    re.compile(r"img_(?P<t>\d{9})_(?P<name>.*)_(?P<z>\d{3,})\.tif"),
)
SEPARATE_METADATA = "metadata.txt"
NDTIFF_INDEX = "NDTiff.index"
FULL_RESOLUTION = "Full resolution"  # the folder of a tiled or a version 2 NDTiff's own images
SAME_IN_EVERY_FILE = ("UUID", "StartTime", "Time", "DateAndTime", "Prefix", *PLANNED.values())
LONGEST_SUMMARY = 2**22  # characters. The metadata of every image follows it
SAMPLED_STAMPS = 10
INTERVAL_TOLERANCE = 0.05  # beyond it, the microscope did not keep to the interval asked for


def find(path: Path) -> Acquisition | None:
    """The acquisition that a file belongs to, if it has several or they lie in its own folders."""
    if path.name == SEPARATE_METADATA or _separate_coordinates(path):
        return _find_separate(path.parent)
    if path.name == NDTIFF_INDEX:
        path = next(iter(sorted(path.parent.glob("[!.]*NDTiffStack*.tif"))), path)
    named = STACK_FILE.fullmatch(path.name)
    if named is None:
        return None
    prefix = path.name[: named.end(2)]
    siblings = formats.files_in(path.parent, (".tif", ".txt"))
    siblings = [file for file in siblings if file.name.startswith(prefix)]
    side_files = [file for file in siblings if file.suffix == ".txt"]
    files = _of_one_run([file for file in siblings if file not in side_files], path)
    index = path.with_name(NDTIFF_INDEX)
    is_indexed = named[2] == "NDTiffStack" and index.is_file()
    if not files or (len(files) == 1 and not is_indexed):
        return None
    if is_indexed:
        side_files.append(index)
    if path.parent.name == FULL_RESOLUTION:
        side_files += path.parent.parent.glob("Downsampled_x*")
    name = named[1] or path.parent.name
    return Acquisition.of(files[0], name, files + side_files, partial(_read_stack_files, files))


def files_below(folder: Path) -> list[Path]:
    """A file from each subfolder in which Micro-Manager keeps a part of this folder's data."""
    parts = sorted(folder.glob(f"[!.]*/{SEPARATE_METADATA}"))
    own = [part for part in parts if _root_of(part.parent) == folder]
    return own + sorted(folder.glob(f"{FULL_RESOLUTION}/{NDTIFF_INDEX}"))


def read_if_own(path: Path, tiffs: TiffSet) -> list[Stack]:
    """A single stack file, whatever it has been renamed to. Nothing if it is another kind."""
    has_axes = "Axes" in tiffs.tag((path, 0), PAGE_TAG)
    is_stack = "Summary" in _header(path, tiffs)
    return _read_stack_files([path]) if has_axes or is_stack else []


def _header(path: Path, tiffs: TiffSet) -> dict[str, Any]:
    with naming(path):
        tiff = tiffs.file(path)
        if not tiff.is_micromanager:
            return {}
        return tifffile.read_micromanager_metadata(tiff.filehandle, {"Summary", "IndexMap"})


def _identity(summary: Summary) -> list[object]:
    return [summary.get(key) for key in SAME_IN_EVERY_FILE]


def _of_one_run(files: list[Path], given: Path) -> list[Path]:
    """Those files that were written with the given one. A damaged one counts, to be refused."""
    tiffs = TiffSet()
    runs = {}
    for file in files:
        try:
            is_own = tiffs.file(file).is_micromanager or not tiffs.file(file).pages
            runs[file] = _identity(_header(file, tiffs).get("Summary", {})) if is_own else None
        except UnreadableFile:
            continue
    run = runs[given] if given in runs else next(filter(None, runs.values()), None)
    members = [file for file in files if run and runs.get(file, run) == run]
    return sorted(members, key=lambda file: formats.natural_order(file.with_suffix("").stem))


def _read_stack_files(files: list[Path]) -> list[Stack]:
    tiffs = TiffSet()
    for file in files:
        tiffs.count(file)
    summary = _header(files[0], tiffs).get("Summary", {})
    index = files[0].with_name(NDTIFF_INDEX)
    images = _ndtiff_images(index, tiffs) if index.is_file() else {}
    fields: Fields = {}
    if (files[0], 0) in images:
        fields["sources"] = (index,)
    else:
        images = {}
        for file in files:
            images |= _own_images(file, tiffs)
    has_every_file = all(file.is_file() for file in {file for file, _ in images})
    if not has_every_file:
        last = max(whole_number(place.get("time"), 0) for place in images.values())
        summary = {"Frames": last + 1} | summary
        images = {page: place for page, place in images.items() if page[0].is_file()}
    if "Axes" in tiffs.tag((files[0], 0), PAGE_TAG) or fields:
        order = "RTZC"
    else:  # as tifffile gives them
        order = "TR" if summary.get("TimeFirst", True) else "RT"
        order += "ZC" if summary.get("SlicesFirst", True) else "CZ"
    return _assemble(tiffs, images, summary, order, fields, may_skip=has_every_file)


def _ndtiff_images(index: Path, tiffs: TiffSet) -> dict[PageAddress, Coordinates]:
    """By NDTiff's index, which gives each image's file and the offset of its pixels."""
    by_file = defaultdict(list)
    for coordinates, name, offset, *_ in tifffile.read_ndtiff_index(index):
        by_file[index.with_name(Path(name).name)].append((offset, coordinates))
    images = {}
    for file, entries in by_file.items():
        if file.is_file() and len(entries) > tiffs.count(file):
            raise InputError(f"{file.name} is cut short: its index lists more than it holds")
        for page, (_, coordinates) in enumerate(sorted(entries, key=lambda entry: entry[0])):
            images[file, page] = coordinates
    return images


def _own_images(file: Path, tiffs: TiffSet) -> dict[PageAddress, Coordinates]:
    """By a stack file's index map, else by the tag of each page."""
    index_map = _header(file, tiffs).get("IndexMap", np.zeros((0, 5), int))
    rows = sorted((row for row in index_map.tolist() if row[-1]), key=lambda row: row[-1])
    if len(rows) > tiffs.count(file) and not IS_GROWING.get():
        raise InputError(CUT_SHORT)
    if len(rows) >= tiffs.count(file):
        return {
            (file, page): dict(zip(INDEXED, rows[page], strict=False))
            for page in range(tiffs.count(file))
        }
    images = {}
    for page in range(tiffs.count(file)):
        tag = tiffs.tag((file, page), PAGE_TAG)
        indices = {name: whole_number(tag.get(key), 0) for name, key in INDEXED.items()}
        images[file, page] = tag.get("Axes", indices)
    return images


def _separate_coordinates(path: Path) -> dict[str, str]:
    matches = (pattern.fullmatch(path.name) for pattern in SEPARATE_FILES)
    return next((match.groupdict() for match in matches if match), {})


def _separate_summary(folder: Path) -> Summary:
    """The first entry of the metadata, whose JSON is left unclosed if the run was stopped."""
    path = folder / SEPARATE_METADATA
    if not path.is_file():
        return {}
    with path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(LONGEST_SUMMARY)
    entry = re.search(r'"Summary"\s*:\s*(?=\{)', text)
    try:
        return json.JSONDecoder().raw_decode(text, entry.end())[0] if entry else {}
    except json.JSONDecodeError:
        return {}


def _root_of(folder: Path) -> Path:
    """The acquisition's folder, from that of one position."""
    is_one_of_several = whole_number(_separate_summary(folder).get("Positions")) > 1
    is_unnamed = re.fullmatch(r"Default|Pos\d+", folder.name)
    return folder.parent if is_one_of_several or is_unnamed else folder


def _find_separate(folder: Path) -> Acquisition | None:
    summary = _separate_summary(folder)
    if not summary:
        return None
    root = _root_of(folder)
    folders = [folder]
    if whole_number(summary.get("Positions")) > 1:
        others = (path.parent for path in root.glob(f"*/{SEPARATE_METADATA}"))
        folders = [
            each for each in others if _identity(_separate_summary(each)) == _identity(summary)
        ]
        folders.sort(key=lambda each: formats.natural_order(each.name))
    files = [
        [file for file in formats.files_in(each, (".tif",)) if _separate_coordinates(file)]
        for each in folders
    ]
    metadata = [each / SEPARATE_METADATA for each in folders]
    members = [file for position in files for file in position]
    if not members:
        return None
    read = partial(_read_separate, files, metadata, summary)
    return Acquisition.of(members[0], root.name, members + metadata, read)


def _read_separate(files: list[list[Path]], metadata: list[Path], summary: Summary) -> list[Stack]:
    tiffs = TiffSet()
    names = list(summary.get("ChNames", ()))
    images: dict[PageAddress, Coordinates] = {}
    for position, position_files in enumerate(files):
        for file in position_files:
            tiffs.count(file)
            named = _separate_coordinates(file)
            if "name" in named and named["name"] not in names:
                names.append(named["name"])
            images[file, 0] = {
                "position": int(named.get("p", position)),
                "time": int(named["t"]),
                "z": int(named["z"]),
                "channel": int(named["c"]) if "c" in named else names.index(named["name"]),
            }
    summary = summary | {"ChNames": names}
    return _assemble(tiffs, images, summary, "TRZC", {"sources": metadata}, may_skip=True)


def _assemble(
    tiffs: TiffSet,
    images: dict[PageAddress, Coordinates],
    summary: Summary,
    order: str,
    fields: Fields,
    may_skip: bool,
) -> list[Stack]:
    """Axes that Micro-Manager's users have named themselves come first, as Q."""
    pages = list(images)
    if not pages:
        raise InputError("it holds no images")
    by_letter = {letter: name for name, letter in LETTERS.items()}
    custom = sorted({name for place in images.values() for name in place} - set(LETTERS))
    names = custom + [by_letter[letter] for letter in order]
    values = {name: [place.get(name, 0) for place in images.values()] for name in names}
    places = np.stack([_indices(values[name]) for name in names], -1)
    planned = [whole_number(summary.get(PLANNED.get(name, ""))) for name in names]
    plan = Plan("Q" * len(custom) + order, planned, may_skip=may_skip)

    time = names.index("time")
    is_like_first = (np.delete(places - places[0], time, axis=1) == 0).all(1)
    series = sorted(np.flatnonzero(is_like_first), key=lambda row: places[row, time])
    timed = {int(places[row, time]): pages[row] for row in series[:SAMPLED_STAMPS]}
    fields = _describe(tiffs, timed, summary) | fields
    if isinstance(values["channel"][0], str):
        fields["channel_names"] = tuple(dict.fromkeys(map(str, values["channel"])))
    return tiffs.stacks(plan, places, pages, fields)


def _indices(values: Sequence[int | str]) -> np.ndarray:
    """Names count in the order of their coming. Numbers may start below zero."""
    if all(isinstance(value, int) for value in values):
        indices = np.array(values)
        return indices - min(indices.min(), 0)
    order = {value: index for index, value in enumerate(dict.fromkeys(map(str, values)))}
    return np.array([order[str(value)] for value in values])


def _describe(tiffs: TiffSet, timed: dict[int, PageAddress], summary: Summary) -> Fields:
    """From the summary, else from what a stack file says to OME and ImageJ readers."""
    first = next(iter(timed.values()))
    fields = _told_to_others(tiffs, first[0])
    steps = {
        letter: (step, fields["units"].get(letter)) for letter, step in fields["scale"].items()
    }
    settings = tiffs.tag(first, PAGE_TAG) | summary
    pixel = number(settings.get("PixelSize_um"), 0) or number(settings.get("PixelSizeUm"), 0)
    own_steps = {
        "X": (pixel, "µm"),
        "Y": (pixel, "µm"),
        "Z": (number(summary.get("z-step_um"), 0), "µm"),
        "T": (_interval(tiffs, timed, summary), "ms"),
    }
    steps |= {letter: step for letter, step in own_steps.items() if abs(step[0]) > 0}
    limits = (summary.get("ChContrastMin", ()), summary.get("ChContrastMax", ()))
    packed = (int(number(colour, -1)) for colour in summary.get("ChColors", ()))
    own = {
        "channel_names": tuple(map(str, summary.get("ChNames", ()))),
        "channel_colours": tuple(map(looks.colour_of_packed, packed)),
    }
    fields |= {name: value for name, value in own.items() if value}
    if not fields.get("display_ranges"):
        fields["display_ranges"] = looks.ranges_from(zip(*limits, strict=False))
    return {**fields, **calibration(steps), "name": ""}


def _told_to_others(tiffs: TiffSet, path: Path) -> Fields:
    fields: Fields = {"scale": {}, "units": {}}
    if tiffs.file(path).is_imagej:
        fields |= from_imagej(tiffs.file(path)) | fields  # its looks alone
    description = ome_tiff.description_in(path)
    if description is not None and description.images:
        described = ome_tiff.describe_image(description.images[0])
        fields |= {name: value for name, value in described.items() if value}
    return fields


def _interval(tiffs: TiffSet, timed: dict[int, PageAddress], summary: Summary) -> float:
    """In milliseconds. One that is shorter than an exposure asks for "as fast as possible"."""
    asked = number(summary.get("Interval_ms", summary.get("WaitInterval")))
    stamps = [number(tiffs.tag(page, PAGE_TAG).get("ElapsedTime-ms")) for page in timed.values()]
    kept = typical_interval(stamps) / typical_interval(list(timed))
    if not kept > 0 or math.isclose(asked, kept, rel_tol=INTERVAL_TOLERANCE):
        return asked
    return kept
