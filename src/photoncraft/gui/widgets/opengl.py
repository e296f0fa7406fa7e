"""A guard against a crash of napari 0.10 after a layer is deleted."""

from functools import partial

import napari
from qtpy.QtOpenGLWidgets import QOpenGLWidget


def guard_removals(viewer: napari.Viewer, canvas: QOpenGLWidget) -> None:
    """Make the canvas's OpenGL context the current one whenever a layer is about to go.

    napari frees a layer's programs and buffers at once, in whichever context is current. After
    any repaint that is the one in which Qt composes the window, and the next draw can crash.
    """
    make_current = partial(_make_current, canvas)
    removing = viewer.layers.events.removing
    removing.connect(make_current)
    canvas.destroyed.connect(lambda: removing.disconnect(make_current))


def _make_current(canvas: QOpenGLWidget, _: object) -> None:
    canvas.makeCurrent()
