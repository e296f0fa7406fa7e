"""Raw and denoised traces, over the motion that they follow."""

from __future__ import annotations

from functools import partial

import numpy as np
from magicgui import widgets
from napari.utils.notifications import show_info
from qtpy.QtGui import QPaintEvent
from qtpy.QtWidgets import QDoubleSpinBox, QWidget

from photoncraft.gui.docks.check.roi_source import RoiSource
from photoncraft.gui.docks.check.state import CheckState
from photoncraft.gui.docks.check.time_plots import MOST_ROWS, MOTION_HEIGHT, MotionPlot, TracePlot
from photoncraft.gui.widgets.controls import (
    ask_to_save,
    button,
    column,
    form,
    row,
    show_text,
    text,
)
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.workers import Worker, once

REST_MILLISECONDS = 150  # for which the cursor or the drawing must rest before it is traced
PATIENCE_MILLISECONDS = 700  # before a progress bar appears
PREVIEW_REACH = 16  # frames on each side that a preview denoises for the cursor's trace
HIGHEST_FRAME_RATE = 1e6


class TracePanel(QWidget):
    """Measures only while it can be seen, since a preview's traces and motion take time."""

    def __init__(self, dock: Dock, state: CheckState, tracing: Worker, tracking: Worker) -> None:
        super().__init__()
        self._dock = dock
        self._state = state
        self._workers = (tracing, tracking)
        self._progress = column(*map(ProgressRow, self._workers))
        self._saving = Worker(self)
        self._is_due = False  # whether the traces are out of date
        self.source = RoiSource(dock, state)
        self.plot = TracePlot()
        self.motion = MotionPlot()
        self.motion.setMaximumHeight(MOTION_HEIGHT)
        self.caption = text()
        self.relative = widgets.CheckBox(
            text="dF/F",
            tooltip="Relative to each ROI's resting light: the 20th percentile of its denoised "
            "trace, less the camera's zero level.",
        )
        self.frame_rate = QDoubleSpinBox()
        self.frame_rate.setMaximum(HIGHEST_FRAME_RATE)
        self.frame_rate.setDecimals(3)
        self.frame_rate.setSuffix(" frames/s")
        self.frame_rate.setSpecialValueText("Frame rate?")
        self.frame_rate.setToolTip("The file has no frame rate. Give it, for times in seconds.")
        self.frame_rate.setKeyboardTracking(False)
        self.export = button("Export CSV…", "Save raw and denoised traces.", self._export)
        column(
            form({"Traces of": self.source}),
            self.plot,
            self.motion,
            self.caption,
            self._progress,
            row(self.relative, self.frame_rate, self.export),
            holder=self,
        )
        self._connect()
        self._show_progress()
        self._subject_changed()

    def _connect(self) -> None:
        state = self._state
        self.source.changed.connect(self._retrace_soon)
        self.relative.changed.connect(state.show_relative)
        self.frame_rate.valueChanged.connect(state.set_frame_rate)
        state.subject_changed.connect(self._subject_changed)
        state.time_changed.connect(self._mark)
        for signal in (state.traces_changed, state.motion_changed, state.units_changed):
            signal.connect(self._show)
        for plot in (self.plot, self.motion):
            plot.frame_picked.connect(self._go_to)
        for worker in self._workers:
            worker.busy_changed.connect(self._busy_changed)
        self._dock.follow_theme(self.plot, self.motion)

    def paintEvent(self, event: QPaintEvent | None) -> None:
        """Catch up with what changed out of sight. A tab gets no show event when it is raised."""
        if self._is_due and self._state.subject is not None:
            self._retrace_soon()

    def _measure(self) -> None:
        subject = self._state.subject
        if subject is None or self.visibleRegion().isEmpty():
            return
        self._is_due = False
        self._state.measure_motion()
        rois = self.source.rois()
        if self.source.layer is not None:
            self._state.trace(rois)
        elif rois and subject.provenance.is_preview:
            time = self._state.time
            nearby = subject.frames[max(time - PREVIEW_REACH, 0) : time + PREVIEW_REACH + 1]
            self._state.trace(rois, nearby)
        elif rois:  # the last trace stays when the cursor leaves the image
            self._state.trace(rois)

    def _busy_changed(self, _: bool) -> None:
        """A bar for every quick trace would make the plots jump."""
        self._dock.soon(self._show_progress, PATIENCE_MILLISECONDS)

    def _show_progress(self) -> None:
        self._progress.setVisible(any(worker.is_busy for worker in self._workers))

    def _retrace_soon(self) -> None:
        self._is_due = True
        self._dock.soon(self._measure, REST_MILLISECONDS)

    def _subject_changed(self) -> None:
        subject = self._state.subject
        self.setEnabled(subject is not None)
        is_time_lapse = subject is not None and subject.denoiser.layout.time is not None
        is_timed = subject is not None and subject.seconds_per_frame is not None
        self.frame_rate.setVisible(is_time_lapse and not is_timed)
        self.frame_rate.setValue(self._state.frame_rate)
        self._show()
        self._retrace_soon()

    def _show(self) -> None:
        state = self._state
        traces = state.traces
        frames = range(1) if state.subject is None else state.subject.frames
        self.plot.is_time_named = state.shifts is None
        if traces is None:
            self.plot.show_nothing(frames, state.seconds_per_frame)
        else:
            frames = traces.frames
            self.plot.show_traces(traces, [roi.colour for roi in state.rois])
        if state.shifts is not None:
            self.motion.show_shifts(state.shifts, frames, state.seconds_per_frame)
        self.motion.setVisible(state.shifts is not None)
        self.export.enabled = traces is not None
        show_text(self.caption, self._caption())
        self._mark()

    def _caption(self) -> str:
        traces = self._state.traces
        if self._state.subject is None:
            return ""
        if traces is None:
            is_cursor = self.source.layer is None
            return "Point at the image, or draw ROIs." if is_cursor else "Draw ROIs on the image."
        sentences = ["Grey is raw."]
        if self._state.subject.has_motion:
            sentences.append("Traces follow the sample's motion.")
        if len(traces.names) > MOST_ROWS:
            sentences.append(f"{MOST_ROWS} of {len(traces.names)} are drawn, and all are exported.")
        if traces.is_relative and np.isnan(traces.denoised).all(0).any():
            sentences.append("An ROI with no resting light has no dF/F.")
        return " ".join(sentences)

    def _mark(self) -> None:
        for plot in (self.plot, self.motion):
            plot.mark(self._state.time)

    def _go_to(self, frame: int) -> None:
        subject = self._state.subject
        if subject is None:
            return
        image = subject.provenance.raw
        axis = subject.denoiser.layout.pooled_axis
        if axis in image.layer_axes:
            own_axis = image.layer_axes.index(axis)
            position = subject.position_at(int(np.clip(frame, 0, len(subject.movie) - 1)))
            point = image.first.data_to_world([position[at] for at in image.layer_axes])
            dims = self._dock.viewer.dims
            dims.set_point(dims.ndim - image.first.ndim + own_axis, point[own_axis])

    def _export(self) -> None:
        traces = self._state.traces
        assert traces is not None
        path = ask_to_save(self, "Export traces", "traces.csv", "Tables (*.csv)")
        if path is not None:
            task = once(partial(traces.save, path, overwrite=True))
            self._saving.start(task, lambda _: show_info("The traces are saved."))
