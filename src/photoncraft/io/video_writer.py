"""MP4 and AVI files: a movie as it is shown, in 8 bits, with its channels blended."""

import json
from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack
from photoncraft.data.units import in_microns_or_seconds
from photoncraft.errors import InputError
from photoncraft.io import looks
from photoncraft.io.tiff_metadata import RECORD_PREFIX

TOP = 255
PLAYED_RATES = (5, 120)  # frames a second. A movie outside them is not played in real time
OTHER_RATE = 20
H264_OPTIONS = {"crf": "14", "preset": "fast"}  # a loss that cannot be seen
SHOWN_QUANTILES = (0.001, 0.999)
SAMPLED_FRAMES = 3
UNCOLOURED_CHANNELS = ("#00FF00", "#FF00FF", "#00FFFF", "#FFFF00", "#FF0000", "#0000FF")


class VideoWriter:
    """Takes frames in order. MP4 is H.264, and AVI is uncompressed so that ImageJ opens it."""

    def __init__(
        self, path: Path, suffix: str, stack: Stack, layout: Layout, keeps_values: bool
    ) -> None:
        self.layout = layout
        self.suffix = suffix
        _check_axes(layout)
        self.tables = _tables(stack, layout)
        self.ranges = self._ranges(stack, keeps_values)
        self.counts_clipping = keeps_values
        self.is_grey = len(self.tables) == 1 and not np.ptp(self.tables[0], axis=0).any()
        self.shape = [layout.shape[axis] for axis in layout.image]

        rows, columns = (layout.axes[axis] for axis in layout.image)
        letters = {"T": "T", "Y": rows, "X": columns}
        steps = {
            letter: (float(stack.scale[own]), stack.units.get(own, ""))
            for letter, own in letters.items()
            if own in stack.scale
        }
        written = {"shape": self.shape, "is_grey": self.is_grey, "steps": steps}
        record = stack.record | {"video": written | {"ranges": self.ranges.tolist()}}
        self.container = av.open(str(path.absolute()), "w", format=suffix[1:])
        self.container.metadata["comment"] = RECORD_PREFIX + json.dumps(record)
        self.stream = self._add_stream(_rate(*steps.get("T", (0, ""))))

    def _add_stream(self, rate: Fraction) -> av.VideoStream:
        rows, columns = self.shape
        if self.suffix == ".mp4":  # most players take only 4:2:0, which needs even sides
            stream = self.container.add_stream("libx264", rate, options=H264_OPTIONS)
            stream.pix_fmt = "yuv420p"
            rows += rows % 2
            columns += columns % 2
        else:
            stream = self.container.add_stream("rawvideo", rate)
            stream.pix_fmt = "bgr24"
        assert isinstance(stream, av.VideoStream)
        stream.height = rows
        stream.width = columns
        return stream

    def _ranges(self, stack: Stack, keeps_values: bool) -> np.ndarray:
        """The values shown as black and as full, for each plane of a frame."""
        count = len(self.tables)
        was_8_bit = stack.record.get("input", {}).get("dtype") == "uint8"
        if keeps_values or (self.layout.colours == 3 and was_8_bit):
            return np.tile([0.0, TOP], (count, 1))
        if stack.display_ranges:
            return np.repeat(stack.display_ranges, self.layout.colours, axis=0).astype(float)
        keys = self._frame_keys(stack.shape)
        picks = np.unique(np.linspace(0, len(keys) - 1, SAMPLED_FRAMES).astype(int))
        frames = [self._planes(stack[keys[pick]]) for pick in picks]
        groups = 1 if self.layout.colours == 3 else count  # colours keep their balance
        values = np.nan_to_num(np.stack(frames, 1), posinf=0, neginf=0).reshape(groups, -1)
        low, high = np.quantile(values.astype("f4"), SHOWN_QUANTILES, axis=1)
        return np.resize(np.stack([low, np.where(high > low, high, low + 1)], 1), (count, 2))

    def _planes(self, frame: np.ndarray) -> np.ndarray:
        """From a frame with all the stack's axes to (channels, Y, X), without transparency."""
        planes = np.moveaxis(frame, self.layout.image, (-2, -1))
        return planes.reshape(-1, *planes.shape[-2:])[: len(self.tables)]

    @property
    def whole(self) -> list[int]:
        """The axes of a frame."""
        return [axis for axis in range(len(self.layout.axes)) if axis != self.layout.pooled_axis]

    def put(self, block: tuple[list[int], np.ndarray]) -> int:
        """Add the next frames, and return the number of pixels that were clipped."""
        _, values = block
        return sum(self._add(values[key]) for key in self._frame_keys(values.shape))

    def _frame_keys(self, shape: tuple[int, ...]) -> list[tuple[slice, ...]]:
        """The index of each frame, which keeps every axis."""
        axis = self.layout.pooled_axis
        if axis is None:
            return [()]
        return [(*[slice(None)] * axis, slice(time, time + 1)) for time in range(shape[axis])]

    def _add(self, frame: np.ndarray) -> int:
        picture = np.zeros((*self.shape, 3), "u2")
        clipped = 0
        planes = self._planes(frame)
        for plane, table, (low, high) in zip(planes, self.tables, self.ranges, strict=True):
            levels = np.rint((plane.astype("f4") - low) * (TOP / (high - low)))
            shown = np.nan_to_num(levels).clip(0, TOP)
            clipped += int(np.count_nonzero(shown != levels))
            picture += table.T[shown.astype("u1")]
        padding = [(0, self.stream.height - self.shape[0]), (0, self.stream.width - self.shape[1])]
        rgb = np.pad(picture.clip(0, TOP).astype("u1"), [*padding, (0, 0)], "edge")
        self.container.mux(self.stream.encode(av.VideoFrame.from_ndarray(rgb, "rgb24")))
        return clipped if self.counts_clipping else 0

    def close(self) -> None:
        """Finish the file."""
        try:
            self.container.mux(self.stream.encode())
        finally:
            self.container.close()


def _check_axes(layout: Layout) -> None:
    colour = layout.find("S") if layout.colours > 1 else layout.find("C")
    for axis, length in enumerate(layout.shape):
        if length > 1 and axis not in (*layout.image, layout.pooled_axis, colour):
            raise InputError(
                f"A video is one series of frames, so it cannot hold the axis {layout.axes[axis]} "
                f"of {layout.axes}: write one plane or position, or use another format."
            )


def _tables(stack: Stack, layout: Layout) -> list[np.ndarray]:
    if layout.colours == 3:
        return [looks.ramp(colour) for colour in looks.IMAGEJ_COLOURS[:3]]
    tables = looks.tables_of(stack)
    if len(tables) == layout.channels:
        return tables
    colours = np.resize(
        UNCOLOURED_CHANNELS if layout.channels > 1 else looks.WHITE, layout.channels
    )
    return [looks.ramp(colour) for colour in colours]


def _rate(step: float, unit: str) -> Fraction:
    seconds, known = in_microns_or_seconds(step, unit)
    slowest, fastest = PLAYED_RATES
    if known and 1 / fastest <= seconds <= 1 / slowest:
        return Fraction(1 / seconds).limit_denominator(1001)  # that of NTSC's 29.97
    return Fraction(OTHER_RATE)
