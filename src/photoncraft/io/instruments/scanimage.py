"""ScanImage, from version 3 on. Its pages run through channels, repeats, depths and volumes.

The header counts the frames that were scanned, and each page is the mean of `averaged` of them.
A fast stack ends each volume with flyback frames, which are saved although they show no plane.
"""

import itertools
import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io import formats, looks
from photoncraft.io.assembly import Plan, places_in_order, typical_interval
from photoncraft.io.failures import check_plane_count, whole_number
from photoncraft.io.instruments.acquisition import Acquisition
from photoncraft.io.looks import Fields
from photoncraft.io.tiff_pages import PageAddress, TiffSet

COUNTED_FILE = re.compile(r"(.+)_(\d+)")
SETTING = re.compile(r"(?:scanimage\.)?(?:SI\d?\.|state\.acq\.)?([\w.]+) ?= ?(.*)")
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[+-]?\d+)?|Inf|true|false")
SAMPLED_STAMPS = 10

# The names of each setting, from the newest version to the oldest.
SAVED_CHANNELS = ("hChannels.channelSave", "channelsSave")
AVERAGED = ("hScan2D.logAverageFactor", "acqNumAveragedFrames", "numAvgFramesSave")
FRAMES_PER_FILE = ("hScan2D.logFramesPerFile", "loggingFramesPerFile", "framesPerFile")
FRAME_RATE = ("hRoiManager.scanFrameRate", "scanFrameRate", "frameRate")
FRAMES_PER_SLICE = ("hStackManager.framesPerSlice", "acqNumFrames", "numberOfFrames")
SLICES = (
    "hStackManager.actualNumSlices",
    "hStackManager.slicesPerAcq",
    "hStackManager.numSlices",
    "stackNumSlices",
    "numberOfZSlices",
)
VOLUMES = ("hStackManager.actualNumVolumes", "hStackManager.numVolumes")
FAST_VOLUMES = ("hFastZ.numVolumes", "fastZNumVolumes")
Z_STEP = (
    "hStackManager.actualStackZStepSize",
    "hStackManager.stackZStepSize",
    "stackZStepSize",
    "zStepSize",
)


class Header:
    """The settings of an acquisition and the counters of one of its pages."""

    def __init__(self, tiffs: TiffSet, address: PageAddress) -> None:
        page = tiffs.page(address)
        lines = f"{page.description}\n{page.software}".splitlines()
        matches = (SETTING.fullmatch(line.strip()) for line in lines)
        self.values = {match[1]: match[2] for match in matches if match}

    def numbers(self, *names: str) -> list[float]:
        """All in the first of these settings that has any. MATLAB's true is 1."""
        for name in names:
            words = NUMBER.findall(self.values.get(name, ""))
            if words:
                return [float({"true": "1", "false": "0"}.get(word, word)) for word in words]
        return []

    def number(self, *names: str, default: float = math.nan) -> float:
        """The first number in these settings."""
        return next(iter(self.numbers(*names)), default)

    def count(self, *names: str) -> int:
        """The first of these settings that is a count, else 1. That of an endless run is none."""
        counts = (whole_number(self.number(name), 0) for name in names)
        return next(filter(None, counts), 1)

    def words(self, name: str) -> list[str]:
        """The quoted words in a setting."""
        return re.findall(r"'([^']*)'", self.values.get(name, ""))

    @property
    def frame_number(self) -> float:
        """Of the page's last scanned frame in its acquisition, from 1."""
        return self.number("frameNumberAcquisition", "frameNumbers")


@dataclass(frozen=True)
class Scan:
    """The order of an acquisition, in scanned frames."""

    channels: int
    averaged: int
    repeats: int  # at each depth, or of the only one
    slices: int
    flyback: int
    volumes: int
    is_fast: bool  # the focus moves without a pause, so volumes take a fixed time

    @property
    def cycle(self) -> int:
        """The frames from one volume to the next."""
        return self.slices * self.repeats + self.flyback


