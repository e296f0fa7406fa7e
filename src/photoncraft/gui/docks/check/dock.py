"""The Check dock: does the denoised movie still tell the truth? A view of `CheckState`."""

from __future__ import annotations

import napari
from magicgui import widgets
from napari.layers import Image

from photoncraft.gui.docks.check.look_panel import LookPanel
from photoncraft.gui.docks.check.state import CheckState
from photoncraft.gui.docks.check.summary_panel import SummaryPanel
from photoncraft.gui.docks.check.trace_panel import TracePanel
from photoncraft.gui.docks.check.versions import show_version
from photoncraft.gui.state import Provenance
from photoncraft.gui.widgets.controls import form, show_text, text
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.result_pairing import ResultPairing
from photoncraft.gui.workers import Worker

NO_RESULT = "Preview or denoise an image in the Denoise dock, or open a result with its raw data."


class CheckDock(Dock):
    """Compares a result or the preview with its raw data. It takes each new one as it comes."""

    title = "Check"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.checking = Worker(self)
        self.tracing = Worker(self)
        self.tracking = Worker(self)
        self.state = CheckState(self.viewer, self.checking, self.tracing, self.tracking)
        self.pairing = ResultPairing(self)
        self._pairing_status = ""
        self._offered: list[Provenance] = []
        self.result = widgets.ComboBox(
            choices=lambda _: [(result.name, result) for result in self._offered],
            tooltip="A result, or the preview of the Denoise dock.",
        )
        self.channel = widgets.ComboBox(
            choices=self._channel_choices, tooltip="The channel of the maps, checks and traces."
        )
        self.status = text()
        self.look = LookPanel(self, self.state)
        self.summary = SummaryPanel(self, self.state, self.checking)
        self.traces = TracePanel(self, self.state, self.tracing, self.tracking)
        self._channel_row = form({"Channel": self.channel})
        choice = form({"Result": self.result})
        self.lay_out(choice, self._channel_row, self.status, self.look, self.summary, self.traces)
        self.result.changed.connect(self._result_picked)
        self.channel.changed.connect(self.state.choose_channel)
        self.pairing.status_changed.connect(self._pairing_changed)
        self.listen(self.session.results_changed, self._results_changed)
        self.listen(self.viewer.dims.events.point, self._sliders_moved)
        self._results_changed()

    def remove_overlays(self) -> None:
        """Take the wipe, the maps and the flags away."""
        self.look.untick()
        self.summary.remove_flags()

    def _channel_choices(self, _: object = None) -> list[tuple[str, Image]]:
        provenance = self.state.provenance
        stem = "" if provenance is None else provenance.raw.name
        layers = self.state.channels
        return [(layer.name.removeprefix(stem).strip(": ") or stem, layer) for layer in layers]

    def _results_changed(self) -> None:
        results = self.session.results
        newcomers = [result for result in results if result not in self._offered]
        chosen = self.state.provenance
        if newcomers or chosen not in results:
            self.state.choose_result(next(iter(newcomers or results), None))
        self._offered = list(results)
        self._show_choice()

    def _result_picked(self, provenance: Provenance) -> None:
        show_version(self.session, provenance, is_raw=False)
        self.state.choose_result(provenance)
        self._show_choice()

    def _show_choice(self) -> None:
        for box, value in ((self.result, self.state.provenance), (self.channel, self.state.layer)):
            with box.changed.blocked():
                box.reset_choices()
                if value is not None:
                    box.value = value
        self._channel_row.setVisible(len(self.state.channels) > 1)
        subject = self.state.subject
        self.traces.setHidden(subject is not None and len(subject.movie) == 1)  # a still
        self._show_status()

    def _pairing_changed(self, words: str) -> None:
        self._pairing_status = words
        self._show_status()

    def _show_status(self) -> None:
        hint = NO_RESULT if self.state.provenance is None else ""
        show_text(self.status, self._pairing_status or hint)

    def _sliders_moved(self, _: object) -> None:
        self.state.follow_sliders()
