"""One line on the noise, with its fit and the camera's known values folded under it."""

from collections.abc import Callable

import numpy as np
from magicgui import widgets
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QWidget

from photoncraft.gui.controls import button, column, folded, form, text
from photoncraft.gui.plots import BLUE, RED, Plot
from photoncraft.noise.model import NoiseModel

COUNTS, DATASHEET = "counts", "datasheet (e-/ADU, e-)"


def _number(value: float, lowest: float, tooltip: str) -> widgets.FloatSpinBox:
    box = widgets.FloatSpinBox(value=value, min=lowest, max=1e6, step=0.001, tooltip=tooltip)
    box.native.setKeyboardTracking(False)
    return box


class NoisePanel(QWidget):
    changed = Signal()

    def __init__(self, open_retraining: Callable[[], object]) -> None:
        super().__init__()
        self.line = text()
        self.offer = button(
            "Retrain for this noise…",
            "Correlated noise is removed better after retraining.",
            open_retraining,
        )
        self.plot = Plot(
            "Mean (counts)",
            "Variance",
            150,
            "Measured noise against brightness, and the line in use.",
        )
        self.points, self.fit = (
            self.plot.plot(pen=None, symbol="o", symbolSize=5, symbolBrush=BLUE, symbolPen=None),
            self.plot.plot(pen=RED),
        )
        self.is_known = widgets.CheckBox(
            text="Use known camera values", tooltip="In place of those measured from the data."
        )
        self.unit = widgets.ComboBox(
            choices=[COUNTS, DATASHEET],
            tooltip="Datasheets give e-/ADU, and read noise in electrons.",
        )
        self.gain = _number(
            1, 0.001, "Counts for each photon, or the datasheet's electrons for each count."
        )
        self.offset = _number(0, -1e6, "The counts with no light.")
        self.read_noise = _number(0, 0, "The noise with no light, in counts or in electrons.")
        self.fields = form(
            {
                "Units": self.unit,
                "Gain": self.gain,
                "Offset": self.offset,
                "Read noise": self.read_noise,
            }
        )
        self.fields.setEnabled(False)
        self.details = folded(
            "Noise fit and camera values",
            "How the noise was measured.",
            self.plot,
            self.is_known,
            self.fields,
        )
        column(self.line, self.offer, self.details, holder=self)
        self.offer.hide()
        self.is_known.native.toggled.connect(self.fields.setEnabled)
        for control in (self.is_known, self.unit, self.gain, self.offset, self.read_noise):
            control.changed.connect(lambda: self.changed.emit())

    def known(self) -> NoiseModel | None:
        make = NoiseModel if self.unit.value == COUNTS else NoiseModel.from_datasheet
        return (
            make(self.gain.value, self.offset.value, self.read_noise.value)
            if self.is_known.value
            else None
        )

    def show_message(self, message: str) -> None:
        self.line.setText(message)
        self.offer.hide()
        self.points.clear()
        self.fit.clear()

    def show_noise(self, measured: NoiseModel, channel: str, can_retrain: bool) -> None:
        used = self.known() or measured
        words = f"{channel}: {used}" if channel else str(used)
        self.line.setText(words[0].upper() + words[1:] + ".")
        self.offer.visible = can_retrain and measured.is_correlated
        levels, variances = np.reshape(sorted(measured.measured), (-1, 2)).T
        self.points.setData(levels, variances)
        self.fit.setData(levels, used.variance(levels))
