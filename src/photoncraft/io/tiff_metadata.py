"""Calibration and looks, as ImageJ, Zeiss, MetaMorph and plain TIFFs store them."""

import json
from datetime import datetime
from typing import Any

import numpy as np
from tifffile import RESUNIT, TiffFile, TiffPage

from photoncraft.data.units import calibration
from photoncraft.io import looks
from photoncraft.io.assembly import typical_interval
from photoncraft.io.failures import number, whole_number
from photoncraft.io.looks import Fields

RECORD_PREFIX = "Photoncraft: "
MICRONS_IN = {RESUNIT.INCH.value: 25_400, RESUNIT.CENTIMETER.value: 10_000}
FINEST_PRINTER = 2400  # dots an inch. A coarser resolution is a page size, not a calibration
SIGNED_OFFSET = 32768  # ImageJ holds a signed 16-bit value as an unsigned one, plus this
LINEAR_FUNCTION = 0  # ImageJ's number for a calibration of values that is a straight line
IMAGEJ_COUNTS = {"T": "frames", "Z": "slices", "C": "channels"}


def record_in(text: str) -> dict[str, Any]:
    """The record that Photoncraft left in a description, if it did."""
    if not text.startswith(RECORD_PREFIX):
        return {}
    return json.loads(text.removeprefix(RECORD_PREFIX).partition("\n")[0])


def describe(tiff: TiffFile, page: TiffPage) -> Fields:
    """What a file that is no OME-TIFF says about the series that starts with a page."""
    if tiff.is_lsm:
        return _from_lsm(tiff.lsm_metadata or {})
    if tiff.is_imagej:
        return from_imagej(tiff)
    if tiff.is_metaseries:
        return _from_metaseries(tiff)
    if tiff.is_stk:
        return _from_stk(tiff.stk_metadata or {})
    return {**calibration(_resolution_steps(page))}


def _pixel_sizes(page: TiffPage) -> list[float]:
    return [1 / dots if dots else 0 for dots in page.resolution]


def _resolution_steps(page: TiffPage) -> dict[str, tuple[Any, object]]:
    steps: dict[str, tuple[Any, object]] = {}
    for letter, size in zip("XY", _pixel_sizes(page), strict=True):
        microns = size * MICRONS_IN.get(page.resolutionunit, 0)
        if microns < MICRONS_IN[RESUNIT.INCH] / FINEST_PRINTER:
            steps[letter] = (microns, "µm")
    return steps


def _from_lsm(lsm: dict[str, Any]) -> Fields:
    steps = {letter: (number(lsm.get(f"VoxelSize{letter}")) * 1e6, "µm") for letter in "XYZ"}
    interval = lsm.get("TimeIntervall") or typical_interval(lsm.get("TimeStamps", ()))
    channels = lsm.get("ChannelColors", {})
    return {
        **calibration(steps | {"T": (interval, "s")}),
        "channel_names": tuple(channels.get("ColorNames", ())),
        "channel_colours": tuple(looks.colour_of(*rgba[:3]) for rgba in channels.get("Colors", ())),
    }


def _from_stk(stk: dict[str, Any]) -> Fields:
    steps = {"T": (typical_interval(stk.get("TimeCreated", ())), "ms")}
    if stk.get("SpatialCalibration"):
        unit = stk.get("CalibrationUnits", "")
        steps["X"] = (number(stk.get("XCalibration")), unit)
        steps["Y"] = (number(stk.get("YCalibration")), unit)
        steps["Z"] = (np.mean(stk.get("ZDistance", 0)), unit)
    return {**calibration(steps)}


def _from_metaseries(tiff: TiffFile) -> Fields:
    plane = (tiff.metaseries_metadata or {}).get("PlaneInfo", {})
    if not plane.get("spatial-calibration-state"):
        return {}
    unit = plane.get("spatial-calibration-units")
    steps = {axis.upper(): (plane.get(f"spatial-calibration-{axis}"), unit) for axis in "xy"}
    return {**calibration(steps)}


def metamorph_time(tiff: TiffFile) -> float:
    """When MetaMorph took a file's first plane, in seconds, or NaN."""
    if tiff.is_metaseries:
        taken = (tiff.metaseries_metadata or {}).get("PlaneInfo", {}).get("acquisition-time-local")
    else:
        taken = (tiff.stk_metadata or {}).get("CreateTime")
    return (taken - datetime.min).total_seconds() if isinstance(taken, datetime) else np.nan


