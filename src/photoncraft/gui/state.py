"""What the docks of one viewer know about its layers and models. Needs no Qt."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

from napari.components import LayerList, ViewerModel
from napari.experimental import link_layers
from napari.layers import Image, Layer
from napari.utils.events import Event
from psygnal import Signal

from photoncraft.data.lazy import IndexableArray
from photoncraft.errors import InputError
from photoncraft.gui.composite import Composite, find_composites
from photoncraft.gui.layer_data import KEY, new_tag
from photoncraft.gui.snapshot import Snapshot
from photoncraft.inference.selection import EVERYTHING, Selection
from photoncraft.io.formats import WRITTEN_SUFFIXES
from photoncraft.io.reading import read
from photoncraft.settings import DenoiseSettings

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.networks.model import Model

# What a denoised layer shares with its raw one, so that the two can be compared.
LOOK = (
    "colormap",
    "contrast_limits",
    "gamma",
    "blending",
    "opacity",
    "interpolation2d",
    "interpolation3d",
    "rendering",
    "attenuation",
    "iso_threshold",
)


@dataclass(frozen=True, eq=False)
class Provenance:
    """How a result or a preview came about. Positions are those of the whole raw stack."""

    name: str
    raw: Composite
    denoised: Mapping[Image, Image]  # for each raw layer that was denoised, the layer that shows it
    denoiser: Denoiser
    values: IndexableArray | None = None  # the stored result, in the stack's axes
    selection: Selection = EVERYTHING  # the part of the raw stack that `values` holds
    is_preview: bool = False


class Session:
    """The state that the docks share. There is one for each viewer."""

    model_added = Signal(object)
    results_changed = Signal()

    def __init__(self, layers: LayerList) -> None:
        self.layers = layers
        self.models: list[Model] = []  # retrained since napari started
        self.overlays: WeakSet[Layer] = WeakSet()  # previews and maps, which are never inputs
        self.results: list[Provenance] = []  # and the preview, newest first
        # The Denoise dock's while it is open. Retraining takes their known noise and dark frames.
        self.denoise_settings = DenoiseSettings()
        self._chosen_axes: WeakKeyDictionary[Image, str] = WeakKeyDictionary()
        self._raw_of: dict[Image, Image] = {}
        self._looked_up: WeakSet[Image] = WeakSet()
        layers.events.removed.connect(self._forget)

    def images(self) -> list[Composite]:
        """Every image in the viewer, from the bottom up."""
        layers = [layer for layer in self.layers if isinstance(layer, Image)]
        layers = [layer for layer in layers if layer not in self.overlays]
        for layer in layers:
            if layer not in self._looked_up:
                self._looked_up.add(layer)
                _tag_if_result(layer)
        return find_composites(layers)

    def raw_images(self) -> list[Composite]:
        """The images that can be denoised or trained on."""
        return [image for image in self.images() if not image.is_result]

    def chosen_axes(self, image: Composite) -> str | None:
        """The axes that the user chose for an image in the Denoise dock, if any."""
        axes = self._chosen_axes.get(image.first, "")
        return axes if len(axes) == len(image.shape) else None

    def choose_axes(self, image: Composite, axes: str) -> None:
        """Overrule an image's metadata and any guess, for all docks."""
        self._chosen_axes[image.first] = axes

    def snapshot(self, image: Composite) -> Snapshot:
        """An image's present state with its chosen axes, for a worker."""
        return image.snapshot(self.chosen_axes(image))

    def add_model(self, model: Model) -> None:
        """Offer a retrained model in every dock."""
        self.models.append(model)
        self.model_added.emit(model)

    def add_result(self, provenance: Provenance) -> None:
        """Make a result known, and let its layers stand in for the raw ones."""
        for raw, denoised in provenance.denoised.items():
            self.stand_in(denoised, raw)
        earlier = [other for other in self.results if other.denoised != provenance.denoised]
        self.results = [provenance, *earlier]
        self.results_changed.emit()

    def withdraw(self, provenance: Provenance) -> None:
        """Forget how layers came about, when they show something else. They still stand in."""
        self.results = [other for other in self.results if other is not provenance]
        self.results_changed.emit()

    def versions_of(self, raw: Image) -> list[Image]:
        """A raw layer, and then its results and its preview as they came."""
        return [raw, *(layer for layer, source in self._raw_of.items() if source is raw)]

    def stand_in(self, denoised: Image, raw: Image) -> None:
        """Show one in place of the other, once: additive layers, and volumes, would add up."""
        others = self.versions_of(raw)
        if denoised in others:
            return
        shown = [other for other in others if other.visible]
        denoised.visible = bool(shown)
        self._raw_of[denoised] = raw
        for other in shown:
            other.visible = False
        for name in LOOK:
            setattr(denoised, name, getattr(raw, name))
        link_layers([raw, denoised], LOOK)
        for layer in (raw, denoised):
            layer.events.visible.connect(self._keep_preview_alone)

    def _keep_preview_alone(self, event: Event) -> None:
        """A click on the eye of a preview, or of a layer under it, swaps the two."""
        layer = event.source
        versions = self.versions_of(self._raw_of.get(layer, layer))
        others = [other for other in versions if other is not layer]
        if not others:
            return
        is_preview = layer in self.overlays
        if layer.visible:
            for other in others:
                if other.visible and (is_preview or other in self.overlays):
                    other.visible = False
        elif is_preview and not any(other.visible for other in others):
            versions[0].visible = True

    def _forget(self, event: Event) -> None:
        layer = event.value
        raw = self._raw_of.pop(layer, None)
        if raw is not None and layer.visible and raw in self.layers:
            versions = self.versions_of(raw)
            if not any(version.visible for version in versions):
                versions[-1].visible = True
        self._raw_of = {shown: raw for shown, raw in self._raw_of.items() if raw is not layer}
        kept = [
            result
            for result in self.results
            if layer not in (*result.raw.layers, *result.denoised.values())
        ]
        if len(kept) < len(self.results):
            self.results = kept
            self.results_changed.emit()


def _tag_if_result(layer: Image) -> None:
    """Know a result that another reader opened, which drops its record."""
    path = layer.source.path
    if path is None or KEY in layer.metadata or Path(path).suffix.lower() not in WRITTEN_SUFFIXES:
        return
    with suppress(InputError):
        tag = new_tag(read(path))
        if tag.is_result:
            layer.metadata.update(tag.metadata())


_sessions: WeakKeyDictionary[ViewerModel, Session] = WeakKeyDictionary()


def session_of(viewer: ViewerModel) -> Session:
    """The state that this viewer's docks share."""
    if viewer not in _sessions:
        _sessions[viewer] = Session(viewer.layers)
    return _sessions[viewer]
