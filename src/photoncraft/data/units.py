"""Lengths and times, however a program spells them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    import pint

Steps = Mapping[str, tuple[Any, object]]  # a step and its unit by axis letter, as a file has them

# The units that a stack keeps: the symbol of OME-TIFF, and the name of OME-Zarr and pint.
FULL_NAMES = {
    "Å": "angstrom",
    "nm": "nanometer",
    "µm": "micrometer",
    "mm": "millimeter",
    "cm": "centimeter",
    "m": "meter",
    "in": "inch",
    "ns": "nanosecond",
    "µs": "microsecond",
    "ms": "millisecond",
    "s": "second",
    "min": "minute",
    "h": "hour",
    "d": "day",
}
TIMES = ("ns", "µs", "ms", "s", "min", "h", "d")
# What nearly every file says, so that it opens without the second that pint takes to load.
# The escapes are ImageJ's, which pint does not know.
_USUAL_SPELLINGS: dict[str, str | None] = {
    **{symbol: symbol for symbol in FULL_NAMES},
    **{name: symbol for symbol, name in FULL_NAMES.items()},
    **dict.fromkeys(("micron", "microns", "um", "\\u00b5m"), "µm"),
    **dict.fromkeys(("none", "", "pixel", "pixels", "px", "frame"), None),
    "sec": "s",
    "\\u00b5s": "µs",
    "\\u00c5": "Å",
}


class Calibration(TypedDict):
    """The two fields of a Stack that calibrate it."""

    scale: dict[str, float]
    units: dict[str, str]


def calibration(steps: Steps) -> Calibration:
    """Tidy what a file or a layer says of its steps, and leave out whatever says nothing."""
    found = Calibration(scale={}, units={})
    for letter, (step, spelling) in steps.items():
        try:
            size = abs(float(step))
        except (TypeError, ValueError):
            continue
        if not 0 < size < math.inf:
            continue
        factor, unit = _parse(str(spelling).strip())
        if unit is not None:
            found["scale"][letter] = size * factor
            found["units"][letter] = unit
        elif size != 1:
            found["scale"][letter] = size
    return found


def in_microns_or_seconds(step: float, spelling: str) -> tuple[float, str | None]:
    """Convert a length to µm or a time to s. Any other step stays as it is, with no unit."""
    factor, unit = _parse(spelling)
    if unit is None:
        return step, None
    target = "s" if unit in TIMES else "µm"
    if unit != target:
        factor *= _factor(FULL_NAMES[unit], target)
    return step * factor, target


def _parse(spelling: str) -> tuple[float, str | None]:
    """One of a unit, as so many of one in FULL_NAMES. None if it is no length and no time."""
    for variant in (spelling, spelling.lower()):
        if variant in _USUAL_SPELLINGS:
            return 1.0, _USUAL_SPELLINGS[variant]
    registry = _registry()
    # As a name only: pint's other parsers would evaluate a file's text as a formula.
    readings = registry.parse_unit_name(spelling) or registry.parse_unit_name(spelling.lower())
    for prefix, unit, _ in readings:
        name = prefix + unit
        if name in _USUAL_SPELLINGS:
            return 1.0, _USUAL_SPELLINGS[name]
        for target in ("µm", "s"):
            if registry.get_dimensionality(unit) == registry.get_dimensionality(target):
                return _factor(name, target), target
    return 1.0, None


def _factor(unit: str, target: str) -> float:
    factor = _registry().convert(1.0, unit, target)
    return float(f"{factor:.12g}")  # or a nanometre is 0.0010000000000000002 µm


@cache
def _registry() -> pint.UnitRegistry:
    import pint

    return pint.UnitRegistry()
