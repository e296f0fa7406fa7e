"""Apply the Denoise dock's settings to a folder."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from magicgui import widgets
from magicgui.types import FileDialogMode
from napari.utils.notifications import show_error
from qtpy.QtWidgets import QDialog, QTableWidget, QTableWidgetItem, QVBoxLayout, QWidget

from photoncraft.batch.summary import Outcome, table, totals
from photoncraft.gui.controls import ProgressRow, button, form, text
from photoncraft.gui.workers import Worker
from photoncraft.progress import Task


class BatchDialog(QDialog):
    def __init__(self, parent: QWidget, options: Callable[[], dict[str, Any]]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Apply to a folder")
        self.options, self.lane = options, Worker(self)
        self.source = widgets.FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY,
            tooltip="Every image in this folder and the folders in it is denoised.",
        )
        self.target = widgets.FileEdit(
            mode=FileDialogMode.EXISTING_DIRECTORY,
            tooltip="Results go here. Finished files are skipped on a rerun.",
        )
        self.dark = widgets.FileEdit(
            tooltip="Optional: frames taken without light, to take off hot pixels and columns."
        )
        formats = [
            ("Like the input", "auto"),
            ("ImageJ TIFF", "tiff"),
            ("OME-TIFF", "ome-tiff"),
            ("OME-Zarr", "ome-zarr"),
        ]
        self.format = widgets.ComboBox(choices=formats, tooltip="Fiji and suite2p open TIFF.")
        dtypes = [("32-bit float", "float32"), ("Like the input (rounded)", "input")]
        self.dtype = widgets.ComboBox(
            choices=dtypes, tooltip="Rounding saves space, but loses fractions of a count."
        )
        self.shared = widgets.CheckBox(
            text="One noise model for all files",
            tooltip="Treats control and treated samples alike.",
        )
        self.report = widgets.CheckBox(
            text="Write a report for each file",
            tooltip="An HTML page of checks beside each result.",
        )
        self.start = button(
            "Denoise all", "Use the dock's model, strength and neighbouring frames.", self._start
        )
        self.summary, self.table = text(), QTableWidget()
        self.table.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        paths = {
            "Input folder": self.source,
            "Output folder": self.target,
            "Dark frames": self.dark,
        }
        layout = QVBoxLayout(self)
        layout.addWidget(form(paths | {"Format": self.format, "Pixel type": self.dtype}))
        for part in (
            self.shared.native,
            self.report.native,
            self.start.native,
            ProgressRow(self.lane),
            self.summary,
            self.table,
        ):
            layout.addWidget(part)
        self.resize(760, 480)
        self.lane.busy_changed.connect(self.start.native.setDisabled)

    def _start(self) -> None:
        source, target, dark = (
            edit.line_edit.value for edit in (self.source, self.target, self.dark)
        )
        if not (source and target):
            show_error("Choose an input folder and an output folder first.")
            return
        settings = {
            "shared_noise": self.shared.value,
            "dtype": self.dtype.value,
            "format": self.format.value,
            "report": self.report.value,
        }
        self.lane.start(
            _running(Path(source), Path(target), dark, self.options(), settings), self._show
        )

    def _show(self, outcomes: list[Outcome]) -> None:
        headings, *rows = table(outcomes)
        self.summary.setText(totals(outcomes))
        self.table.setColumnCount(len(headings))
        self.table.setRowCount(len(rows))
        self.table.setHorizontalHeaderLabels(headings)
        for number, cells in enumerate(rows):
            for at, cell in enumerate(cells):
                self.table.setItem(number, at, QTableWidgetItem(cell))
        self.table.resizeColumnsToContents()


def _running(
    source: Path, target: Path, dark: str, options: dict[str, Any], settings: dict[str, Any]
) -> Task[list[Outcome]]:
    from photoncraft.batch.run import Batch
    from photoncraft.io.reading import read

    return (
        yield from Batch(
            [source], target, options | {"dark": read(dark) if dark else None}, **settings
        ).run()
    )
