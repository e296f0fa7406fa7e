"""MetaMorph and VisiView: an .nd file, and a Z stack for each wavelength, position and time."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io import formats
from photoncraft.io.assembly import Plan, assemble, blank_plane, typical_interval
from photoncraft.io.failures import naming, number, whole_number
from photoncraft.io.instruments.acquisition import Acquisition
from photoncraft.io.tiff_metadata import metamorph_time
from photoncraft.io.tiff_pages import MOST_OPEN_FILES, open_tiff
from photoncraft.io.tiff_reader import read_tiff

Place = tuple[int, int, int]  # position, time point and wavelength
ENTRY = re.compile(r'^"(\w+)",\s*"?(.*?)"?\s*$', re.MULTILINE)
THUMBNAIL = re.compile(r"_thumb(?:_\w*?(?=_[st]\d|$))?", re.IGNORECASE)
SAMPLED_STAMPS = 10


class Settings:
    """The entries of an .nd file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries = dict(ENTRY.findall(path.read_text("cp1252", errors="replace")))
        keys = (key for key in self.entries if re.fullmatch(r"WaveName\d+", key))
        self.waves = [self.entries[key] for key in keys] if self.does("Wave") else []

    def does(self, what: str) -> bool:
        """Whether the acquisition has this dimension."""
        return self.entries.get(f"Do{what}", "").upper() == "TRUE"

    def count(self, what: str, key: str) -> int:
        """The planned length of a dimension."""
        return whole_number(self.entries.get(key)) if self.does(what) else 1

    def place_of(self, stem: str) -> Place | None:
        """Where a file belongs, by a name such as `cells_w2GFP_s1_t20`."""
        name = re.escape(self.path.stem)
        # A wavelength's name may start with a digit, and has its underscores replaced.
        numbers = "|".join(str(wave) for wave in range(max(len(self.waves), 9), 0, -1))
        known = "".join(f"{re.escape(wave)}|" for wave in self.waves)
        wave = rf"(?:_w({numbers})(?:{known}[^_]*))?" if self.does("Wave") else "()"
        stage = r"(?:_s(\d+))?" if self.does("Stage") else "()"
        time = r"(?:_t(\d+))?" if self.does("Timelapse") else "()"
        match = re.fullmatch(name + wave + stage + time, stem)
        if match is None:
            return None
        channel, position, point = (max(int(text or 1) - 1, 0) for text in match.groups())
        return position, point, channel


def find(path: Path) -> Acquisition | None:
    """By the .nd file whose name a file's own name starts with."""
    ends = [match.start() for match in re.finditer(r"_(?:w|s|t|thumb)", path.stem)]
    for end in (len(path.stem), *reversed(ends)):
        for suffix in (".nd", ".ND"):
            listing = path.with_name(path.stem[:end] + suffix)
            if listing.is_file():
                return _acquisition(Settings(listing))
    return None


def _acquisition(settings: Settings) -> Acquisition | None:
    members = {}
    thumbnails = []
    for file in formats.files_in(settings.path.parent, formats.TIFF_SUFFIXES):
        place = settings.place_of(THUMBNAIL.sub("", file.stem))
        if place is not None and THUMBNAIL.search(file.stem.removeprefix(settings.path.stem)):
            thumbnails.append(file)
        elif place is not None:
            members[place] = file
    if "NDInfoFile" not in settings.entries or not members:
        return None
    members = dict(sorted(members.items()))
    files = [*members.values(), *thumbnails, settings.path]
    return Acquisition.of(files[0], settings.path.stem, files, partial(_read, settings, members))


def _read(settings: Settings, members: dict[Place, Path]) -> list[Stack]:
    @lru_cache(MOST_OPEN_FILES)
    def opened(file: Path) -> Stack:
        with naming(file):
            return read_tiff(file)[0]

    first = opened(next(iter(members.values())))
    plane_ndim = len(first.axes) - first.axes.index("Y")
    plane = blank_plane(first.shape[-plane_ndim:], first.dtype)
    addresses, places = _planes(members, opened, plane)

    def read(row: int) -> np.ndarray:
        file, index = addresses[row]
        return opened(file)[index]

    steps = {letter: (first.scale.get(letter), first.units.get(letter)) for letter in "XYZ"}
    if number(settings.entries.get("ZStepSize"), 0):
        steps["Z"] = (number(settings.entries["ZStepSize"]), "µm")
    steps["T"] = (_interval(members), "s")
    like = replace(
        Stack(plane, first.axes[-plane_ndim:], **calibration(steps)),
        channel_names=tuple(settings.waves),
        sources=(settings.path, *members.values()),
    )
    planned = [
        settings.count("Stage", "NStagePositions"),
        settings.count("Timelapse", "NTimePoints"),
        settings.count("ZSeries", "NZSteps"),
        settings.count("Wave", "NWavelengths"),
    ]
    plan = Plan("RTZC", planned, may_skip="WavePointsCollected" in settings.entries)
    if not settings.does("ZSeries") and all(time == 0 for _, time, _ in members):
        places[:, [1, 2]] = places[:, [2, 1]]  # a stream: each file's planes are time points
    return assemble(plan, places, read, like)


def _planes(
    members: dict[Place, Path], opened: Callable[[Path], Stack], plane: np.ndarray
) -> tuple[list[tuple[Path, tuple[int, ...]]], np.ndarray]:
    """The file and index of every plane, and its place."""
    addresses = []
    places = []
    for (position, time, channel), file in members.items():
        shape = opened(file).shape
        if shape[-plane.ndim :] != plane.shape:
            raise InputError(f"{file.name} has frames of {shape}, among {plane.shape}")
        for depth, index in enumerate(np.ndindex(shape[: -plane.ndim])):
            addresses.append((file, index))
            places.append((position, time, depth, channel))
    return addresses, np.array(places)


def _interval(members: dict[Place, Path]) -> float:
    """From the time stamps, as an .nd file gives none."""
    position, _, channel = next(iter(members))
    times = [time for at, time, wave in members if (at, wave) == (position, channel)]
    stamps = []
    for time in times[:SAMPLED_STAMPS]:
        with open_tiff(members[position, time, channel]) as tiff:
            stamps.append(metamorph_time(tiff))
    return typical_interval(stamps) / typical_interval(times) if len(times) > 1 else math.nan
