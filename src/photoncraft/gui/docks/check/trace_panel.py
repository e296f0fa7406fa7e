"""Raw and denoised traces, for the pixel under the cursor or for drawn regions."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyqtgraph as pg
from magicgui import widgets
from napari.layers import Labels, Shapes
from napari.utils.notifications import show_info
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QWidget

from photoncraft.checks.traces import Traces, computed, stored, trace
from photoncraft.gui.docks.check.regions import drawn_regions
from photoncraft.gui.state import Provenance
from photoncraft.gui.widgets.controls import ask_to_save, button, column, row, text
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.plots import BLUE, GREY, Plot
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.workers import Worker, once
from photoncraft.progress import Task

CURSOR, MOST_DRAWN = "The pixel under the cursor", 12
PREVIEW_REACH = 16  # frames on each side that a preview's cursor trace computes


class TracePanel(QWidget):
    def __init__(self, dock: Dock) -> None:
        super().__init__()
        self.viewer, self.worker, self.saving = dock.viewer, Worker(self), Worker(self)
        self.subject: Provenance | None = None
        self.traces: Traces | None = None
        self.source = widgets.ComboBox(
            choices=self._sources, tooltip="Add a Shapes or Labels layer to trace regions."
        )
        self.retrace = button("Trace", "Trace the regions again, after drawing more.", self.trace)
        self.export = button(
            "Export CSV…", "Save raw and denoised traces as a table.", self._export
        )
        self.plot, self.caption = (
            Plot("Frame", "Counts", 150, "Grey is raw, and colour is denoised."),
            text(),
        )
        column(
            self.source,
            self.plot,
            self.caption,
            ProgressRow(self.worker),
            row(self.retrace, self.export),
            holder=self,
        )
        self.export.enabled = False
        self.rest = QTimer(self)
        self.rest.setSingleShot(True)
        self.rest.setInterval(120)
        self.rest.timeout.connect(self.trace)
        self.source.changed.connect(lambda: self.trace())
        dock.listen(self.viewer.cursor.events.position, self._cursor_moved)
        dock.follow_layers(self._layers_changed)
        dock.follow_theme(self.plot)

    def _sources(self, _: object = None) -> list[tuple[str, Any]]:
        return [
            (CURSOR, CURSOR),
            *(
                (layer.name, layer)
                for layer in self.viewer.layers
                if isinstance(layer, Shapes | Labels)
            ),
        ]

    def _layers_changed(self, _: object) -> None:
        with self.source.changed.blocked():
            self.source.reset_choices()

    def show_subject(self, subject: Provenance | None) -> None:
        self.worker.cancel()
        self.subject, self.traces, self.export.enabled = subject, None, False
        self.plot.clear()
        self.caption.setText("")

    def _cursor_moved(self, _: object) -> None:
        if self.source.value == CURSOR and self.isVisible():
            self.rest.start()

    def trace(self) -> None:
        if not self.subject or not self.subject.raw.is_in(self.viewer):
            return
        provenance, source, frames = self.subject, self.source.value, None
        position, image = (
            provenance.raw.position(self.viewer),
            list(provenance.denoiser.layout.image),
        )
        if source == CURSOR:
            under = np.array(provenance.raw.position_at(self.viewer.cursor.position))[image].astype(
                int
            )
            if (under < 0).any() or (
                under >= np.take(provenance.denoiser.layout.shape, image)
            ).any():
                return
            regions: Any = {f"y {under[0]}, x {under[1]}": (under[:1], under[1:])}
            if provenance.is_preview:
                time, length = (
                    provenance.denoiser.time_at(position),
                    len(provenance.denoiser.movie_at(position)),
                )
                frames = range(max(time - PREVIEW_REACH, 0), min(time + PREVIEW_REACH + 1, length))
        else:
            regions = drawn_regions(self.viewer, source, provenance)
        self.worker.start(
            _tracing(provenance, provenance.values, position, regions, frames),
            self._show,
        )

    def _show(self, traces: Traces) -> None:
        self.traces, self.export.enabled = traces, True
        self.plot.clear()
        count, frames = len(traces.names), np.array(traces.frames)
        for number in range(min(count, MOST_DRAWN)):
            self.plot.plot(frames, traces.raw[:, number], pen=GREY, connect="finite")
        for number in range(min(count, MOST_DRAWN)):
            pen = pg.mkPen(
                BLUE if count == 1 else pg.intColor(number, MOST_DRAWN, maxValue=220), width=2
            )
            self.plot.plot(frames, traces.denoised[:, number], pen=pen, connect="finite")
        drawn = f", of which {MOST_DRAWN} are drawn" * (count > MOST_DRAWN)
        self.caption.setText(
            f"{traces.names[0] if count == 1 else f'{count} regions'}{drawn}. Grey is raw."
        )

    def _export(self) -> None:
        if (traces := self.traces) and (
            path := ask_to_save(self, "Export traces", "traces.csv", "Tables (*.csv)")
        ):
            self.saving.start(
                once(lambda: traces.save(path, overwrite=True)),
                lambda _: show_info("The traces are saved."),
            )


def _tracing(
    provenance: Provenance,
    result: Any,
    position: tuple[int, ...],
    regions: Any,
    frames: range | None,
) -> Task[Traces]:
    movie = provenance.denoiser.movie_at(position)
    return (
        yield from trace(
            movie,
            computed(provenance.denoiser, movie) if result is None else stored(result, movie),
            regions,
            frames,
        )
    )
