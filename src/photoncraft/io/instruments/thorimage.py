"""ThorImageLS: Experiment.xml, beside a TIFF for each plane or one file of raw frames."""

import math
import re
from functools import partial
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from photoncraft.data.stack import Stack
from photoncraft.data.units import calibration
from photoncraft.errors import InputError
from photoncraft.io.assembly import Plan, assemble, blank_plane, places_in_order
from photoncraft.io.failures import CUT_SHORT, check_plane_count, number, whole_number
from photoncraft.io.instruments.acquisition import Acquisition
from photoncraft.io.looks import Fields
from photoncraft.io.tiff_pages import TiffSet

EXPERIMENT = "Experiment.xml"
# The channel, then the well, the tile, the depth and the time point, each from 1.
PLANE = re.compile(r"(.+?)_(\d+)_(\d+)_(\d+)_(\d+)\.tiff?", re.IGNORECASE)
RAW = re.compile(r"Image_\d+_\d+\.raw", re.IGNORECASE)
SIDE_FILE = re.compile(r".*Preview.*|ROIMask\.raw|ROIs\.xaml|jpeg|Episode\d+\.h5", re.IGNORECASE)
RAW_TYPE = np.dtype("<u2")


class Experiment:
    """The settings in Experiment.xml."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = ElementTree.fromstring(path.read_bytes())
        self.is_streamed = self.value("Streaming", "enable") == 1
        is_fast = self.is_streamed and self.value("Streaming", "zFastEnable") == 1
        has_depth = is_fast if self.is_streamed else self.value("ZStage", "enable") != 0
        self.depths = max(whole_number(self.value("ZStage", "steps")), 1) if has_depth else 1
        self.flyback = whole_number(self.value("Streaming", "flybackFrames"), 0) if is_fast else 0
        self.cycle = self.depths + self.flyback  # frames from one volume to the next

    def value(self, element: str, attribute: str) -> float:
        """A number, or NaN."""
        return number(self._element(element).get(attribute))

    def _element(self, name: str) -> Element:
        found = self.root.find(name)
        return Element(name) if found is None else found

    @property
    def time_points(self) -> int:
        """As planned."""
        if self.is_streamed:
            return whole_number(self.value("Streaming", "frames")) // self.cycle
        return whole_number(self.value("Timelapse", "timepoints"))

    @property
    def channel_names(self) -> list[str]:
        """Of the channels that were switched on."""
        return [each.get("name", "") for each in self.root.iterfind("Wavelengths/Wavelength")]

    def describe(self, channel_names: list[str]) -> Fields:
        """The calibration and the channels."""
        lsm = self._element("LSM").attrib
        steps = {
            "X": (number(lsm.get("pixelWidthUM", lsm.get("pixelSizeUM"))), "µm"),
            "Y": (number(lsm.get("pixelHeightUM", lsm.get("pixelSizeUM"))), "µm"),
            "Z": (self.value("ZStage", "stepSizeUM"), "µm"),
            "T": (self._interval(), "s"),
        }
        return {
            **calibration(steps),
            "channel_names": tuple(channel_names),
            "sources": (self.path,),
            "notes": ("is read without its flyback frames",) if self.flyback else (),
        }

    def _interval(self) -> float:
        asked = self.value("Timelapse", "intervalSec")
        if not self.is_streamed and not math.isnan(asked):
            return asked
        is_averaged = self.value("LSM", "averageMode") == 1
        averaged = self.value("LSM", "averageNum") if is_averaged else 1
        return self.cycle * averaged / (self.value("LSM", "frameRate") or math.nan)


def find(path: Path) -> Acquisition | None:
    """The experiment in a file's folder."""
    is_own = path.name == EXPERIMENT or any(
        pattern.fullmatch(path.name) for pattern in (PLANE, RAW, SIDE_FILE)
    )
    if not is_own or not path.with_name(EXPERIMENT).is_file():
        return None
    experiment = Experiment(path.with_name(EXPERIMENT))
    entries = sorted(entry for entry in path.parent.iterdir() if not entry.name.startswith("."))
    side_files = [entry for entry in entries if SIDE_FILE.fullmatch(entry.name)]
    planes = [entry for entry in entries if PLANE.fullmatch(entry.name) and entry not in side_files]
    raws = [entry for entry in entries if RAW.fullmatch(entry.name)]
    if experiment.root.tag != "ThorImageExperiment" or not (planes or raws):
        return None
    files = planes or raws
    read = partial(_read_planes if planes else _read_raw, experiment, files)
    everything = [*planes, *raws, *side_files, experiment.path]
    return Acquisition.of(files[0], path.parent.name, everything, read)


def _read_planes(experiment: Experiment, files: list[Path]) -> list[Stack]:
    tiffs = TiffSet()
    matches = {file: PLANE.fullmatch(file.name) for file in files}
    named = {file: match.groups() for file, match in matches.items() if match}
    channels = sorted({channel for channel, *_ in named.values()})
    positions = sorted({(int(well), int(tile)) for _, well, tile, *_ in named.values()})
    pages = []
    places = []
    for file, (channel, well, tile, depth, time) in named.items():
        tiffs.count(file)
        if experiment.flyback and int(depth) > experiment.depths:
            continue
        position = positions.index((int(well), int(tile)))
        pages.append((file, 0))
        places.append((position, int(time), int(depth), channels.index(channel)))
    indices = np.array(places).reshape(-1, 4)
    indices[:, 1:3] -= indices[:, 1:3].min(0, initial=1)
    planned = [len(positions), experiment.time_points, experiment.depths, len(channels)]
    plan = Plan("RTZC", planned, may_skip=False)
    return tiffs.stacks(plan, indices, pages, experiment.describe(channels))


def _read_raw(experiment: Experiment, files: list[Path]) -> list[Stack]:
    """Each file is one position's frames, with no header."""
    shape = [whole_number(experiment.value("LSM", name), 0) for name in ("pixelY", "pixelX")]
    if 0 in shape:
        raise InputError(f"{EXPERIMENT} does not give the size of a frame")
    plane = blank_plane(shape, RAW_TYPE)
    names = experiment.channel_names
    channels = len(names) or whole_number(experiment.value("LSM", "channel")).bit_count() or 1
    addresses = []
    places = []
    for position, file in enumerate(files):
        count, rest = divmod(file.stat().st_size, plane.nbytes)
        if rest:
            raise InputError(CUT_SHORT)
        check_plane_count(count)
        volumes = -(-count // (experiment.cycle * channels))
        stored = places_in_order(count, [max(volumes, 1), experiment.cycle, channels])
        imaged = np.flatnonzero(stored[:, 1] < experiment.depths)
        addresses += [(file, int(index)) for index in imaged]
        places.append(np.insert(stored[imaged], 0, position, axis=1))

    def read(row: int) -> np.ndarray:
        file, index = addresses[row]
        values = np.fromfile(file, RAW_TYPE, plane.size, offset=index * plane.nbytes)
        if values.size < plane.size:
            raise InputError(CUT_SHORT)
        return values.reshape(shape)

    fields = experiment.describe(names)
    fields["sources"] += tuple(files)
    plan = Plan("RTZC", [len(files), experiment.time_points, experiment.depths, channels])
    return assemble(plan, np.concatenate(places), read, Stack(plane, "YX", **fields))
