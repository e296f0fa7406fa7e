"""Following a layer while a camera fills it, through a `Stream` in a worker."""

from __future__ import annotations

import time
from collections import deque
from dataclasses import dataclass, replace
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QObject, Signal

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.gui.docks.denoise.follow_arrivals import Arrivals, Batch
from photoncraft.gui.docks.denoise.state import DenoiseState, Measured, usable
from photoncraft.gui.snapshot import Snapshot
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.workers import Worker
from photoncraft.inference.stream_frames import is_one_frame
from photoncraft.progress import Progress, Task
from photoncraft.settings import DenoiseSettings

if TYPE_CHECKING:
    from photoncraft.inference.stream import Stream
    from photoncraft.sensor.detector import Detector

# Frames have stopped once none has come for this many intervals, and at least so many seconds.
PAUSE_INTERVALS = 3
SHORTEST_PAUSE = 2.0
LONGEST_PAUSE = 180.0
RECENT_BATCHES = 8  # over which skipping is judged, so that the sentence holds still


@dataclass(frozen=True)
class _Feed:
    """A stream, and what it needs to know of the image's stack."""

    stream: Stream
    axes: str  # of the stack, as far as they are known
    time_axis: int | None  # the one that it grows along

    def frame_of(self, values: np.ndarray) -> Stack:
        return Stack(values, _without(self.axes, self.time_axis))

    def resolved_axes(self) -> str | None:
        """Of a stack whose growth has shown which axis is time."""
        axis = self.time_axis
        own = self.stream.axes
        if axis is None or own is None or self.axes[axis] != UNLABELLED:
            return None
        return own[:axis] + "T" + own[axis:]


@dataclass(frozen=True)
class Picture:
    """The newest frame that has been denoised."""

    values: np.ndarray  # with the stack's axes, and one frame long
    detector: Detector


