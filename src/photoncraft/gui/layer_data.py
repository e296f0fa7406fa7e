"""A stack as napari's layer data: one layer, or one for each channel. Needs no Qt."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias
from uuid import uuid4

import numpy as np
from napari.utils.colormaps import Colormap

from photoncraft.data.axes import MOST_GUESSED_CHANNELS, UNLABELLED, ends_in_rgb
from photoncraft.data.lazy import IndexableArray
from photoncraft.data.stack import Stack
from photoncraft.gui.lazy_layers import channel_of, for_napari

Arguments: TypeAlias = dict[str, Any]  # of napari's Image, which has dozens of many types
LayerData: TypeAlias = tuple[IndexableArray, Arguments, str]

KEY = "photoncraft"  # in a layer's metadata
ONLY_THE_VIEW = "photoncraft_view"  # in the metadata of a layer that holds only what is in view
MOST_CHANNEL_LAYERS = MOST_GUESSED_CHANNELS  # more, as in a spectral scan, go on a slider
# For channels whose file names no colour. Green with magenta suits colour-blind readers too.
DEFAULT_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue", "bop orange", "gray")
CONTRAST_QUANTILES = (0.001, 0.9995)  # so that hot and dead pixels do not set the range


@dataclass(frozen=True)
class Tag:
    """What a layer of ours carries in its metadata, having no attribute for it."""

    image: str  # the same for all the channel layers of one image
    shape: tuple[int, ...]  # of the whole stack
    header: Mapping[str, Any]  # the stack's fields, but for its data
    channel_axis: int | None = None  # along which the layers lie. None if one holds the stack
    channel: int | None = None  # this layer's index on it

    @property
    def is_result(self) -> bool:
        """Whether Photoncraft denoised this data."""
        return "model" in self.header["record"]

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether a layer is still what was tagged: napari copies tags to projections too."""
        kept = [length for axis, length in enumerate(self.shape) if axis != self.channel_axis]
        return tuple(kept) == tuple(shape)

    def metadata(self) -> Arguments:
        """A layer's metadata with this tag, as plain values."""
        return {KEY: dict(vars(self))}


def tag_of(metadata: Mapping[str, Any]) -> Tag | None:
    """The tag in a layer's metadata, if it has one."""
    return Tag(**metadata[KEY]) if KEY in metadata else None


def new_tag(stack: Stack) -> Tag:
    """A tag for a layer that holds the whole stack."""
    names = [field.name for field in fields(stack) if field.name != "data"]
    return Tag(uuid4().hex, stack.shape, {name: getattr(stack, name) for name in names})


def layers_of(stack: Stack) -> list[LayerData]:
    """A stack as Fiji shows it: a composite is one additive layer for each channel."""
    tag = new_tag(stack)
    axis = stack.axes.find("C")
    count = stack.shape[axis] if axis >= 0 else 1
    if not 1 < count <= MOST_CHANNEL_LAYERS:
        return [_layer(stack.data, stack.axes, stack, tag)]
    layers = []
    for channel in range(count):
        data = channel_of(stack.data, axis, channel)
        axes = stack.axes.replace("C", "")
        own_tag = replace(tag, channel_axis=axis, channel=channel)
        data, arguments, kind = _layer(data, axes, stack, own_tag)
        arguments["name"] = f"{stack.name}: {channel_name(stack, channel)}"
        arguments["blending"] = "additive"
        layers.append((data, arguments, kind))
    return layers


def channel_name(stack: Stack, channel: int) -> str:
    """The file's name for a channel, or else its number, counted from 1 as in Fiji."""
    names = dict(enumerate(stack.channel_names))
    return names.get(channel) or f"C{channel + 1}"


def _layer(data: IndexableArray, axes: str, stack: Stack, tag: Tag) -> LayerData:
    is_rgb = ends_in_rgb(data.shape, axes)
    letters = axes[:-1] if is_rgb else axes
    labels = [
        str(axis - len(letters)) if letter == UNLABELLED else letter
        for axis, letter in enumerate(letters)
    ]
    channel = tag.channel or 0
    arguments = {
        "name": stack.name,
        "rgb": is_rgb,
        "scale": [stack.scale.get(letter, 1.0) for letter in letters],
        "units": [stack.units.get(letter, "pixel") for letter in letters],
        "axis_labels": labels,
        "contrast_limits": _file_range(stack, channel) or _measured_range(data, len(letters)),
        "metadata": tag.metadata(),
        "cache": False,  # napari would keep the planes that were seen in a quarter of all memory
    }
    if not is_rgb:
        arguments["colormap"] = _colormap(stack, tag.channel)
    return for_napari(data), arguments, "image"


def _file_range(stack: Stack, channel: int) -> tuple[float, float] | None:
    if not stack.display_ranges:
        return None
    low, high = stack.display_ranges[channel]
    return (low, high) if low < high else None


def _measured_range(data: IndexableArray, ndim: int) -> tuple[float, float]:
    middle = tuple(length // 2 for length in data.shape[: ndim - 2])
    plane = np.asarray(data[middle], "f4")
    finite = plane[np.isfinite(plane)]
    if not finite.size:
        return 0, 1
    low, high = np.quantile(finite, CONTRAST_QUANTILES).tolist()
    return low, high if high > low else low + 1


def _colormap(stack: Stack, channel: int | None) -> str | Colormap:
    """The file's look for a channel layer, or for the one layer of the whole stack."""
    if channel is None and len(stack.channel_colours) > 1:
        return "gray"
    number = channel or 0
    if stack.lookup_tables:
        table = np.frombuffer(stack.lookup_tables[number], "u1").reshape(3, -1).T
        return Colormap(table / 255, name=f"{stack.name} {channel_name(stack, number)}")
    if channel is None:
        return stack.channel_colours[0] if stack.channel_colours else "gray"
    can_tell_apart = len(set(stack.channel_colours)) > 1 or stack.composite
    if stack.channel_colours and can_tell_apart:
        return stack.channel_colours[channel]
    return DEFAULT_COLOURS[channel]
