"""An image as the docks see it: one layer, or one layer for each channel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

from photoncraft.gui.layer_data import MOST_CHANNEL_LAYERS, Tag, tag_of
from photoncraft.gui.snapshot import Snapshot, channel_axis_of

Position = tuple[int, ...]  # an index on every axis of a stack
SPLIT_NAME = re.compile(r"(?P<stem>.*) layer (?P<number>\d+)")  # as Split Stack names layers


@dataclass(frozen=True)
class Composite:
    """Layers that hold one stack. It has the axes of a layer, and one more if there are several."""

    layers: tuple[Image, ...]

    @property
    def first(self) -> Image:
        """The layer that speaks for all in shape and calibration."""
        return self.layers[0]

    @property
    def tag(self) -> Tag | None:
        """What our reader or the Denoise dock knew of the stack."""
        return tag_of(self.first.metadata)

    @property
    def name(self) -> str:
        """The layer's name, or that of the stack which the layers were cut from."""
        if len(self.layers) == 1:
            return self.first.name
        if self.tag is not None:
            return self.tag.header["name"]
        match = SPLIT_NAME.fullmatch(self.first.name)
        return match["stem"] if match else self.first.name

    @property
    def is_result(self) -> bool:
        """Whether Photoncraft denoised it, today or before it was saved."""
        return self.tag is not None and self.tag.is_result

    @property
    def is_8_bit_rgb(self) -> bool:
        """Such an image stays 8-bit: napari and most other programs take float RGB to end at 1."""
        return self.first.rgb and self.first.dtype == np.uint8

    @property
    def channel_axis(self) -> int | None:
        """The axis of the stack along which the layers lie."""
        return channel_axis_of(self.tag, _shape(self.first), len(self.layers))

    @property
    def channel_numbers(self) -> list[int]:
        """Which channel each layer was in the stack that it was cut from."""
        return [_number(layer) or 0 for layer in self.layers]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the stack."""
        return self.to_stack(_shape(self.first), len(self.layers))

    @property
    def layer_axes(self) -> list[int]:
        """For each axis that a layer has in the viewer, the stack's. RGB is no such axis."""
        axes = [axis for axis in range(len(self.shape)) if axis != self.channel_axis]
        return axes[: self.first.ndim]

    def to_stack(self, values: Sequence[int], channel: int) -> tuple[int, ...]:
        """From a value for each axis of a layer's data, one for each axis of the stack."""
        axis = self.channel_axis
        if axis is None:
            return tuple(values)
        return (*values[:axis], channel, *values[axis:])

    def layer_at(self, position: Position) -> Image:
        """The layer that holds a position of the stack."""
        axis = self.channel_axis
        return self.first if axis is None else self.layers[position[axis]]

    def layers_among(self, indices: Sequence[Sequence[int]]) -> list[Image]:
        """The layers that hold these indices, which are given for each axis of the stack."""
        axis = self.channel_axis
        return [self.first] if axis is None else [self.layers[index] for index in indices[axis]]

    def position_at(self, point: Sequence[float], channel: int = 0) -> Position:
        """The pixel of the stack under a point of the viewer's world. It may lie outside."""
        index = np.round(self.layers[channel].world_to_data(point)).astype(int).tolist()
        if self.first.rgb:
            index.append(0)
        return self.to_stack(index, channel)

    def position(self, viewer: ViewerModel, channel: int = 0) -> Position:
        """Where the sliders stand in the stack, in one of the layers."""
        position = self.position_at(viewer.dims.point, channel)
        return tuple(np.clip(position, 0, np.subtract(self.shape, 1)).tolist())

    def is_in(self, viewer: ViewerModel) -> bool:
        """Whether all its layers are still open."""
        return all(layer in viewer.layers for layer in self.layers)

    def snapshot(self, axes: str | None = None) -> Snapshot:
        """Its present state, from which a worker can make a stack."""
        states = []
        for layer in self.layers:
            data, state, _ = layer.as_layer_data_tuple()
            states.append({**state, "data": data})
        return Snapshot(states, self.name, self.first.source.path, axes)


def find_composites(layers: Iterable[Image]) -> list[Composite]:
    """Gather the layers that are channels of one image. Any other is an image by itself."""
    groups: list[list[Image]] = []
    for layer in layers:
        group = next((group for group in groups if _belongs(layer, group)), None)
        if group is None:
            groups.append([layer])
        else:
            group.append(layer)
    found = []
    for group in groups:
        if len(group) > MOST_CHANNEL_LAYERS:  # a time-lapse that was split into its frames
            found += [Composite((layer,)) for layer in group]
        else:
            found.append(Composite(tuple(sorted(group, key=lambda layer: _number(layer) or 0))))
    return found


def _belongs(layer: Image, group: list[Image]) -> bool:
    first = group[0]
    if _shape(layer) != _shape(first) or layer.rgb != first.rgb:
        return False
    number = _number(layer)
    is_duplicate = number is not None and number in map(_number, group)
    if is_duplicate:
        return False
    if _split_from(layer) is not None and _split_from(layer) == _split_from(first):
        return True
    # As napari's `channel_axis` and other readers leave channels, whatever their names.
    is_overlaid = "additive" in (layer.blending, first.blending)
    return is_overlaid and _source(layer) is not None and _source(layer) == _source(first)


def _shape(layer: Image) -> tuple[int, ...]:
    return tuple(int(length) for length in layer.data.shape)


def _number(layer: Image) -> int | None:
    """Which channel a layer says that it is."""
    match = SPLIT_NAME.fullmatch(layer.name)
    if match:
        return int(match["number"])
    tag = tag_of(layer.metadata)
    return None if tag is None else tag.channel


def _split_from(layer: Image) -> str | None:
    """Something that names the stack which our reader or Split Stack cut this layer from."""
    match = SPLIT_NAME.fullmatch(layer.name)
    if match:
        return match["stem"]
    tag = tag_of(layer.metadata)
    if tag is not None and tag.channel is not None and tag.fits(_shape(layer)):
        return tag.image
    return None


def _source(layer: Image) -> str | int | None:
    """Something that names the stack, file or array which this layer is a part of."""
    tag = tag_of(layer.metadata)
    if tag is not None:
        return None if tag.fits(_shape(layer)) else tag.image
    base = getattr(layer.data, "base", None)
    if isinstance(base, np.ndarray) and base.size > layer.data.size:
        return id(base)
    return layer.source.path
