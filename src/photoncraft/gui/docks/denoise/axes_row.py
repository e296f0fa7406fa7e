"""A drop-down for each axis."""

from functools import partial

from magicgui.widgets import ComboBox
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QGridLayout, QSizePolicy, QWidget

from photoncraft.data.axes import MEANINGS, Layout
from photoncraft.gui.widgets.controls import set_quietly

PER_ROW = 4
NARROW = "QComboBox { min-width: 30px; padding: 3px 0 3px 4px }"  # or four would not fit
UNRELATED = "Q"  # the letter for planes that have nothing to do with each other


class AxesRow(QWidget):
    """Emits all the letters whenever the user changes one."""

    chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.boxes: list[ComboBox] = []
        self.letters = ""
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(3)

    def show_layout(self, layout: Layout | None) -> None:
        """Show these axes, or none."""
        for box in self.boxes:
            box.native.hide()
            box.native.deleteLater()
        for column in range(PER_ROW):
            self._grid.setColumnStretch(column, 0)
        self.boxes = []
        self.letters = ""
        if layout is None:
            return
        self.letters = layout.axes
        for axis, letter in enumerate(layout.axes):
            box = _box(letter, layout.shape[axis])
            box.changed.connect(partial(self._choose, axis))
            box.native.setStyleSheet(NARROW)
            box.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            self._grid.addWidget(box.native, *divmod(axis, PER_ROW))
            self._grid.setColumnStretch(axis % PER_ROW, 2 if letter in "YX" else 3)
            self.boxes.append(box)

    def _choose(self, axis: int, letter: str) -> None:
        """An axis that already has this meaning takes the old one in exchange."""
        letters = list(self.letters)
        if letter in MEANINGS and letter in letters:
            old = letters[axis]
            letters[letters.index(letter)] = old if old in MEANINGS else UNRELATED
        letters[axis] = letter
        self.letters = "".join(letters)
        for box, new in zip(self.boxes, letters, strict=True):
            set_quietly(box, new if new in box.choices else box.choices[-1])
        self.chosen.emit(self.letters)


def _box(letter: str, length: int) -> ComboBox:
    other = UNRELATED if letter in MEANINGS else letter
    meanings = MEANINGS | {other: "other"}
    return ComboBox(
        choices=[(word, key) for key, word in meanings.items()],
        value=letter,
        tooltip=f"What the axis of length {length} is. Time is pooled, and channels never mix.",
    )