class Follower(QObject):
    """Denoises the newest frame whenever it is free. Those in between are only taken in.

    The dock's state is left alone while frames flow, and catches up when they stop or the user
    looks at an earlier one.
    """

    changed = Signal()
    lost = Signal()  # what looked like new frames is other data
    is_flowing: bool
    _keeps_up: bool

    def __init__(self, dock: Dock, state: DenoiseState) -> None:
        super().__init__(dock)
        self._dock = dock
        self._state = state
        self._worker = Worker(self)
        self._is_wanted = True
        self._frame_shape: tuple[int, ...] | None = None  # of an image that was found to be one
        self._start_afresh()
        state.image_changed.connect(self._start_afresh)
        state.measured_changed.connect(self._note_layout)
        state.settings_changed.connect(self._restart)
        dock.listen(dock.viewer.dims.events.point, self._slider_moved)
        dock.listen(dock.viewer.dims.events.ndisplay, self._slider_moved)

    @property
    def is_in_view(self) -> bool:
        """Whether the newest frame is what the viewer is to show."""
        arrivals = self._arrivals
        if arrivals is None or not (self.is_flowing or self.picture):
            return False
        return self._stands_at(arrivals.length)

    def sentence(self) -> str:
        """What the user is told."""
        if not self.is_flowing:
            return "The last frame, pooled with those before it." if self.is_in_view else ""
        if not self._is_wanted:
            return "Frames are arriving."
        if not self.is_in_view:
            return "Frames are arriving. Move to the last one to follow them."
        if sum(self._counts) <= len(self._counts):
            return "Following the frames as they arrive."
        step = max(round(sum(self._counts) / len(self._counts)), 2)
        return (
            f"Frames come faster than they are denoised, so the display skips to the newest "
            f"(about 1 in {step}). Skipped frames still add their photons."
        )

    def want(self, is_wanted: bool) -> None:
        """Denoise the frames, or leave the processor to the microscope."""
        if is_wanted != self._is_wanted:
            self._is_wanted = is_wanted
            self._restart()

    def notice(self, layer: Image) -> bool:
        """Hear that a layer's data has been set. Gives whether that is taken care of here."""
        arrivals = self._arrivals
        if arrivals is None:
            return False
        image = arrivals.image
        before = arrivals.length
        is_frame = image.first.ndim == 2 or image.shape == self._frame_shape
        was_live = self.is_flowing or self._feed is not None
        if not arrivals.notice(layer, is_frame):
            if was_live or not is_frame or image.shape != self._known_shape:
                self._start_afresh()
            return False
        if arrivals.axis is not None:
            if not layer.visible:  # as under the preview: napari would not lengthen the slider
                layer.translate = layer.translate
            if not before:
                before = self._known_shape[image.layer_axes[arrivals.axis]]
                self._caught_up_to = before
            self._keeps_up = self._keeps_up or self._stands_at(before)
        self._expect_more()
        self.changed.emit()
        self._dock.soon(self._advance)
        return True

    def _start_afresh(self) -> None:
        image = self._state.image
        self._worker.cancel()
        self._arrivals = None if image is None else Arrivals(image)
        self._known_shape = () if image is None else image.shape
        self._feed: _Feed | None = None
        self._counts: deque[int] = deque(maxlen=RECENT_BATCHES)
        self._last_arrival: float | None = None
        self._keeps_up = False  # the slider is to move on to the newest frame
        self._caught_up_to = 0  # the length that the state has been given
        self.picture: Picture | None = None
        self.is_flowing = False
        self.changed.emit()

    def _note_layout(self) -> None:
        measured = self._state.measured
        if measured is not None:
            self._frame_shape = measured.layout.shape if is_one_frame(measured.layout) else None

    def _restart(self) -> None:
        """Under other settings. The last picture stays until the next is there."""
        if self._arrivals is None:
            return
        self._worker.cancel()
        self._feed = None
        self._counts.clear()
        self._arrivals.rewind()
        if self.is_flowing:
            self._dock.soon(self._advance)
        else:
            self.picture = None
        self.changed.emit()

    def _stands_at(self, length: int) -> bool:
        """Whether the viewer shows one frame, which is the last of so many or a later one."""
        arrivals = self._arrivals
        assert arrivals is not None
        if arrivals.axis is None:
            return True
        viewer = self._dock.viewer
        image = arrivals.image
        if viewer.dims.ndim - image.first.ndim + arrivals.axis in viewer.dims.displayed:
            return False
        index = image.position(viewer)[image.layer_axes[arrivals.axis]]
        return self._keeps_up or index >= length - 1

    def _expect_more(self) -> None:
        now = time.monotonic()
        interval = 0 if self._last_arrival is None else now - self._last_arrival
        self._last_arrival = now
        self.is_flowing = True
        pause = np.clip(PAUSE_INTERVALS * interval, SHORTEST_PAUSE, LONGEST_PAUSE)
        self._dock.soon(self._settle, int(1000 * pause))

    def _advance(self) -> None:
        arrivals = self._arrivals
        if arrivals is None or not arrivals.image.is_in(self._dock.viewer):
            return
        if self._keeps_up:
            self._move_to_newest(arrivals)
        self._slider_moved()
        batch = arrivals.take() if self._is_wanted and not self._worker.is_busy else None
        if batch is None:
            return
        if self._feed is None:
            snapshot = self._dock.session.snapshot(arrivals.image)
            axis = None if arrivals.axis is None else arrivals.image.layer_axes[arrivals.axis]
            task = _starting(snapshot, axis, self._state.settings, self._state.measured, batch)
        else:
            self._counts.append(batch.count)
            task = _feeding(self._feed, batch)
        self._worker.start(task, self._arrived, self._give_up)

    def _move_to_newest(self, arrivals: Arrivals) -> None:
        assert arrivals.axis is not None
        dims = self._dock.viewer.dims
        layer = arrivals.image.first
        corner = np.zeros(layer.ndim)
        corner[arrivals.axis] = arrivals.length - 1
        world = layer.data_to_world(corner)[arrivals.axis]
        dims.set_point(dims.ndim - layer.ndim + arrivals.axis, world)
        self._keeps_up = False

    def _arrived(self, result: tuple[_Feed, Picture] | None) -> None:
        if result is None:
            self._give_up()
            return
        self._feed, self.picture = result
        self.changed.emit()
        self._advance()

    def _give_up(self, _: str = "") -> None:
        self._start_afresh()
        self.lost.emit()

    def _slider_moved(self, _: object = None) -> None:
        """An earlier frame is previewed as ever, once the state knows of it."""
        arrivals = self._arrivals
        if arrivals is None or arrivals.axis is None or not self.is_flowing:
            return
        image = arrivals.image
        if not image.is_in(self._dock.viewer):
            return
        index = image.position(self._dock.viewer)[image.layer_axes[arrivals.axis]]
        if self.picture is not None and not self.is_in_view and index >= self._caught_up_to:
            self._catch_up()
        self.changed.emit()

    def _settle(self) -> None:
        if self._arrivals is None or not self.is_flowing:
            return
        if self._worker.is_busy:
            self._dock.soon(self._settle, int(1000 * SHORTEST_PAUSE / 4))
            return
        self.is_flowing = False
        self._catch_up()
        if self._arrivals is not None and self._arrivals.axis is not None:
            self.picture = None  # the ordinary preview has all the frames, and can be checked
        self.changed.emit()

    def _catch_up(self) -> None:
        """Give the state the image as it now is, with the stream's detector."""
        arrivals = self._arrivals
        assert arrivals is not None
        if len({layer.data.shape for layer in arrivals.image.layers}) > 1:
            if not self.is_flowing:
                self._give_up()
            return
        self._caught_up_to = arrivals.length
        is_current = self._feed is not None and self._state.settings.noise is None
        detector = self.picture.detector if self.picture and is_current else None
        self._state.catch_up(detector, self._feed.resolved_axes() if self._feed else None)


