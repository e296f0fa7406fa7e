"""What the Check dock looks at, and what it has measured there. Needs no Qt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image
from psygnal import Signal

from photoncraft.checks.traces import Traces
from photoncraft.gui.docks.check.regions import Roi
from photoncraft.gui.docks.check.subject import Checked, Subject
from photoncraft.gui.docks.denoise.state import TaskRunner
from photoncraft.gui.state import Provenance


class CheckState:
    """Change it through its methods. What is measured always belongs to the `subject`."""

    subject_changed = Signal()
    time_changed = Signal()
    checked_changed = Signal()
    traces_changed = Signal()
    motion_changed = Signal()
    units_changed = Signal()

    def __init__(
        self, viewer: ViewerModel, checking: TaskRunner, tracing: TaskRunner, tracking: TaskRunner
    ) -> None:
        self._viewer = viewer
        self._checking = checking
        self._tracing = tracing
        self._tracking = tracking
        self._checked: dict[Subject, Checked] = {}
        self._counts: Traces | None = None
        self._was_tracked = False
        self.provenance: Provenance | None = None
        self.layer: Image | None = None  # the raw layer of the channel that is measured
        self.subject: Subject | None = None
        self.time = 0  # the frame in view
        self.rois: Sequence[Roi] = ()  # of the traces
        self.shifts: np.ndarray | None = None  # (frame, 2), up to the result's last frame
        self.is_relative = False
        self.frame_rate = 0.0  # frames a second, as the user gave it. 0 if unknown

    @property
    def channels(self) -> list[Image]:
        """The raw layers that can be measured apart. A model for colour takes them as one."""
        if self.provenance is None:
            return []
        layers = list(self.provenance.denoised)
        are_together = self.provenance.raw.channel_axis in self.provenance.denoiser.frame_axes
        return layers[:1] if are_together else layers

    @property
    def checked(self) -> Checked | None:
        """What the checks found in the subject, once they have run."""
        return None if self.subject is None else self._checked.get(self.subject)

    @property
    def seconds_per_frame(self) -> float | None:
        """As the file says, or else the user."""
        known = None if self.subject is None else self.subject.seconds_per_frame
        if known is None and self.frame_rate:
            return 1 / self.frame_rate
        return known

    @property
    def traces(self) -> Traces | None:
        """In the units that are chosen."""
        traces = self._counts
        if traces is None:
            return None
        if self.seconds_per_frame is not None:
            traces = replace(traces, interval=self.seconds_per_frame, unit="s")
        return traces.relative() if self.is_relative else traces

    def choose_result(self, provenance: Provenance | None) -> None:
        """Look at another result, in the same channel if it has that."""
        earlier = self.provenance
        if provenance is earlier:
            return
        if provenance is None or earlier is None or provenance.raw != earlier.raw:
            self.frame_rate = 0.0
        self.provenance = provenance
        self._checking.cancel()
        self._checked = {}
        channels = self.channels
        self.choose_channel(self.layer if self.layer in channels else next(iter(channels), None))

    def choose_channel(self, layer: Image | None) -> None:
        """Measure in another of the `channels`."""
        self.layer = layer
        self.follow_sliders()

    def follow_sliders(self) -> None:
        """Take the movie and the frame that are in view."""
        subject, time = self._in_view()
        has_moved = time != self.time
        self.time = time
        if subject != self.subject:
            self._take(subject)
        if has_moved:
            self.time_changed.emit()

    def check(self) -> None:
        """Run the checks on the subject."""
        if self.subject is not None:
            on_result = partial(self._on_checked, self.subject)
            self._checking.start(self.subject.summarising(), on_result, _leave_to_the_worker)

    def trace(self, rois: Sequence[Roi], frames: range | None = None) -> None:
        """Trace these ROIs in place of the last, by default through all the result's frames."""
        if self.subject is None or not rois:
            self._tracing.cancel()
            self._on_traces((), None)
        else:
            task = self.subject.tracing(rois, frames or self.subject.frames)
            self._tracing.start(task, partial(self._on_traces, rois), _leave_to_the_worker)

    def measure_motion(self) -> None:
        """Find the subject's `shifts`. Once cancelled, it is not tried again."""
        if self.subject is not None and self.subject.has_motion and not self._was_tracked:
            self._was_tracked = True
            task = self.subject.tracking(self.subject.frames.stop)
            self._tracking.start(task, self._on_shifts, _leave_to_the_worker)

    def show_relative(self, is_relative: bool) -> None:
        """Give traces as dF/F, or as counts."""
        self.is_relative = is_relative
        self.units_changed.emit()

    def set_frame_rate(self, frame_rate: float) -> None:
        """Give times in seconds where the file does not."""
        self.frame_rate = frame_rate
        self.units_changed.emit()

    def _in_view(self) -> tuple[Subject | None, int]:
        provenance = self.provenance
        if provenance is None or not provenance.raw.is_in(self._viewer):
            return None, 0
        denoiser = provenance.denoiser
        position = provenance.raw.position(self._viewer, provenance.raw.layers.index(self.layer))
        within = (*denoiser.frame_axes, denoiser.layout.pooled_axis)
        start = tuple(0 if axis in within else index for axis, index in enumerate(position))
        return Subject(provenance, start), denoiser.time_at(position)

    def _take(self, subject: Subject | None) -> None:
        self.subject = subject
        self._tracking.cancel()
        self._was_tracked = False
        self._on_shifts(None)
        self.trace(())
        self.checked_changed.emit()
        self.subject_changed.emit()

    def _on_checked(self, subject: Subject, checked: Checked) -> None:
        self._checked[subject] = checked
        self.checked_changed.emit()

    def _on_traces(self, rois: Sequence[Roi], counts: Traces | None) -> None:
        self.rois = rois
        self._counts = counts
        self.traces_changed.emit()

    def _on_shifts(self, shifts: np.ndarray | None) -> None:
        self.shifts = shifts
        self.motion_changed.emit()


def _leave_to_the_worker(error: str) -> None:
    """It tells the user, and nothing here has changed."""
