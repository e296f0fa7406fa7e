"""Keeping Python itself from stalling the window: its garbage collector, and its lock."""

import gc
import math
import sys

import napari
import numpy as np
from napari.layers import Layer
from napari.utils.events import Event
from qtpy.QtCore import QObject, QTimer

from photoncraft.gui.state import session_of

# Qt gives up the GIL hundreds of times in one repaint, and by default waits 5 ms to get it back.
SWITCH_SECONDS = 0.0005
OLDEST_GENERATION = 2
SMALL_BYTES = 2**26  # of an overlay that may wait to be freed
LETTING_GO_MILLISECONDS = 500  # until the docks and their workers have dropped a deleted layer


class _Freezer:
    """Sets aside what imports leave behind, after the first collection that it survives."""

    def __init__(self) -> None:
        self._modules = len(sys.modules)

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        is_full = phase == "stop" and info["generation"] == OLDEST_GENERATION
        if is_full and len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            gc.freeze()


def keep_responsive(viewer: napari.Viewer, owner: QObject) -> None:
    """Shorten Python's pauses for as long as `owner` lives.

    A full collection stops all threads, for a third of a second once torch and numba are loaded,
    and napari asks for one whenever a layer goes. So long-lived objects are frozen out of it.
    Layers hold cycles and may be frozen too, so all is looked at again once one is deleted.
    """
    overlays = session_of(viewer).overlays
    freezer = _Freezer()
    interval = sys.getswitchinterval()
    timer = QTimer(owner)
    timer.setSingleShot(True)
    timer.timeout.connect(_collect_all)

    def free_soon(event: Event) -> None:
        if event.value not in overlays or _held_bytes(event.value) > SMALL_BYTES:
            timer.start(LETTING_GO_MILLISECONDS)

    def restore() -> None:
        removed.disconnect(free_soon)
        gc.callbacks.remove(freezer)
        gc.unfreeze()
        sys.setswitchinterval(max(interval, sys.getswitchinterval()))

    removed = viewer.layers.events.removed
    removed.connect(free_soon)
    owner.destroyed.connect(restore)
    gc.callbacks.append(freezer)
    gc.freeze()
    sys.setswitchinterval(SWITCH_SECONDS)


def _collect_all() -> None:
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def _held_bytes(layer: Layer) -> int:
    """The memory of an overlay's data, which may be repeated along some axes at no cost."""
    data = np.asarray(layer.data)
    stored = [length for length, stride in zip(data.shape, data.strides, strict=True) if stride]
    return data.itemsize * math.prod(stored)
