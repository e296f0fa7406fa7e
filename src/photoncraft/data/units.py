"""The many spellings of lengths and times."""

import math
from typing import Any

# A symbol that OME and pint both know, its OME-Zarr name, and what else programs write.
_UNITS = (
    ("Å", "angstrom", "\\u00c5", "\u212b"),
    ("nm", "nanometer", "nanometre"),
    ("µm", "micrometer", "micrometre", "micron", "um", "\u03bcm", "\\u00b5m"),
    ("mm", "millimeter", "millimetre"),
    ("cm", "centimeter", "centimetre"),
    ("m", "meter", "metre"),
    ("in", "inch", "inches"),
    ("ns", "nanosecond"),
    ("µs", "microsecond", "us", "usec", "\u03bcs", "\\u00b5s"),
    ("ms", "millisecond", "msec"),
    ("s", "second", "sec"),
    ("min", "minute"),
    ("h", "hour", "hr"),
    ("d", "day"),
)
TIMES = ("ns", "µs", "ms", "s", "min", "h", "d")
FULL_NAMES = {symbol: name for symbol, name, *_ in _UNITS}
ASCII_NAMES = {"µm": "micron", "µs": "us", "s": "sec", "Å": "angstrom", "in": "inch"}
_SYMBOLS = {spelling.lower(): spellings[0] for spellings in _UNITS for spelling in spellings}


def calibration(steps: dict[str, tuple[Any, Any]]) -> dict[str, Any]:
    """A Stack's `scale` and `units` from (step, unit) by axis letter, leaving out whatever says nothing."""
    scale: dict[str, float] = {}
    units: dict[str, str] = {}
    for letter, (step, unit) in steps.items():
        spelling = str(unit).strip().lower()
        symbol = _SYMBOLS.get(spelling) or _SYMBOLS.get(spelling.removesuffix("s"))
        try:
            size = abs(float(step))
        except (TypeError, ValueError):
            continue
        if 0 < size < math.inf and (symbol or size != 1):
            scale[letter] = size
            units |= {letter: symbol} if symbol else {}
    return {"scale": scale, "units": units}
