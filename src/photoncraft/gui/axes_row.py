"""A drop-down for each axis."""

from magicgui.widgets import ComboBox
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QGridLayout, QWidget

from photoncraft.data.axes import MEANINGS, Layout
from photoncraft.gui.controls import native

PER_ROW = 4


class AxesRow(QWidget):
    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.boxes: list[ComboBox] = []
        self.letters, self.grid = "", QGridLayout(self)
        self.grid.setContentsMargins(0, 0, 0, 0)
        self.grid.setSpacing(3)

    def show_layout(self, layout: Layout | None) -> None:
        for box in self.boxes:
            box.native.hide()
            box.native.deleteLater()
        self.boxes, self.letters = [], layout.axes if layout else ""
        for axis, (letter, length) in enumerate(
            zip(self.letters, layout.shape if layout else (), strict=True)
        ):
            meanings = MEANINGS | {letter if letter not in MEANINGS else "Q": "other"}
            tooltip = f"What the axis of length {length} is. Time is pooled; channels and other planes never mix."
            box = ComboBox(
                choices=[(word, key) for key, word in meanings.items()],
                value=letter,
                tooltip=tooltip,
            )
            box.changed.connect(lambda new, axis=axis: self._choose(axis, new))
            self.grid.addWidget(native(box), *divmod(axis, PER_ROW))
            self.boxes.append(box)

    def _choose(self, axis: int, letter: str) -> None:
        """An axis that already has this meaning takes the old one in exchange."""
        letters = [
            self.letters[axis] if old == letter and letter in MEANINGS else old
            for old in self.letters
        ]
        letters[axis] = letter
        self.letters = "".join(letters)
        for box, new in zip(self.boxes, letters, strict=True):
            with box.changed.blocked():
                box.value = new
        self.chosen.emit(self.letters)