def _scan(header: Header) -> Scan:
    channels = len(header.numbers(*SAVED_CHANNELS)) or header.count("numberOfChannelsSave")
    averaged = header.count(*AVERAGED)
    if header.number("averaging") == 1 and "numAvgFramesSave" not in header.values:
        averaged = header.count(*FRAMES_PER_SLICE)  # before 3.7, all of a slice or none
    repeats = header.count(*FRAMES_PER_SLICE)
    if header.number("hStackManager.enable") == 0:
        return Scan(channels, averaged, repeats, slices=1, flyback=0, volumes=1, is_fast=False)

    slices = header.count(*SLICES)
    mode = header.words("hStackManager.stackMode")  # from 2019 on
    is_fast = mode == ["fast"] if mode else header.number("hFastZ.enable", "fastZEnable") == 1
    if not is_fast or (slices == 1 and not mode):
        return Scan(channels, averaged, repeats, slices, 0, header.count(*VOLUMES), is_fast=False)
    if not mode and "hStackManager.numFramesPerVolume" not in header.values:
        repeats = 1  # older versions ignore the setting in a fast stack
    volumes = header.count(*VOLUMES, *FAST_VOLUMES)
    flyback = _flyback(header, slices * repeats)
    return Scan(channels, averaged, repeats, slices, flyback, volumes, is_fast=True)


def _flyback(header: Header, imaged: int) -> int:
    cycle = header.number(
        "hStackManager.numFramesPerVolumeWithFlyback", "hFastZ.numFramesPerVolume"
    )
    if cycle >= imaged:
        return whole_number(cycle - imaged, 0)
    if header.number("hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames") == 0:
        return 0
    return whole_number(header.number("hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames"), 0)


def find(path: Path) -> Acquisition | None:
    """The files that one acquisition was split into, each of which ends in a counter."""
    counted = COUNTED_FILE.fullmatch(path.stem)
    if counted is None or path.suffix.lower() not in formats.TIFF_SUFFIXES:
        return None
    tiffs = TiffSet()
    if not tiffs.page((path, 0)).is_scanimage:
        return None
    frames_per_file = Header(tiffs, (path, 0)).number(*FRAMES_PER_FILE)
    if frames_per_file == math.inf:
        return None
    siblings = formats.files_in(path.parent, (path.suffix.lower(),))
    name = re.compile(re.escape(counted[1]) + r"_\d+")
    files = sorted((file for file in siblings if name.fullmatch(file.stem)), key=_counter)
    if len(files) < 2 or not _is_one_run(tiffs, files, is_split=frames_per_file > 0):
        return None
    return Acquisition.of(files[0], counted[1], files, partial(read_files, files))


