"""Calibration, channel names and hidden axes, as each kind of TIFF stores them."""

import json
import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPageSeries

from photoncraft.data.units import calibration
from photoncraft.errors import InputError

RECORD_PREFIX = "Photoncraft: "
FINEST_PRINTER = 2400  # dots an inch. A coarser resolution is a page size, not a calibration
Steps = dict[str, tuple[Any, Any]]


def ome_images(tiff: TiffFile) -> list[ElementTree.Element]:
    return (
        ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image") if tiff.ome_metadata else []
    )


def describe(
    tiff: TiffFile, series: TiffPageSeries, image: ElementTree.Element | None
) -> dict[str, Any]:
    """The Stack fields of a series. `image` is its OME description, if it has one."""
    steps, names, text = _from_tags(series), [], ""
    if image is not None and (pixels := image.find("{*}Pixels")) is not None:
        steps = {
            a: (pixels.get(f"PhysicalSize{a}"), pixels.get(f"PhysicalSize{a}Unit", "µm"))
            for a in "XYZ"
        }
        steps["T"] = _ome_interval(pixels)
        names, text = (
            [channel.get("Name", "") for channel in pixels.findall("{*}Channel")],
            image.findtext("{*}Description", ""),
        )
    elif tiff.is_lsm and (lsm := tiff.lsm_metadata):
        steps = {axis: (lsm[f"VoxelSize{axis}"] * 1e6, "µm") for axis in "XYZ"} | {
            "T": (lsm["TimeIntervall"], "s")
        }
        names = lsm.get("ChannelColors", {}).get("ColorNames", [])
    elif tiff.is_stk and (stk := tiff.stk_metadata) and stk.get("SpatialCalibration"):
        steps = {
            axis: (stk.get(f"{axis}Calibration"), stk.get("CalibrationUnits")) for axis in "XY"
        }
        steps["Z"] = np.mean(stk.get("ZDistance", 0)), stk.get("CalibrationUnits")
    elif imagej := tiff.imagej_metadata:
        steps, text = _from_imagej(imagej, series), str(imagej.get("Info", ""))
        labels, channels = imagej.get("Labels", []), imagej.get("channels", 1)
        labels = [labels] if isinstance(labels, str) else labels
        names = labels[:channels] if labels == labels[:channels] * (len(labels) // channels) else []
    elif tiff.pages.first.is_scanimage:
        rate = _scanimage_setting(tiff, "frameRate|scanFrameRate")
        steps["T"] = rate and 1 / rate[0], "s"
    record = (
        json.loads(text.removeprefix(RECORD_PREFIX).partition("\n")[0])
        if text.startswith(RECORD_PREFIX)
        else {}
    )
    return calibration(steps) | {
        "channel_names": tuple(names) if any(names) else (),
        "record": record,
    }


def _pixel_sizes(series: TiffPageSeries) -> list[float]:
    return [1 / dots if dots else 0 for dots in series.keyframe.resolution]


def _from_tags(series: TiffPageSeries) -> Steps:
    microns = {RESUNIT.INCH: 25_400, RESUNIT.CENTIMETER: 10_000}.get(
        series.keyframe.resolutionunit, 0
    )  # type: ignore[call-overload]
    sizes = (size * microns for size in _pixel_sizes(series))
    return {
        axis: (size, "µm")
        for axis, size in zip("XY", sizes, strict=True)
        if size < 25_400 / FINEST_PRINTER
    }


def _from_imagej(imagej: dict[str, Any], series: TiffPageSeries) -> Steps:
    unit, (width, height) = imagej.get("unit"), _pixel_sizes(series)
    steps: Steps = (
        _from_tags(series)
        if unit is None
        else {"X": (width, unit), "Y": (height, imagej.get("yunit", unit))}
    )
    steps["Z"] = imagej.get("spacing"), imagej.get("zunit", unit)
    return steps | {"T": (imagej.get("finterval"), imagej.get("tunit", "s"))}


def _ome_interval(pixels: ElementTree.Element) -> tuple[Any, Any]:
    planes = [
        p
        for p in pixels.findall("{*}Plane")
        if p.get("DeltaT") and p.get("TheZ") == p.get("TheC") == "0"
    ]
    if float(pixels.get("TimeIncrement", 0)) or len(planes) < 2:
        return pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s")
    return np.median(np.diff(sorted(float(p.attrib["DeltaT"]) for p in planes))), planes[0].get(
        "DeltaTUnit", "s"
    )


def _scanimage_setting(tiff: TiffFile, names: str) -> list[float]:
    first = tiff.pages.first
    found = re.search(rf"\.(?:{names}) ?= ?([^\r\n]*)", f"{first.description}\n{first.software}")
    return [float(number) for number in re.findall(r"\d+\.?\d*", found[1])] if found else []


def page_grid(tiff: TiffFile, count: int) -> tuple[np.ndarray, str, tuple[str, ...]] | None:
    """For programs that interleave channels without telling tifffile: page numbers by axis, axes and channel names."""
    if tiff.pages.first.is_scanimage:
        channels = int(sum(_scanimage_setting(tiff, "numberOfChannelsSave"))) or len(
            _scanimage_setting(tiff, "channelsSave")
        )
        slices = int(sum(_scanimage_setting(tiff, "numberOfZSlices|stackNumSlices"))) or 1
        if not channels or count % channels:
            return None
        frames = count // channels
        if (
            slices == 1 or frames % slices
        ):  # a stack that was stopped early has no whole number of slices
            return np.arange(count).reshape(frames, channels), "TC" if slices == 1 else "ZC", ()
        if sum(_scanimage_setting(tiff, "fastZEnable")):
            return np.arange(count).reshape(-1, slices, channels), "TZC", ()
        return np.arange(count).reshape(slices, -1, channels), "ZTC", ()
    if "Axes" not in (tiff.pages.first.tags.valueof("MicroManagerMetadata") or {}):
        return None
    places = [page.aspage().tags.valueof("MicroManagerMetadata")["Axes"] for page in tiff.pages]
    letters = {"position": "R", "time": "T", "z": "Z", "channel": "C"}
    names = sorted(places[0], key=lambda name: "QRTZC".index(letters.get(name, "Q")))
    values = [list(dict.fromkeys(place.get(name) for place in places)) for name in names]
    grid = np.full([len(seen) for seen in values], -1)
    for number, place in enumerate(places):
        grid[
            tuple(seen.index(place.get(name)) for name, seen in zip(names, values, strict=True))
        ] = number
    if grid.size != count or grid.min() < 0:
        raise InputError("its acquisition stopped part-way, or goes on in another file")
    channel_names = tuple(map(str, values[names.index("channel")])) if "channel" in names else ()
    return grid, "".join(letters.get(name, "Q") for name in names), channel_names
