"""Small widgets and layouts that the docks share."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

from magicgui import widgets
from qtpy.QtCore import Qt
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

Part: TypeAlias = QWidget | widgets.Widget
SPACING = 5  # pixels between neighbouring controls


def native(part: Part) -> QWidget:
    """The Qt widget of a part."""
    widget = part.native if isinstance(part, widgets.Widget) else part
    if isinstance(widget, QComboBox):  # or a long layer name would widen the dock
        widget.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        widget.setMinimumContentsLength(4)
    return widget


def _filled(layout: QLayout, parts: Iterable[Part], holder: QWidget | None = None) -> QWidget:
    holder = holder or QWidget()
    holder.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(SPACING)
    for part in parts:
        layout.addWidget(native(part))
    return holder


def row(*parts: Part, holder: QWidget | None = None) -> QWidget:
    """Parts from left to right, in `holder` or in a new widget."""
    return _filled(QHBoxLayout(), parts, holder)


def column(*parts: Part, holder: QWidget | None = None) -> QWidget:
    """Parts from top to bottom, in `holder` or in a new widget."""
    return _filled(QVBoxLayout(), parts, holder)


def form(rows: Mapping[str, Part]) -> QWidget:
    """Parts from top to bottom, each after its label."""
    layout = QFormLayout()
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    holder = _filled(layout, ())
    for label, part in rows.items():
        layout.addRow(label, native(part))
    return holder


class Fold(QCollapsible):
    """Parts under a title that shows and hides them."""

    def __init__(self, title: str, tooltip: str, *parts: Part) -> None:
        # superqt's own arrows are black in any theme.
        super().__init__(expandedIcon=QIcon(), collapsedIcon=QIcon())
        self.toggleButton().setToolTip(tooltip)
        for layout in (self.layout(), self.content().layout()):
            assert layout is not None
            layout.setContentsMargins(0, 0, 0, 0)
        self.addWidget(column(*parts))
        self.set_title(title)
        self.toggled.connect(self._show_title)

    def set_title(self, title: str) -> None:
        """Change the words after the arrow."""
        self._title = title
        self._show_title(self.isExpanded())

    def _show_title(self, is_open: bool) -> None:
        arrow = "▾" if is_open else "▸"
        self.setText(f"{arrow} {self._title}")


def text(content: str = "", bold: bool = False) -> QLabel:
    """A label that wraps, and shows names as they are even if they look like HTML."""
    label = QLabel(content)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(40)
    if bold:
        label.setStyleSheet("font-weight: bold")
    return label


def show_text(label: QLabel, content: str) -> None:
    """Set a label's text, and hide the label if there is none."""
    label.setText(content)
    label.setVisible(bool(content))


def button(label: str, tooltip: str, action: Callable[[], object]) -> widgets.PushButton:
    """A button that calls `action` with no arguments."""
    control = widgets.PushButton(text=label, tooltip=tooltip)
    control.native.clicked.connect(lambda: action())
    return control


def set_quietly(control: widgets.bases.ValueWidget, value: object) -> None:
    """Show a value without it counting as the user's choice."""
    with control.changed.blocked():
        control.value = value


def ask_to_open(parent: QWidget, title: str, kinds: str) -> Path | None:
    """An existing file, or None if the user cancels."""
    chosen, _ = QFileDialog.getOpenFileName(parent, title, "", kinds)
    return Path(chosen) if chosen else None


def ask_to_save(parent: QWidget, title: str, name: str, kinds: str) -> Path | None:
    """Where to save, or None. The dialog itself asks before an existing file is chosen."""
    chosen, _ = QFileDialog.getSaveFileName(parent, title, name, kinds)
    return Path(chosen) if chosen else None


def copy_text(content: str) -> None:
    """Put text on the clipboard."""
    clipboard = QApplication.clipboard()
    assert clipboard is not None
    clipboard.setText(content)
