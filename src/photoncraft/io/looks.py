"""How channels are shown: colours, lookup tables and display ranges, in each format's terms."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from photoncraft.data.stack import CHANNEL_FIELDS, Stack
from photoncraft.errors import InputError
from photoncraft.io.failures import number

Fields = dict[str, Any]  # some of a Stack's, by name

WHITE = "#FFFFFF"
NAMED_COLOURS = {
    "red": "#FF0000",
    "green": "#00FF00",
    "blue": "#0000FF",
    "gray": WHITE,
    "cyan": "#00FFFF",
    "magenta": "#FF00FF",
    "yellow": "#FFFF00",
}
IMAGEJ_COLOURS = tuple(NAMED_COLOURS.values())  # of a composite's channels, unless it has its own
TABLE_SHAPE = (3, 256)
RAMP_TOLERANCE = 2  # levels of 255: programs round a ramp differently


def colour_of(red: int, green: int, blue: int) -> str:
    """The "#RRGGBB" of three values from 0 to 255."""
    return f"#{red:02X}{green:02X}{blue:02X}"


def colour_of_packed(value: int) -> str:
    """The colour in an integer's lowest three bytes, as Java packs it."""
    return f"#{value & 0xFFFFFF:06X}"


def colours_from_text(texts: Iterable[object]) -> tuple[str, ...]:
    """Colours from names or hexadecimal (A)RGB. Empty unless all are understood."""
    colours = []
    for text in map(str, texts):
        if re.fullmatch(r"#?([0-9A-Fa-f]{2}){3,4}", text):
            colours.append("#" + text[-6:].upper())
        else:
            colours.append(NAMED_COLOURS.get(text.lower(), ""))
    return tuple(colours) if all(colours) else ()


def ranges_from(pairs: Iterable[Sequence[object]]) -> tuple[tuple[float, float], ...]:
    """Display ranges from a low and a high value for each channel. Empty unless all are sound."""
    ranges = tuple((number(low), number(high)) for low, high in pairs)
    return ranges if all(low < high for low, high in ranges) else ()


def ramp(colour: str) -> np.ndarray:
    """The lookup table from black to a colour."""
    top = np.frombuffer(bytes.fromhex(colour[1:]), "u1")
    return np.rint(np.outer(top, np.linspace(0, 1, TABLE_SHAPE[1]))).astype("u1")


def fields_of_tables(tables: Sequence[np.ndarray]) -> Fields:
    """Each table's colour, and the tables themselves if any is no ramp to its colour."""
    if any(np.shape(table) != TABLE_SHAPE for table in tables):
        return {}
    colours = []
    are_ramps = True
    for table in tables:
        top = colour_of(*table[:, -1])
        is_ramp = np.abs(ramp(top).astype(int) - table).max() <= RAMP_TOLERANCE
        are_ramps = are_ramps and is_ramp
        colours.append(top if is_ramp else _most_vivid(table))
    kept = () if are_ramps else tuple(table.astype("u1").tobytes() for table in tables)
    return {"channel_colours": tuple(colours), "lookup_tables": kept}


def _most_vivid(table: np.ndarray) -> str:
    """The colour that stands for a table in formats that hold none: its first pure one."""
    return colour_of(*table[:, np.ptp(table, axis=0).argmax()])


def tables_of(stack: Stack) -> list[np.ndarray]:
    """A lookup table for each channel, or none if the stack has no colours."""
    if stack.lookup_tables:
        return [np.frombuffer(table, "u1").reshape(TABLE_SHAPE) for table in stack.lookup_tables]
    return [ramp(colour) for colour in stack.channel_colours]


def fitted_to_channels(stack: Stack) -> Stack:
    """The stack without names, colours or ranges of which there is not one for each channel."""
    count = stack.shape[stack.axes.index("C")] if "C" in stack.axes else 1
    unfit: Fields = {name: () for name in CHANNEL_FIELDS if len(getattr(stack, name)) != count}
    return replace(stack, **unfit)


def check_colours(stack: Stack) -> None:
    """Refuse colours that no format could hold."""
    for colour in stack.channel_colours:
        if not re.fullmatch(r"#[0-9A-Fa-f]{6}", str(colour)):
            raise InputError(f"A channel's colour is written as '#RRGGBB', not {colour!r}.")


def looks_record(stack: Stack) -> dict[str, Any]:
    """The looks as JSON holds them, since no format but ImageJ's has a place for all."""
    return {
        "channel_names": list(stack.channel_names),
        "channel_colours": list(stack.channel_colours),
        "display_ranges": [[float(low), float(high)] for low, high in stack.display_ranges],
        "lookup_tables": [base64.b64encode(table).decode() for table in stack.lookup_tables],
        "composite": stack.composite,
    }


def with_recorded_looks(stack: Stack) -> Stack:
    """Fill in from the record whatever the format itself does not say."""
    recorded = stack.record.get("looks", {})
    colours = colours_from_text(recorded.get("channel_colours", ()))
    if not stack.lookup_tables and stack.channel_colours in ((), colours):
        tables = tuple(map(base64.b64decode, recorded.get("lookup_tables", ())))
        stack = replace(stack, lookup_tables=tables)
    return replace(
        stack,
        channel_names=stack.channel_names or tuple(recorded.get("channel_names", ())),
        channel_colours=stack.channel_colours or colours,
        display_ranges=stack.display_ranges or ranges_from(recorded.get("display_ranges", ())),
        composite=recorded.get("composite") if stack.composite is None else stack.composite,
    )
