"""The checks of all frames, their flags on the image, and the report."""

from napari.layers import Points
from napari.utils.notifications import show_info
from qtpy.QtWidgets import QWidget

from photoncraft.gui.docks.check.state import CheckState
from photoncraft.gui.overlays import PLACEMENT, add_overlay, attributes, remove_overlay
from photoncraft.gui.widgets.controls import ask_to_save, button, column, row, show_text, text
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.plots import AMBER, GREEN
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.workers import Worker
from photoncraft.inference.selection import EVERYTHING

FLAG_MARGIN = 6  # pixels, so that a ring leaves what it marks in sight
OF_THE_WHOLE = "This is of the whole movie, of which the result is a part."


class SummaryPanel(QWidget):
    """Shows what was found in the movie that is in view."""

    def __init__(self, dock: Dock, state: CheckState, worker: Worker) -> None:
        super().__init__()
        self._dock = dock
        self._state = state
        self._worker = worker
        self.flags: Points | None = None
        self.check = button(
            "Check all frames",
            "Look for lost structure, and measure what denoising did here.",
            state.check,
        )
        self.report = button(
            "Save report…", "One HTML page with the checks and a methods paragraph.", self._report
        )
        self.verdict = text()
        self.figures = text()
        buttons = row(self.check, self.report)
        column(buttons, ProgressRow(worker), self.verdict, self.figures, holder=self)
        worker.busy_changed.connect(self._update_buttons)
        state.checked_changed.connect(self._show)
        self._show()

    def remove_flags(self) -> None:
        """Take the rings off the image."""
        remove_overlay(self._dock.viewer, self.flags)
        self.flags = None

    def _update_buttons(self, _: object = None) -> None:
        for control in (self.check, self.report):
            control.enabled = self._state.subject is not None and not self._worker.is_busy

    def _show(self) -> None:
        self._update_buttons()
        self._dock.soon(self._show_flags)
        checked = self._state.checked
        provenance = self._state.provenance
        if checked is None or provenance is None:
            show_text(self.verdict, "")
            show_text(self.figures, "")
            return
        summary = checked.summary
        colour = GREEN if summary.is_sound else AMBER
        self.verdict.setStyleSheet(
            f"font-weight: bold; border-left: 4px solid {colour}; border-radius: 0"
        )
        show_text(self.verdict, summary.flag_sentence)
        is_whole = provenance.selection == EVERYTHING
        show_text(self.figures, str(summary) if is_whole else f"{summary} {OF_THE_WHOLE}")

    def _show_flags(self) -> None:
        self.remove_flags()
        checked = self._state.checked
        provenance = self._state.provenance
        if checked is None or provenance is None or not checked.sizes:
            return
        self.flags = Points(
            checked.places[:, provenance.raw.layer_axes],
            name="More than noise removed",
            face_color="transparent",
            border_color="red",
            size=[size + FLAG_MARGIN for size in checked.sizes],
            **attributes(provenance.raw.first, PLACEMENT),
        )
        add_overlay(self._dock.viewer, self.flags)

    def _report(self) -> None:
        subject = self._state.subject
        assert subject is not None
        path = ask_to_save(self, "Save the report", "report.html", "Web pages (*.html)")
        if path is not None:
            self._worker.start(subject.reporting(path), lambda _: show_info("The report is saved."))
