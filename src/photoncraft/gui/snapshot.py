"""Layers as a stack, with what the user has changed in napari since they were opened."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from napari.utils.colormaps import Colormap

from photoncraft.data.axes import UNLABELLED, Layout
from photoncraft.data.lazy import IndexableArray
from photoncraft.data.stack import Stack
from photoncraft.data.units import TIMES, calibration
from photoncraft.errors import InputError
from photoncraft.gui.layer_data import Arguments, Tag, tag_of
from photoncraft.gui.lazy_layers import joined, unwrapped
from photoncraft.io.reading import read

LETTER_OF_LABEL = {
    "t": "T",
    "time": "T",
    "z": "Z",
    "depth": "Z",
    "c": "C",
    "ch": "C",
    "channel": "C",
    "y": "Y",
    "x": "X",
}
TABLE_LENGTH = 256  # of ImageJ's lookup tables


def full_resolution(state: Arguments) -> IndexableArray:
    """A layer's array, from the state that `as_layer_data_tuple` gives with its "data"."""
    return unwrapped(state["data"][0] if state.get("multiscale") else state["data"])


def channel_axis_of(tag: Tag | None, shape: tuple[int, ...], count: int) -> int | None:
    """Where in their stack this many layers lie. Split Stack splits the first axis."""
    if count == 1:
        return None
    if tag is not None and tag.channel_axis is not None and tag.fits(shape):
        return tag.channel_axis
    return 0


@dataclass(frozen=True)
class Snapshot:
    """The state of an image's layers, taken on the GUI thread for a worker to use."""

    states: Sequence[Arguments]  # of each channel layer, with its "data"
    name: str
    path: str | None = None  # the file that the layers were opened from
    axes: str | None = None  # as the user chose them

    @property
    def channel_axis(self) -> int | None:
        """The axis of the stack along which the layers lie."""
        first = self.states[0]
        tag = tag_of(first["metadata"])
        return channel_axis_of(tag, full_resolution(first).shape, len(self.states))

    def stack(self) -> Stack:
        """The layers as one stack, whose axes are known as far as metadata and labels say."""
        arrays = [full_resolution(state) for state in self.states]
        axis = self.channel_axis
        data = arrays[0] if axis is None else joined(arrays, axis)
        stack = self._tagged(data)
        if stack is None:
            stack = self._foreign(data)
        tags = [tag_of(state["metadata"]) for state in self.states]
        inherited = [source for tag in tags if tag for source in tag.header["sources"]]
        sources = tuple(dict.fromkeys([*stack.sources, *inherited]))
        name = stack.name or self.name  # a result's record names the file, if there is one
        return replace(stack, axes=self._labelled(stack.axes), name=name, sources=sources)

    def resolved(self) -> tuple[Stack, Layout]:
        """The stack with a meaning for every axis, and with the layers' calibration and look."""
        stack = self.stack()
        layout = stack.layout(self.axes)
        if self.channel_axis in layout.image:
            raise InputError("The axis that runs across the layers cannot be X or Y.")
        stack = self._calibrated(stack.relabelled(layout.axes))
        return self._coloured(stack, layout), layout

    def _tagged(self, data: IndexableArray) -> Stack | None:
        """With the header that our reader or the Denoise dock left in the layers."""
        tags = [tag_of(state["metadata"]) for state in self.states]
        tag = tags[0]
        if tag is None:
            return None
        header = dict(tag.header)
        if tag.channel_axis is None:
            return Stack(data, **header) if tag.shape == data.shape else None
        if not tag.fits(full_resolution(self.states[0]).shape):
            return None
        if len(tags) == 1:
            header["axes"] = "".join(np.delete(list(header["axes"]), tag.channel_axis))
        stack = Stack(data, **header)
        ours = [other for other in tags if other is not None and other.image == tag.image]
        if len(ours) < len(tags):
            return replace(stack, channel_names=self._names, record={})
        if tag.header["axes"][tag.channel_axis] != "C":  # the user has called it something else
            return stack
        return stack.describing_channels([other.channel or 0 for other in ours])

    def _foreign(self, data: IndexableArray) -> Stack:
        """With the header of the file, since napari's own reader drops axes and calibration."""
        stack = Stack(data, UNLABELLED * len(data.shape))
        if self.channel_axis is not None:
            stack = replace(stack, axes="C" + stack.axes[1:], channel_names=self._names)
        if self.path is None:
            return stack
        with suppress(InputError):
            opened = read(self.path)
            if opened.shape == stack.shape:
                return replace(opened, data=data)
        return replace(stack, sources=(Path(self.path),))

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(state["name"] for state in self.states)

    def _with_channel_axis(self, values: Sequence[object], filler: object) -> list[object]:
        """From a value for each axis of a layer, one for each axis of the stack."""
        values = list(values)
        if self.channel_axis is not None:
            values.insert(self.channel_axis, filler)
        return values

    def _labelled(self, axes: str) -> str:
        """These axes, overruled by napari's labels wherever those are unambiguous."""
        first = self.states[0]
        labels = [
            LETTER_OF_LABEL.get(str(label).lower(), UNLABELLED)
            for label in self._with_channel_axis(first["axis_labels"], "")
        ]
        if first["rgb"]:
            labels.append("S")
        letters = list(axes)
        for axis, label in enumerate(labels):
            if label != UNLABELLED and labels.count(label) == 1 and label not in letters:
                letters[axis] = label
        if not {"X", "Y"} & set(letters):  # napari shows the last two as the image
            if letters[-1] == "S":
                letters[-3:-1] = "YX"
            elif letters[-1] == UNLABELLED:
                letters[-2:] = "YX"
        return "".join(letters)

    def _calibrated(self, stack: Stack) -> Stack:
        """With the layers' scale and units wherever they have any."""
        first = self.states[0]
        steps = self._with_channel_axis(first["scale"], 1)
        step_units = self._with_channel_axis(first["units"], None)
        by_letter = zip(stack.axes, zip(steps, step_units, strict=True), strict=False)
        own = calibration({letter: step for letter, step in by_letter if letter in "TZYX"})
        scale = dict(stack.scale)
        units = dict(stack.units)
        for letter, step in own["scale"].items():
            unit = own["units"].get(letter)
            if unit is None and step != scale.get(letter):  # Split Stack drops only the unit
                scale[letter] = step
                units.pop(letter, None)
            elif unit is not None and (unit in TIMES) == (letter == "T"):  # no Z renamed to time
                scale[letter] = step
                units[letter] = unit
        return replace(stack, scale=scale, units=units)

    def _coloured(self, stack: Stack, layout: Layout) -> Stack:
        """With the colours and ranges that are on the screen, where a layer shows one channel."""
        channels = layout.length(layout.find("C"))
        is_one_layer_each = self.channel_axis == layout.find("C") or channels == 1
        if self.states[0]["rgb"] or len(self.states) != channels or not is_one_layer_each:
            return stack
        ramp = np.linspace(0, 1, TABLE_LENGTH)
        tables = [255 * Colormap(**state["colormap"]).map(ramp)[:, :3] for state in self.states]
        are_ramps = all(np.allclose(table, np.outer(ramp, table[-1]), atol=1) for table in tables)
        rounded = [table.round().astype("u1") for table in tables]
        ranges = [state["contrast_limits"] for state in self.states]
        return replace(
            stack,
            channel_colours=tuple(f"#{table[-1].tobytes().hex().upper()}" for table in rounded),
            lookup_tables=() if are_ramps else tuple(table.T.tobytes() for table in rounded),
            display_ranges=tuple((float(low), float(high)) for low, high in ranges),
            composite=True if channels > 1 else stack.composite,
        )
