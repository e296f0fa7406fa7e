"""The noise fit, the camera's measured or known values, and dark frames."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyqtgraph as pg
from magicgui import widgets
from qtpy.QtWidgets import QWidget

from photoncraft.data.stack import Stack
from photoncraft.files import staged
from photoncraft.gui.docks.denoise.findings import channel_labels
from photoncraft.gui.docks.denoise.state import DenoiseState
from photoncraft.gui.widgets.controls import (
    ask_to_open,
    ask_to_save,
    button,
    column,
    form,
    row,
    set_quietly,
    text,
)
from photoncraft.gui.widgets.plots import BLUE, RED, Plot
from photoncraft.gui.workers import Worker, once
from photoncraft.io import formats
from photoncraft.io.reading import read
from photoncraft.noise.model import NoiseModel, to_json

COUNTS = "counts"
DATASHEET = "datasheet (e-/ADU, e-)"
LEAST_GAIN = 1e-12  # data scaled to 0-1 has gains far under a count


class NoisePanel(QWidget):
    """The fields show the measured values, which become known ones once they are edited."""

    def __init__(self, state: DenoiseState) -> None:
        super().__init__()
        self._state = state
        self._files = Worker(self)
        self._labels: list[str] = []
        self.channel = widgets.ComboBox(
            choices=lambda _: [(label, number) for number, label in enumerate(self._labels)],
            tooltip="The channel whose fit and values are shown.",
        )
        tooltip = "Measured noise against brightness, and the line in use."
        self.plot = Plot("Mean (counts)", "Variance", 105, tooltip)
        self._points = self.plot.plot(
            pen=None, symbol="o", symbolSize=5, symbolBrush=BLUE, symbolPen=None
        )
        self._fit = self.plot.plot(pen=RED)
        heading = row(text("Camera and noise", bold=True), self.channel)
        column(heading, self.plot, *self._known_part(), self._dark_part(), holder=self)
        self.channel.changed.connect(self._show_values)
        state.measured_changed.connect(self._show_channels)
        state.settings_changed.connect(self._show_values)
        self._show_channels()

    def _known_part(self) -> list[QWidget]:
        self.is_known = widgets.CheckBox(
            text="Use known values",
            tooltip="Keep these values for other images too. Editing one ticks this.",
        )
        self.unit = widgets.ComboBox(
            choices=[COUNTS, DATASHEET],
            tooltip="Datasheets give e-/ADU, and read noise in electrons.",
        )
        self.gain = _number(LEAST_GAIN, "Counts for each photon, or electrons for each count.")
        self.offset = _number(None, "The counts with no light. Measured, it includes read noise.")
        self.read_noise = _number(0, "The noise with no light, in counts or in electrons.")
        self.to_all = button("Use for all channels", "For one camera.", self._use_for_all)
        self.save = button("Save values…", "As a file for --noise.", self._save)
        titled = {"Gain": self.gain, "Zero level": self.offset, "Read noise": self.read_noise}
        self._fields = row(*(column(text(title), field) for title, field in titled.items()))
        self._actions = row(self.to_all, self.save)
        self.is_known.changed.connect(self._use_known)
        self.unit.changed.connect(self._show_values)
        for field in (self.gain, self.offset, self.read_noise):
            field.sigValueChanged.connect(self._edit)
        return [row(self.is_known, self.unit), self._fields, self._actions]

    def _dark_part(self) -> QWidget:
        tooltip = "Frames taken without light, to take off hot pixels and the camera's pattern."
        self.dark = button("", tooltip, self._open_dark)
        self.no_dark = button("Clear", "Use no dark frames.", lambda: self._use_dark(None))
        self.no_dark.max_width = 60
        return form({"Dark frames": row(self.dark, self.no_dark)})

    def _measured(self) -> tuple[NoiseModel, ...]:
        measured = self._state.measured
        return () if measured is None else measured.detector.noise

    def _in_use(self) -> list[NoiseModel]:
        """A model for each channel of the image, as the start for known values."""
        known = self._state.settings.noise
        if not isinstance(known, tuple):
            # Correlation belongs to the microscope, so it stays. The rest describes one image.
            return [
                replace(noise, typical_level=None, saturation=None, measured=())
                for noise in self._measured()
            ]
        return list(known * len(self._measured()) if len(known) == 1 else known)

    def _use(self, noise: list[NoiseModel] | None) -> None:
        self._state.update(replace(self._state.settings, noise=noise))

    def _use_known(self, is_known: bool) -> None:
        self._use(self._in_use() if is_known else None)

    def _edit(self, _: object) -> None:
        make = NoiseModel if self.unit.value == COUNTS else NoiseModel.from_datasheet
        typed = make(self.gain.value(), self.offset.value(), self.read_noise.value())
        noise = self._in_use()
        noise[self.channel.value] = replace(
            noise[self.channel.value],
            gain=typed.gain,
            offset=typed.offset,
            read_noise=typed.read_noise,
        )
        self._use(noise)

    def _use_for_all(self) -> None:
        self._use([self._in_use()[self.channel.value]])

    def _save(self) -> None:
        path = ask_to_save(self, "Save the camera values", "noise.json", "JSON (*.json)")
        if path is not None:
            content = to_json(self._in_use())
            self._files.start(once(lambda: _write_text(path, content)))

    def _open_dark(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in formats.SUFFIXES)
        path = ask_to_open(self, "Open dark frames", f"Images ({patterns})")
        if path is not None:
            self._files.start(once(lambda: read(path)), self._use_dark)

    def _use_dark(self, dark: Stack | None) -> None:
        self._state.update(replace(self._state.settings, dark=dark))

    def _show_channels(self) -> None:
        measured = self._state.measured
        self._labels = [] if measured is None else channel_labels(measured.stack, measured.layout)
        with self.channel.changed.blocked():
            self.channel.reset_choices()
        self.channel.native.setVisible(len(self._labels) > 1)
        self.to_all.native.setVisible(len(self._labels) > 1)
        self._show_values()

    def _show_values(self) -> None:
        settings = self._state.settings
        is_known = settings.noise is not None
        is_measured = self._state.measured is not None
        set_quietly(self.is_known, is_known)
        self.is_known.enabled = is_measured or is_known
        self._fields.setVisible(is_measured)
        self.plot.setVisible(is_measured)
        self._actions.setVisible(is_known and is_measured)
        self.dark.text = "Open…" if settings.dark is None else _short(settings.dark)
        self.no_dark.enabled = settings.dark is not None
        if is_measured:
            channel = self.channel.value
            self._show_noise(self._measured()[channel], self._in_use()[channel])
        else:
            self._points.clear()
            self._fit.clear()

    def _show_noise(self, measured: NoiseModel, used: NoiseModel) -> None:
        levels, variances = np.reshape(sorted(measured.measured), (-1, 2)).T
        self._points.setData(levels, variances)
        self._fit.setData(levels, used.variance(levels))
        is_counts = self.unit.value == COUNTS
        values = {
            self.gain: used.gain if is_counts else 1 / used.gain,
            self.offset: used.offset,
            self.read_noise: used.read_noise if is_counts else used.read_noise / used.gain,
        }
        for field, value in values.items():
            field.blockSignals(True)
            field.setValue(value)
            field.blockSignals(False)


def _number(lowest: float | None, tooltip: str) -> pg.SpinBox:
    """Qt's own spin box has a fixed number of decimals."""
    box = pg.SpinBox(
        value=1, bounds=(lowest, None), dec=True, step=0.01, minStep=0.01, compactHeight=False
    )
    box.setOpts(decimals=5)
    box.setButtonSymbols(box.ButtonSymbols.NoButtons)
    box.setStyleSheet("min-width: 40px")
    box.setToolTip(tooltip)
    return box


def _short(dark: object) -> str:
    """The name of dark frames, as a button can show it."""
    return getattr(dark, "name", "")[-24:].replace("&", "&&")


def _write_text(path: Path, content: str) -> None:
    with staged(path, overwrite=True) as draft:
        draft.write_text(content, "utf-8")
