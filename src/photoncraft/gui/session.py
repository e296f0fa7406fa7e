"""What the docks know about layers and models, and share with each other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

import napari
from napari.layers import Image, Layer
from psygnal import Signal

from photoncraft.data.stack import Stack
from photoncraft.gui.layer_data import stack_from, with_calibration

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.networks.model import Model


@dataclass(frozen=True)
class Provenance:
    """How a result or a preview came about."""

    raw: Image
    denoiser: Denoiser
    is_preview: bool = False


class Session:
    """One for each viewer."""

    model_added = Signal(object)
    origins_changed = Signal()

    def __init__(self) -> None:
        self.models: list[Model] = []  # retrained or opened
        self.origins: WeakKeyDictionary[Layer, Provenance] = WeakKeyDictionary()
        self.chosen_axes: WeakKeyDictionary[Layer, str] = WeakKeyDictionary()
        self.aids: WeakSet[Layer] = WeakSet()  # previews and overlays, which are never inputs

    def add_model(self, model: Model) -> None:
        self.models.append(model)
        self.model_added.emit(model)

    def set_origin(self, layer: Layer, origin: Provenance) -> None:
        self.origins[layer] = origin
        self.origins_changed.emit()

    def inputs(self, viewer: napari.Viewer) -> list[Image]:
        return [
            layer for layer in viewer.layers if isinstance(layer, Image) and layer not in self.aids
        ]


_sessions: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()


def session_of(viewer: napari.Viewer) -> Session:
    return _sessions.setdefault(viewer, Session())


class Snapshot:
    """A layer's data and attributes, taken on the GUI thread for a worker to use."""

    def __init__(self, layer: Image, session: Session) -> None:
        self.data, self.path, self.axes = (
            layer.data,
            layer.source.path,
            session.chosen_axes.get(layer),
        )
        names = ("name", "multiscale", "rgb", "axis_labels", "scale", "units", "metadata")
        self.state = {name: getattr(layer, name) for name in names}

    def stack(self) -> Stack:
        return stack_from(self.data, self.state, self.path)

    def calibrated(self, stack: Stack, axes: str) -> Stack:
        return with_calibration(stack, axes, self.state)
