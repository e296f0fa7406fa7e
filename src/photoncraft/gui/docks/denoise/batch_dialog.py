"""Apply the Denoise dock's settings to a folder, once or as it fills."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from magicgui import widgets
from magicgui.types import FileDialogMode
from napari.utils.notifications import show_error
from qtpy.QtWidgets import QDialog, QTableWidget, QTableWidgetItem, QVBoxLayout
from superqt.utils import qthrottled

from photoncraft.batch import SETTLE_SECONDS
from photoncraft.batch.summary import Outcome, table, totals
from photoncraft.errors import is_bug
from photoncraft.gui.docks.denoise.settings_panel import POOLS
from photoncraft.gui.docks.denoise.state import OUTPUT_TYPES, DenoiseState, usable
from photoncraft.gui.docks.denoise.watched_layers import WatchedLayers
from photoncraft.gui.widgets.controls import Part, button, form, native, row, text
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.workers import Worker, report_error
from photoncraft.progress import Progress, Task
from photoncraft.settings import DenoiseSettings

if TYPE_CHECKING:
    from photoncraft.batch.run import FileBatch

TABLE_MILLISECONDS = 300  # between redrawings, as thousands of files may be skipped in a row
FORMATS = {
    "auto": "Like the input",
    "tiff": "ImageJ TIFF",
    "ome-tiff": "OME-TIFF",
    "ome-zarr": "OME-Zarr",
    "hdf5": "HDF5",
    "mp4": "MP4 video (8-bit, for viewing)",
    "avi": "AVI video (8-bit, for viewing)",
}


@dataclass(frozen=True)
class FolderJob:
    """All that the dialog and the dock say about a batch."""

    source: Path
    target: Path
    settings: DenoiseSettings
    output_type: str
    format: str
    shared_noise: bool
    report: bool

    def run(self) -> Task[list[Outcome]]:
        """Denoise every file."""
        yield Progress("Loading the model", 0, 0)
        return (yield from self._batch().run())

    def watch(self) -> Task[list[Outcome]]:
        """Denoise files as they appear, until cancelled."""
        yield Progress("Loading the model", 0, 0)
        from photoncraft.batch.watch import FolderWatch

        return (yield from FolderWatch(self._batch(), SETTLE_SECONDS).run())

    def _batch(self) -> FileBatch:
        """This is where torch is imported, if the dock has no image."""
        from photoncraft.batch.run import FileBatch

        return FileBatch(
            [self.source],
            self.target,
            usable(self.settings),
            shared_noise=self.shared_noise,
            dtype=self.output_type,
            format=self.format,
            report=self.report,
        )


class BatchDialog(QDialog):
    """It stays open beside the dock, and follows the dock's settings."""

    def __init__(self, dock: Dock, state: DenoiseState) -> None:
        super().__init__(dock)
        self.setWindowTitle("Apply to a folder")
        self._state = state
        self._worker = Worker(self)
        self._show_soon = qthrottled(self._show, TABLE_MILLISECONDS, parent=self)
        self._layers = WatchedLayers(dock.viewer)
        self.source = _folder("Every image in this folder and the folders in it is denoised.")
        self.target = _folder("Results go here. Finished files are skipped on a rerun.")
        self.format = widgets.ComboBox(
            choices=[(words, name) for name, words in FORMATS.items()],
            tooltip="Fiji and suite2p open TIFF.",
        )
        self.settings = text()
        self.shared = widgets.CheckBox(
            text="One noise model for all files",
            tooltip="Treats control and treated samples alike.",
        )
        self.report = widgets.CheckBox(
            text="Write a report for each file",
            tooltip="An HTML page of checks beside each result.",
        )
        self.start = button("Denoise all", "Denoise whole files with these settings.", self._start)
        self.watch = button(
            "Watch the folder",
            "Denoise files as they appear, and show the newest frame of those that grow.",
            self._watch,
        )
        self.progress = ProgressRow(self._worker, "Stop")
        self.summary = text()
        self.table = QTableWidget()
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self._lay_out()
        for control in (self.start, self.watch):
            self._worker.busy_changed.connect(control.native.setDisabled)
        self._worker.progressed.connect(self._show_update)
        state.settings_changed.connect(self._show_settings)
        state.image_changed.connect(self._show_settings)
        self._show_settings()

    def _lay_out(self) -> None:
        fields: dict[str, Part] = {
            "Input folder": self.source,
            "Output folder": self.target,
            "Format": self.format,
            "From the dock": self.settings,
        }
        parts: list[Part] = [form(fields), self.shared, self.report]
        parts += [row(self.start, self.watch), self.progress, self.summary, self.table]
        layout = QVBoxLayout(self)
        for part in parts:
            layout.addWidget(native(part))
        self.resize(760, 480)

    def _show_settings(self) -> None:
        settings = self._state.settings
        self.settings.setText(_described(settings, self._state.output_type))
        self.shared.enabled = settings.noise is None

    def _start(self) -> None:
        if job := self._job():
            self._worker.start(job.run(), self._show_end)

    def _watch(self) -> None:
        if job := self._job():
            self._worker.start(job.watch())

    def _job(self) -> FolderJob | None:
        source = self.source.line_edit.value
        target = self.target.line_edit.value
        if not (source and target):
            show_error("Choose an input folder and an output folder first.")
            return None
        return FolderJob(
            source=Path(source),
            target=Path(target),
            settings=self._state.settings,
            output_type=self._state.output_type,
            format=self.format.value,
            shared_noise=self.shared.enabled and self.shared.value,
            report=self.report.value,
        )

    def _show_update(self, progress: Progress) -> None:
        if update := progress.detail:
            self._show_soon(update.everything)
            _report_bug(update.outcomes)
            if update.newest is not None:
                self._layers.show(update.outcomes[0].name, update.newest, update.everything)

    def _show_end(self, outcomes: list[Outcome]) -> None:
        self._show(outcomes)
        _report_bug(outcomes)

    def _show(self, outcomes: list[Outcome]) -> None:
        headings, *rows = table(outcomes)
        self.summary.setText(totals(outcomes))
        self.table.setColumnCount(len(headings))
        self.table.setRowCount(len(rows))
        self.table.setHorizontalHeaderLabels(headings)
        for number, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                self.table.setItem(number, column, QTableWidgetItem(cell))
        self.table.resizeColumnsToContents()


def _report_bug(outcomes: list[Outcome]) -> None:
    bugs = [outcome.error for outcome in outcomes if outcome.error and is_bug(outcome.error)]
    if bugs:
        report_error(bugs[0])  # the table names the others


def _folder(tooltip: str) -> widgets.FileEdit:
    return widgets.FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, tooltip=tooltip)


def _described(settings: DenoiseSettings, output_type: str) -> str:
    parts = [
        f"Model: {getattr(settings.model, 'name', settings.model)}",
        f"Strength: {settings.strength:g}",
        f"Neighbours: {POOLS[settings.pool].lower()}",
        f"Motion: {'followed' if settings.align else 'not followed'}",
        f"Stabilised: {'yes' if settings.stabilise else 'no'}",
        f"Axes: {settings.axes or 'as each file says'}",
        f"Noise: {'measured' if settings.noise is None else 'known values'}",
        f"Dark frames: {getattr(settings.dark, 'name', 'none')}",
        f"Output: {OUTPUT_TYPES[output_type].lower()}",
    ]
    return ". ".join(parts) + "."
