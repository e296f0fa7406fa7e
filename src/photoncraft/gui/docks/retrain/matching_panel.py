"""Choosing the images to retrain on, the starting model, and how matches are sought."""

from magicgui import widgets
from napari.layers import Layer
from napari.utils.events import Event
from qtpy.QtWidgets import QSpinBox, QVBoxLayout, QWidget

from photoncraft.gui.composite import Composite
from photoncraft.gui.docks.retrain.state import RetrainState
from photoncraft.gui.widgets.controls import Part, button, column, form, text
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.model_picker import ModelPicker
from photoncraft.training.patchcraft.settings import DEFAULT_COUNT, LIMITS, RetrainSettings

INTRODUCTION = (
    "Retraining fits the model to your microscope's noise, with no clean images. Each crop of a "
    "frame gets a target that is stitched from matching patches of the frames around it."
)
LIST_HEIGHT = 130  # pixels
TOOLTIPS = {
    "patch": "n: the side of the patches that are matched. Correlated noise needs larger ones.",
    "box": "B: the side of the square in which a patch is sought. Fast motion needs a larger one.",
    "burst": "A frame and the neighbours that its patches are sought in.",
}


class AutomaticBox(QSpinBox):
    """A setting that is chosen from the data at its lowest value, which magicgui cannot name."""

    def __init__(self, name: str) -> None:
        super().__init__()
        lowest, highest = LIMITS[name]
        self.setRange(lowest - 1, highest)
        self.setValue(self.minimum())
        self.setToolTip(TOOLTIPS[name])
        self.show_automatic(None)

    @property
    def chosen(self) -> int | None:
        """The user's value, if any."""
        return None if self.value() == self.minimum() else self.value()

    def show_automatic(self, value: int | None) -> None:
        """Say what the data gave."""
        self.setSpecialValueText("auto" if value is None else f"auto ({value})")


class MatchingPanel(QWidget):
    """Until something is matched, the choice follows the image that was opened last."""

    def __init__(self, dock: Dock, state: RetrainState) -> None:
        super().__init__()
        self._state = state
        self._session = dock.session
        self.images = widgets.Select(
            choices=self._image_choices,
            tooltip="Noisy time-lapses from one microscope. Ctrl-click to pick several.",
        )
        self.images.native.setFixedHeight(LIST_HEIGHT)
        self.model = ModelPicker(dock, "The model that training starts from.")
        self.patch = AutomaticBox("patch")
        self.box = AutomaticBox("box")
        self.burst = AutomaticBox("burst")
        fewest, most = LIMITS["count"]
        self.count = widgets.SpinBox(
            value=DEFAULT_COUNT, min=fewest, max=most, step=500, tooltip="How many pairs to make."
        )
        self.find_matches = button(
            "Find matches",
            "Make training pairs, with the Denoise dock's known values and dark frames.",
            self._find,
        )
        fields: dict[str, Part] = {
            "Start from": self.model.box,
            "Patch size n": self.patch,
            "Search box B": self.box,
            "Burst length": self.burst,
            "Pairs": self.count,
        }
        heading = text("Time-lapses to learn from", bold=True)
        parts = (text(INTRODUCTION), heading, self.images, form(fields), self.find_matches)
        layout = column(*parts, holder=self).layout()
        assert isinstance(layout, QVBoxLayout)
        layout.addStretch(1)
        state.matches_changed.connect(self._show_automatic)
        dock.follow_layers(self._layers_changed)
        self._offer_images(dock.viewer.layers.selection.active)

    def settings(self) -> RetrainSettings:
        """As the controls stand, with the camera that the Denoise dock was told of."""
        return RetrainSettings(
            model=self.model.value,
            noise=self._session.denoise_settings.noise,
            dark=self._session.denoise_settings.dark,
            count=self.count.value,
            patch=self.patch.chosen,
            box=self.box.chosen,
            burst=self.burst.chosen,
        )

    def _find(self) -> None:
        self._state.find_matches(self.images.value, self.settings())

    def _image_choices(self, _: object = None) -> list[tuple[str, Composite]]:
        return [(image.name, image) for image in self._session.raw_images()]

    def _layers_changed(self, event: Event) -> None:
        self._state.forget_closed_images()
        self._offer_images(event.value if event.type == "inserted" else None)

    def _offer_images(self, newcomer: Layer | None) -> None:
        chosen = self.images.value
        self.images.reset_choices()
        offered = self._session.raw_images()
        if not self._state.images:
            chosen = [image for image in offered if newcomer in image.layers] or chosen
        self.images.value = [image for image in chosen if image in offered] or offered[-1:]

    def _show_automatic(self) -> None:
        matches = self._state.matches
        for name, box in (("patch", self.patch), ("box", self.box), ("burst", self.burst)):
            if matches is None or getattr(matches.settings, name) is not None:
                box.show_automatic(None)
            else:
                box.show_automatic(matches.pairs.settings[name])  # type: ignore[literal-required]
