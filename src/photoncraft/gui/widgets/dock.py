"""What all docks have in common."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeAlias

import napari
from napari.utils.events import EventEmitter
from psygnal import SignalInstance
from qtpy.QtCore import QEvent, Qt
from qtpy.QtOpenGLWidgets import QOpenGLWidget
from qtpy.QtWidgets import QDockWidget, QMainWindow, QScrollArea, QVBoxLayout
from superqt.utils import QSignalDebouncer

from photoncraft.gui.state import session_of
from photoncraft.gui.widgets.controls import Part, column
from photoncraft.gui.widgets.interpreter import keep_responsive
from photoncraft.gui.widgets.opengl import guard_removals
from photoncraft.gui.workers import Worker

Emitter: TypeAlias = EventEmitter | SignalInstance
Handler: TypeAlias = Callable[..., object]
PLUGIN = "napari-photoncraft"
LEAST_WIDTH = 370  # pixels: leaves a 13-inch screen room for the image


class Themed(Protocol):
    """A widget that napari's style sheet does not reach."""

    def use_theme(self, theme: str) -> None:
        """Take a napari theme's colours."""


class Dock(QScrollArea):
    """Scrolls on a small screen, and lets go of the viewer when it is removed."""

    title = ""  # on its tab

    def __init__(self, viewer: napari.Viewer) -> None:
        super().__init__()
        # napari hands plugins a proxy, whose layers could not be told apart by identity.
        self.viewer: napari.Viewer = getattr(viewer, "__wrapped__", viewer)
        self.session = session_of(self.viewer)
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(LEAST_WIDTH)
        self._listening: list[tuple[Emitter, Handler]] = []
        self._debouncers: dict[Handler, QSignalDebouncer] = {}
        self.destroyed.connect(partial(_disconnect, self._listening))

    def lay_out(self, *parts: Part) -> None:
        """Stack the parts. Spare height goes to those that expand, such as plots, else below."""
        self.body = column(*parts)
        layout = self.body.layout()
        assert isinstance(layout, QVBoxLayout)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.setWidget(self.body)

    def listen(self, emitter: Emitter, handler: Handler) -> None:
        """Connect to something that outlives the dock, until the dock is removed."""
        emitter.connect(handler)
        self._listening.append((emitter, handler))

    def stop_listening(self, emitter: Emitter, handler: Handler) -> None:
        """Undo `listen`."""
        if (emitter, handler) in self._listening:
            self._listening.remove((emitter, handler))
            emitter.disconnect(handler)

    def follow_layers(self, handler: Handler) -> None:
        """Hear of every layer that is added, removed or renamed."""
        events = self.viewer.layers.events
        for emitter in (events.inserted, events.removed, events.renamed):
            self.listen(emitter, handler)

    def follow_theme(self, *parts: Themed) -> None:
        """Keep these parts in the viewer's theme."""

        def apply(_: object = None) -> None:
            for part in parts:
                part.use_theme(self.viewer.theme)

        self.listen(self.viewer.events.theme, apply)
        apply()

    def soon(self, method: Callable[[], object], milliseconds: int = 0) -> None:
        """Call a method once, when it has not been asked for again for this long.

        Layers must not be added or removed from within napari's own events on layers.
        """
        if method not in self._debouncers:
            debouncer = QSignalDebouncer(parent=self)
            debouncer.triggered.connect(method)
            self._debouncers[method] = debouncer
        self._debouncers[method].setTimeout(milliseconds)
        self._debouncers[method].throttle()

    def shut_down(self) -> None:
        """Stop all work, and leave the viewer alone from now on."""
        _disconnect(self._listening)
        for worker in self.findChildren(Worker):
            worker.cancel()
        self.remove_overlays()
        for debouncer in self._debouncers.values():
            debouncer.blockSignals(True)

    def remove_overlays(self) -> None:
        """Take away the layers that only this dock keeps up to date."""

    def find_canvas(self) -> QOpenGLWidget | None:
        """The viewer's canvas, once napari has put the dock into its window."""
        holder = self.parent()
        window = None if holder is None else holder.parent()
        centre = window.centralWidget() if isinstance(window, QMainWindow) else None
        return None if centre is None else centre.findChild(QOpenGLWidget)

    def _guard_canvas(self) -> None:
        """The guards outlast the dock."""
        canvas = self.find_canvas()
        if canvas is not None and not canvas.property("guarded"):
            canvas.setProperty("guarded", True)
            guard_removals(self.viewer, canvas)
            keep_responsive(self.viewer, canvas)

    def event(self, event: QEvent | None) -> bool:
        """Notice being put into a window, and being taken out."""
        assert event is not None
        is_moved = event.type() == QEvent.Type.ParentChange
        parent = self.parent()
        if event.type() == QEvent.Type.Close or (is_moved and parent is None):
            self.shut_down()
        elif is_moved and isinstance(parent, QDockWidget):
            parent.setWindowTitle(self.title)  # napari's "Denoise (Photoncraft)" is cut short
            self.soon(self._guard_canvas)
        return super().event(event)


def _disconnect(listening: list[tuple[Emitter, Handler]], _: object = None) -> None:
    while listening:
        emitter, handler = listening.pop()
        emitter.disconnect(handler)