def _counter(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def _is_one_run(tiffs: TiffSet, files: list[Path], is_split: bool) -> bool:
    """Whether the second file's frames count on from the first's, or if they have no count."""
    first, second = (Header(tiffs, (file, 0)) for file in files[:2])
    if math.isnan(first.frame_number):
        return is_split
    runs = [header.numbers("acquisitionNumbers") for header in (first, second)]
    return second.frame_number > first.frame_number and runs[0] == runs[1]


def read_files(files: list[Path]) -> list[Stack]:
    """One acquisition, from its files in order."""
    for earlier, later in itertools.pairwise(files):
        if _counter(later) != _counter(earlier) + 1:
            raise InputError(f"the file after {earlier.name} is missing, and later ones are there")
    tiffs = TiffSet()
    pages = [(file, index) for file in files for index in range(tiffs.count(file))]
    header = Header(tiffs, pages[0])
    scan = _scan(header)
    fields = _describe(header, scan)
    if scan.slices == 1 and not scan.flyback:
        planned = scan.volumes * scan.repeats // scan.averaged
        if header.number(*FRAMES_PER_SLICE) == math.inf:
            planned = 1
        return _read_frames(tiffs, pages, Plan("TC", [planned, scan.channels]), fields)
    if scan.repeats % scan.averaged or scan.cycle % scan.averaged:
        note = "was averaged across depths, so its frames are taken as unrelated planes"
        return _read_frames(
            tiffs, pages, Plan("QC", [1, scan.channels]), fields | {"notes": (note,)}
        )
    return _read_volumes(tiffs, pages, header, scan, fields)


def _read_frames(
    tiffs: TiffSet, pages: list[PageAddress], plan: Plan, fields: Fields
) -> list[Stack]:
    channels = plan.sizes[-1]
    places = places_in_order(len(pages), [-(-len(pages) // channels), channels])
    return tiffs.stacks(plan, places, pages, fields)


def _read_volumes(
    tiffs: TiffSet, pages: list[PageAddress], header: Header, scan: Scan, fields: Fields
) -> list[Stack]:
    check_plane_count(scan.cycle * scan.channels)
    repeats = scan.repeats // scan.averaged
    cycle = scan.cycle // scan.averaged
    # A later file of a split acquisition may start in the middle of a volume.
    start = whole_number((header.frame_number - 1) // scan.averaged, 0) % cycle
    frame, channel = np.divmod(np.arange(len(pages)), scan.channels)
    volume, frame_in_volume = np.divmod(frame + start, cycle)
    depth, repeat = np.divmod(frame_in_volume, repeats)
    is_imaged = depth < scan.slices

    if scan.volumes == 1 and volume.max() == 0:  # one stack, with a short movie at each depth
        plan = Plan("ZTC", [scan.slices, repeats, scan.channels], runs_along="Z")
        places = np.stack([depth, repeat, channel], -1)
    else:
        plan = Plan("TZQC", [scan.volumes, scan.slices, repeats, scan.channels])
        places = np.stack([volume, depth, repeat, channel], -1)
        interval = _volume_interval(tiffs, pages[:: cycle * scan.channels], header, scan)
        fields = _describe(header, scan, interval)
    if scan.flyback:
        fields["notes"] = ("is read without its flyback frames",)
    imaged = list(itertools.compress(pages, is_imaged))
    return tiffs.stacks(plan, places[is_imaged], imaged, fields)


def _volume_interval(
    tiffs: TiffSet, first_pages: list[PageAddress], header: Header, scan: Scan
) -> float:
    frame_rate = header.number(*FRAME_RATE)
    volume_rate = header.number("hRoiManager.scanVolumeRate", default=frame_rate / scan.cycle)
    if scan.is_fast and volume_rate > 0:
        return 1 / volume_rate
    headers = (Header(tiffs, page) for page in first_pages[:SAMPLED_STAMPS])
    return typical_interval([each.number("frameTimestamps_sec") for each in headers])


def _describe(header: Header, scan: Scan, interval: float | None = None) -> Fields:
    """Calibration and channels. The interval is by default that of the saved frames."""
    if interval is None:
        interval = scan.averaged / (header.number(*FRAME_RATE) or math.nan)
    steps = {"T": (interval, "s")}
    if header.words("hStackManager.stackDefinition") != ["arbitrary"]:
        steps["Z"] = (header.number(*Z_STEP), "µm")
    corners = header.numbers("hRoiManager.imagingFovUm")
    if len(corners) == 8 and header.number("hRoiManager.mroiEnable") != 1:  # four of (x, y)
        width = math.dist(corners[0:2], corners[2:4])
        height = math.dist(corners[2:4], corners[4:6])
        steps["X"] = (width / (header.number("hRoiManager.pixelsPerLine") or math.nan), "µm")
        steps["Y"] = (height / (header.number("hRoiManager.linesPerFrame") or math.nan), "µm")

    saved = [whole_number(channel) - 1 for channel in header.numbers(*SAVED_CHANNELS)]
    limits = header.numbers("hChannels.channelLUT")
    of_every_channel: Fields = {
        "channel_names": header.words("hChannels.channelName"),
        "channel_colours": header.words("hChannels.channelMergeColor"),
        "display_ranges": list(zip(limits[::2], limits[1::2], strict=False)),
    }
    of_saved = {
        name: tuple(values[channel] for channel in saved if 0 <= channel < len(values))
        for name, values in of_every_channel.items()
    }
    return {
        **calibration(steps),
        "channel_names": of_saved["channel_names"],
        "channel_colours": looks.colours_from_text(of_saved["channel_colours"]),
        "display_ranges": looks.ranges_from(of_saved["display_ranges"]),
    }
