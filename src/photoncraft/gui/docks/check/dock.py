"""The Check dock: does the denoised movie still tell the truth?"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import napari
import numpy as np
from magicgui import widgets
from napari.layers import Points
from napari.utils.notifications import show_info

from photoncraft.gui.docks.check.comparison import Comparison
from photoncraft.gui.docks.check.trace_panel import TracePanel
from photoncraft.gui.overlays import (
    PLACEMENT,
    add_overlay,
    attributes,
    frame_position,
    remove_overlay,
)
from photoncraft.gui.state import Provenance
from photoncraft.gui.widgets.controls import ask_to_save, button, form, row, text
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.widgets.view_overlay import ViewOverlay
from photoncraft.gui.workers import Worker, once
from photoncraft.progress import Task

if TYPE_CHECKING:
    from photoncraft.checks.summary import Summary
    from photoncraft.inference.denoiser import Denoiser

FLIP_KEY = "K"
LOOKS = {
    "removed": {"colormap": "gray", "contrast_limits": (-4, 4)},
    "pooled": {"colormap": "viridis", "contrast_limits": (1, 65)},
}


class CheckDock(Dock):
    title = "Check"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.provenance: Provenance | None = None
        self.flags: Points | None = None
        self.mapping, self.checking, self.comparison = (
            Worker(self),
            Worker(self),
            Comparison(self.viewer),
        )
        self.result = widgets.ComboBox(
            choices=self._results, tooltip="A result or preview of the Denoise dock."
        )
        self.check = button(
            "Check all frames",
            "Look for lost structure, and measure what denoising did here.",
            self._check,
        )
        self.summary, self.flagged = text(), text()
        self.shows = {
            "removed": widgets.CheckBox(
                text="What was removed",
                tooltip="In units of the noise. It should be featureless grain.",
            ),
            "pooled": widgets.CheckBox(
                text="Frames pooled",
                tooltip="The local time resolution, from 1 (purple) to 65 (yellow).",
            ),
        }
        self.maps = {
            kind: ViewOverlay(self, box.text, partial(setattr, box, "value", False))
            for kind, box in self.shows.items()
        }
        self.flip = button(
            f"Flip raw / denoised ({FLIP_KEY})",
            "Switch between the two at one contrast.",
            self.comparison.flip,
        )
        self.side_by_side = widgets.CheckBox(
            text="Side by side", tooltip="Raw beside denoised, with linked contrast."
        )
        self.traces = TracePanel(self)
        self.report = button(
            "Save report…", "One HTML page with the checks and a methods paragraph.", self._report
        )
        self.lay_out(
            form({"Result": self.result}), self.check, ProgressRow(self.checking), self.summary, self.flagged,
            text("Look", bold=True), row(*self.shows.values()), row(self.flip, self.side_by_side),
            text("Traces", bold=True), self.traces, self.report,
        )  # fmt: skip
        self.result.changed.connect(self._choose)
        self.side_by_side.changed.connect(self.comparison.side_by_side)
        self.checking.busy_changed.connect(self._update_buttons)
        for box in self.shows.values():
            box.changed.connect(self._update_maps)
        self.follow_layers(self._results_changed)
        self.listen(self.session.results_changed, self._results_changed)
        self.listen(self.viewer.dims.events.point, self._update_maps)
        self.viewer.bind_key(FLIP_KEY, self.comparison.flip, overwrite=True)
        self._refresh()

    def remove_overlays(self) -> None:
        self.comparison.compare()
        remove_overlay(self.viewer, self.flags)
        for display in self.maps.values():
            display.remove()

    def _results(self, _: object = None) -> list[tuple[str, Provenance]]:
        return [(result.name, result) for result in self.session.results]

    def _results_changed(self, *_: object) -> None:
        self.soon(self._refresh)

    def _refresh(self) -> None:
        known = self.result.choices
        with self.result.changed.blocked():
            self.result.reset_choices()
            if newcomers := [layer for layer in self.result.choices if layer not in known]:
                self.result.value = newcomers[0]
        self._choose()

    def _choose(self) -> None:
        provenance = self.result.value
        self.comparison.compare(*(next(iter(provenance.denoised.items())) if provenance else ()))
        if provenance is not self.provenance or provenance is None:
            self.provenance = provenance
            self.checking.cancel()
            self.summary.setText(
                "" if provenance else "Preview or denoise a layer in the Denoise dock first."
            )
            self.flagged.setText("")
            remove_overlay(self.viewer, self.flags)
            self.traces.show_subject(provenance)
            self._update_maps()
        self._update_buttons()

    def _update_buttons(self, _: object = None) -> None:
        self.check.enabled = self.report.enabled = (
            bool(self.provenance) and not self.checking.is_busy
        )
        self.flip.enabled = self.side_by_side.enabled = self.traces.retrace.enabled = bool(
            self.provenance
        )

    def _update_maps(self, _: object = None) -> None:
        provenance = (
            self.provenance if self.provenance and self.provenance.raw.is_in(self.viewer) else None
        )
        kinds = [kind for kind, box in self.shows.items() if box.value and provenance]
        for kind in self.maps.keys() - kinds:
            self.maps[kind].remove()
        self.mapping.cancel()
        if provenance and kinds:
            position = frame_position(self.viewer, provenance.raw, provenance.denoiser)

            def show(frames: dict[str, np.ndarray]) -> None:
                for kind in kinds:
                    self.maps[kind].show_frame(
                        provenance.raw, provenance.denoiser, position, frames[kind], LOOKS[kind]
                    )

            self.mapping.start(once(lambda: _maps(provenance.denoiser, position)), show)

    def _check(self) -> None:
        provenance = self.provenance
        assert provenance
        position = frame_position(self.viewer, provenance.raw, provenance.denoiser)
        self.checking.start(
            _summarising(provenance.denoiser, position),
            lambda summary: self._show(provenance, position, summary),
        )

    def _show(self, provenance: Provenance, position: tuple[int, ...], summary: Summary) -> None:
        self.summary.setText(str(summary))
        self.flagged.setText(summary.flag_sentence)
        remove_overlay(self.viewer, self.flags)
        if found := [(time, flag) for time, flags in summary.flags.items() for flag in flags]:
            layout, places = provenance.denoiser.layout, np.tile(position, (len(found), 1))
            places[:, layout.image] = [(flag.row, flag.column) for _, flag in found]
            if layout.pooled_axis is not None:
                places[:, layout.pooled_axis] = [time for time, _ in found]
            look = {
                "face_color": "transparent",
                "border_color": "red",
                "size": [flag.size + 6 for _, flag in found],
            }
            self.flags = Points(
                places[:, provenance.raw.layer_axes],
                name="More than noise removed",
                **look,
                **attributes(provenance.raw.first, PLACEMENT),
            )
            add_overlay(self.viewer, self.flags)

    def _report(self) -> None:
        if self.provenance and (
            path := ask_to_save(self, "Save the report", "report.html", "Web pages (*.html)")
        ):
            self.checking.start(
                _reporting(self.provenance.denoiser, path),
                lambda _: show_info("The report is saved."),
            )


def _maps(denoiser: Denoiser, position: tuple[int, ...]) -> dict[str, np.ndarray]:
    from photoncraft.checks.maps import frame_maps

    return frame_maps(denoiser, position)


def _summarising(denoiser: Denoiser, position: tuple[int, ...]) -> Task[Summary]:
    from photoncraft.checks.summary import summarise

    return (yield from summarise(denoiser, denoiser.movie_at(position)))


def _reporting(denoiser: Denoiser, path: Path) -> Task[None]:
    from photoncraft.checks.report import reporting

    yield from reporting(denoiser, path, overwrite=True)