def _starting(
    snapshot: Snapshot,
    time_axis: int | None,
    settings: DenoiseSettings,
    measured: Measured | None,
    batch: Batch,
) -> Task[tuple[_Feed, Picture] | None]:
    """Start a stream, from what has been measured of the same movie when it was shorter."""
    yield Progress("Loading the model", 0, 0)
    import_module("photoncraft.inference.denoiser")  # where every worker starts its imports
    from photoncraft.inference.stream import Stream

    axes = snapshot.axes or snapshot.stack().axes
    pool = "past" if settings.pool == "both" else settings.pool
    own = replace(usable(settings), axes=None, pool=pool)
    stream = Stream.from_settings(own)
    can_go_on = time_axis is not None and settings.noise is None
    if measured is not None and can_go_on and measured.layout.pooled_axis == time_axis:
        stream = Stream.from_settings(own, measured.detector, measured.layout.length(time_axis))
    return (yield from _feeding(_Feed(stream, axes, time_axis), batch))


def _feeding(feed: _Feed, batch: Batch) -> Task[tuple[_Feed, Picture] | None]:
    """None if the frames are not the next ones of this stream."""
    yield Progress("Denoising", 0, 0)
    if batch.continues is not None and not batch.continues():
        return None
    *skipped, newest = batch.frames
    try:
        for read in skipped:
            feed.stream.add(feed.frame_of(read()))
            yield Progress("Denoising", 0, 0)
        values = feed.stream.push(feed.frame_of(newest()))
    except InputError:  # measuring the layer afresh tells the user, if it is their concern
        return None
    if feed.time_axis is not None:
        values = np.expand_dims(values, feed.time_axis)
    assert feed.stream.detector is not None
    return feed, Picture(values, feed.stream.detector)


def _without(axes: str, axis: int | None) -> str:
    return axes if axis is None else axes[:axis] + axes[axis + 1 :]