def from_imagej(tiff: TiffFile) -> Fields:
    """The calibration, looks and record in ImageJ's description and its extra tag."""
    imagej = tiff.imagej_metadata or {}
    page = tiff.pages.first
    is_offset = has_signed_offset(tiff)
    offset = SIGNED_OFFSET if is_offset or page.dtype == np.int16 else 0
    channels = max(whole_number(imagej.get("channels")), 1) if page.samplesperpixel == 1 else 1
    fields = {
        **calibration(_imagej_steps(imagej, page)),
        **_imagej_colours(imagej, page, channels),
        "channel_names": _imagej_names(imagej, channels) if page.samplesperpixel == 1 else (),
        "display_ranges": _imagej_ranges(imagej, channels, offset),
        "record": record_in(str(imagej.get("Info", ""))),
    }
    if "cf" in imagej and not is_offset:
        fields["notes"] = ("is read as stored, without ImageJ's calibration of its values",)
    return fields


def imagej_sizes(tiff: TiffFile) -> dict[str, int]:
    """The lengths that ImageJ's description gives for T, Z and C."""
    imagej = tiff.imagej_metadata or {}
    return {letter: max(whole_number(imagej.get(key)), 1) for letter, key in IMAGEJ_COUNTS.items()}


def has_signed_offset(tiff: TiffFile) -> bool:
    """Whether ImageJ saved signed 16-bit values as unsigned ones."""
    imagej = tiff.imagej_metadata or {}
    function = [number(imagej.get(key)) for key in ("cf", "c0", "c1")]
    return function == [LINEAR_FUNCTION, -SIGNED_OFFSET, 1] and tiff.pages.first.dtype == np.uint16


def _imagej_steps(imagej: dict[str, Any], page: TiffPage) -> dict[str, tuple[Any, object]]:
    unit = imagej.get("unit")
    width, height = _pixel_sizes(page)
    # ImageJ takes over the nominal resolution of a file that had no calibration.
    is_nominal = (unit == "inch" and width >= 1 / FINEST_PRINTER) or (unit == "cm" and width == 1)
    if unit is None or is_nominal:
        steps = _resolution_steps(page)
    else:
        steps = {"X": (width, unit), "Y": (height, imagej.get("yunit", unit))}
    steps["Z"] = (imagej.get("spacing"), imagej.get("zunit", unit))
    steps["T"] = (imagej.get("finterval"), imagej.get("tunit", "s"))
    return steps


def _imagej_names(imagej: dict[str, Any], channels: int) -> tuple[str, ...]:
    """The planes' labels name the channels only if they repeat with them."""
    labels = imagej.get("Labels", [])
    labels = [labels] if isinstance(labels, str) else labels
    names = labels[:channels]
    return tuple(names) if labels == names * (len(labels) // channels) else ()


def _imagej_colours(imagej: dict[str, Any], page: TiffPage, channels: int) -> Fields:
    tables = imagej.get("LUTs", [])
    tables = tables if isinstance(tables, list) else [tables]
    if channels == 1 and isinstance(page.colormap, np.ndarray):  # the TIFF's own, in 16 bits
        table = page.colormap >> 8 if page.colormap.max() > 255 else page.colormap
        tables = [table]
    fields = looks.fields_of_tables(tables[:channels])
    mode = imagej.get("mode")
    if channels > 1 and mode in ("composite", "color") and not tables:
        fields["channel_colours"] = looks.IMAGEJ_COLOURS[:channels]
    if channels > 1 and (mode in ("composite", "color") or tables):
        fields["composite"] = mode == "composite"
    return fields


def _imagej_ranges(
    imagej: dict[str, Any], channels: int, offset: int
) -> tuple[tuple[float, float], ...]:
    values = np.ravel(imagej.get("Ranges", ()))
    shown = [number(imagej.get("min")), number(imagej.get("max"))]
    if len(values) < 2 * channels or (channels == 1 and shown[0] < shown[1]):
        values = np.array(shown)
    return looks.ranges_from(values[: 2 * channels].reshape(-1, 2) - offset)
