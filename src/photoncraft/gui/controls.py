"""Widgets and layout that the docks share."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
from magicgui import widgets
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import (
    QApplication,
    QComboBox,
    QFileDialog,
    QFormLayout,
    QHBoxLayout,
    QLabel,
    QProgressBar,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from photoncraft.gui.session import session_of
from photoncraft.gui.workers import Worker
from photoncraft.progress import Progress


def native(widget: Any) -> QWidget:
    qt = getattr(widget, "native", widget)
    if isinstance(qt, QComboBox):  # or a long layer name would widen the dock
        qt.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        qt.setMinimumContentsLength(4)
    return qt


def _filled(layout: Any, parts: tuple[Any, ...], holder: QWidget | None = None) -> QWidget:
    holder = holder or QWidget()
    holder.setLayout(layout)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(5)
    for part in parts:
        layout.addWidget(native(part))
    return holder


def row(*parts: Any) -> QWidget:
    return _filled(QHBoxLayout(), parts)


def column(*parts: Any, holder: QWidget | None = None) -> QWidget:
    return _filled(QVBoxLayout(), parts, holder)


def form(rows: dict[str, Any]) -> QWidget:
    holder = _filled(layout := QFormLayout(), ())
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for label, widget in rows.items():
        layout.addRow(label, native(widget))
    return holder


def folded(title: str, tooltip: str, *parts: Any) -> QCollapsible:
    # superqt's own arrows are black in any theme.
    section = QCollapsible(f"▸ {title}", expandedIcon=QIcon(), collapsedIcon=QIcon())
    section.toggled.connect(lambda is_open: section.setText(f"{'▾' if is_open else '▸'} {title}"))
    section.toggleButton().setToolTip(tooltip)
    for layout in (section.layout(), section.content().layout()):
        assert layout is not None
        layout.setContentsMargins(0, 0, 0, 0)
    section.addWidget(column(*parts))
    return section


def text(content: str = "", bold: bool = False) -> QLabel:
    """A label that wraps, and shows names as they are even if they look like HTML."""
    label = QLabel(content)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(True)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setMinimumWidth(40)
    label.setStyleSheet("font-weight: bold" if bold else "")
    return label


def button(label: str, tooltip: str, action: Callable[[], object]) -> widgets.PushButton:
    control = widgets.PushButton(text=label, tooltip=tooltip)
    control.native.clicked.connect(lambda: action())
    return control


def ask_to_save(parent: QWidget, title: str, name: str, kinds: str) -> Path | None:
    """The dialog itself asks before an existing file is chosen."""
    chosen = QFileDialog.getSaveFileName(parent, title, name, kinds)[0]
    return Path(chosen) if chosen else None


def copy_text(content: str) -> None:
    clipboard = QApplication.clipboard()
    assert clipboard is not None
    clipboard.setText(content)


class ProgressRow(QWidget):
    """A lane's progress with the time left, and a button to end it. Hidden while the lane is idle."""

    def __init__(
        self, lane: Worker, label: str = "Cancel", action: Callable[[], object] | None = None
    ) -> None:
        super().__init__()
        self.bar, self.started = QProgressBar(), 0.0
        self.button = button(label, "Stop what is running.", action or lane.cancel)
        self.button.native.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.words = text()
        column(row(self.bar, self.button), self.words, holder=self)
        self.bar.setTextVisible(False)
        self.hide()
        lane.busy_changed.connect(self._reset)
        lane.progressed.connect(self._show)

    def _reset(self, is_busy: bool) -> None:
        self.setVisible(is_busy)
        self._show(Progress("Starting", 0, 0))

    def _show(self, progress: Progress) -> None:
        if not progress.fraction or 1000 * progress.fraction < self.bar.value():
            self.started = time.monotonic()
        self.bar.setMaximum(1000 if progress.total else 0)
        self.bar.setValue(int(1000 * progress.fraction))
        elapsed, left = time.monotonic() - self.started, ""
        if elapsed > 1 and progress.fraction:
            seconds = elapsed * (1 / progress.fraction - 1)
            left = f", {seconds:.0f} s left" if seconds < 100 else f", {seconds / 60:.0f} min left"
        self.words.setText(progress.label + left)


class Dock(QScrollArea):
    """Scrolls on a small screen, and lets go of the viewer when it is removed."""

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        self.viewer: napari.Viewer = getattr(
            viewer, "__wrapped__", viewer
        )  # layers are told apart by identity
        self.session = session_of(self.viewer)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(370)
        self._listening: list[tuple[Any, Callable[..., object]]] = []
        self._due: dict[Callable[[], object], None] = {}
        self._idle = QTimer(self)
        self._idle.setSingleShot(True)
        self._idle.timeout.connect(self._catch_up)
        self.destroyed.connect(lambda _=None, listening=self._listening: _disconnect(listening))

    def lay_out(self, *parts: Any) -> None:
        self.body = _filled(layout := QVBoxLayout(), parts)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.addStretch()
        self.setWidget(self.body)

    def listen(self, signal: Any, handler: Callable[..., object]) -> None:
        signal.connect(handler)
        self._listening.append((signal, handler))

    def follow_layers(self, handler: Callable[..., object]) -> None:
        events = self.viewer.layers.events
        for signal in (events.inserted, events.removed, events.renamed):
            self.listen(signal, handler)

    def follow_theme(self, *plots: Any) -> None:
        def apply(_: object = None) -> None:
            for plot in plots:
                plot.use_theme(self.viewer.theme)

        self.listen(self.viewer.events.theme, apply)
        apply()

    def soon(self, action: Callable[[], object]) -> None:
        """Once Qt is idle, and once however often it is asked for until then."""
        self._due[action] = None
        self._idle.start()

    def _catch_up(self) -> None:
        while self._due:
            action = next(iter(self._due))
            del self._due[action]
            action()

    def shut_down(self) -> None:
        _disconnect(self._listening)
        self._due.clear()
        for lane in self.findChildren(Worker):
            lane.cancel()
        self.remove_aids()

    def remove_aids(self) -> None:
        """Take away the previews and overlays that only this dock keeps up to date."""

    def event(self, event: Any) -> bool:
        if event.type() == event.Type.Close or (
            event.type() == event.Type.ParentChange and self.parent() is None
        ):
            self.shut_down()
        return super().event(event)


def _disconnect(listening: list[tuple[Any, Callable[..., object]]]) -> None:
    while listening:
        signal, handler = listening.pop()
        signal.disconnect(handler)
