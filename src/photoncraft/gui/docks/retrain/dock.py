"""The Retrain dock: find matches, choose s_min, train."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import napari
import numpy as np
from magicgui import widgets
from napari.utils.notifications import show_error, show_info
from qtpy.QtWidgets import QSpinBox
from superqt.utils import QSignalThrottler

from photoncraft.files import PathLike
from photoncraft.gui import commands
from photoncraft.gui.composite import Composite
from photoncraft.gui.docks.retrain.cut_panel import CutPanel
from photoncraft.gui.docks.retrain.dropped_overlay import DroppedOverlay
from photoncraft.gui.docks.retrain.panes import Panes
from photoncraft.gui.snapshot import Snapshot
from photoncraft.gui.widgets.controls import (
    Fold,
    ask_to_save,
    button,
    copy_text,
    form,
    row,
    text,
)
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.model_picker import ModelPicker
from photoncraft.gui.widgets.plots import BLUE, Plot
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.workers import Worker, once
from photoncraft.progress import Progress, Task
from photoncraft.training.patchcraft.settings import RetrainSettings

if TYPE_CHECKING:
    from photoncraft.networks.model import Model
    from photoncraft.training.patchcraft.pairs import Pairs

AUTOMATIC = ("patch", "box", "burst")


def _automatic(highest: int, tooltip: str) -> QSpinBox:
    """magicgui's spin box has no text for a special value."""
    box = QSpinBox()
    box.setMaximum(highest)
    box.setSpecialValueText("auto")
    box.setToolTip(tooltip)
    return box


class RetrainDock(Dock):
    title = "Retrain"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.matched: list[Composite] = []
        self.overlays: list[DroppedOverlay] = []
        self.retrained: Model | None = None
        self.matching, self.training, self.saving = Worker(self), Worker(self), Worker(self)
        self.stopping = threading.Event()
        self.lay_out(*self._matching_part(), *self._cut_part(), *self._training_part())
        for worker in (self.matching, self.training):
            worker.busy_changed.connect(self._update_buttons)
        self.matching.progressed.connect(self._show_matching)
        self.training.progressed.connect(self._show_training)
        # Redrawing the canvas costs more than all the rest of a drag, so the overlay follows at its own pace.
        pace = QSignalThrottler(QSignalThrottler.EmissionPolicy.Trailing, self)
        pace.setTimeout(150)
        pace.triggered.connect(self._update_overlays)
        self.cut.changed.connect(pace.throttle)
        self.overlay.changed.connect(self._update_overlays)
        self.layers.changed.connect(self._update_buttons)
        self.follow_layers(self._layers_changed)
        self.follow_theme(self.cut.histogram, self.cut.panes, self.curve, self.comparison)
        self._layers_changed()

    def _matching_part(self) -> list[Any]:
        tooltip = "Noisy time-lapses from one microscope. Ctrl-click to pick several."
        self.layers = widgets.Select(choices=lambda _: self._layer_choices(), tooltip=tooltip)
        self.layers.native.setFixedHeight(50)
        self.patch = _automatic(
            101, "n: the side of the patches that are matched. Correlated noise needs larger ones."
        )
        self.box = _automatic(
            151,
            "B: the side of the square in which a patch is sought. Faster motion needs a larger one.",
        )
        self.burst = _automatic(33, "A frame and the neighbours that its patches are sought in.")
        self.count = widgets.SpinBox(
            value=2000, min=100, max=50_000, step=500, tooltip="How many training pairs to make."
        )
        settings = form(
            {
                "Patch size n": self.patch,
                "Search box B": self.box,
                "Burst length": self.burst,
                "Crops": self.count,
            }
        )
        self.find_matches = button(
            "Find matches", "Make training pairs from neighbouring frames.", self._find
        )
        fold = Fold(
            "Matching settings", "These are chosen from the data unless you set them.", settings
        )
        return [
            text("1. Find matches", bold=True),
            self.layers,
            fold,
            self.find_matches,
            ProgressRow(self.matching),
        ]

    def _cut_part(self) -> list[Any]:
        self.cut = CutPanel()
        self.overlay = widgets.CheckBox(
            value=True,
            text="Show dropped crops on the image",
            tooltip="Red marks where matching failed.",
        )
        return [text("2. Choose s_min", bold=True), self.cut, self.overlay]

    def _training_part(self) -> list[Any]:
        self.model = ModelPicker(self, "The model that training starts from.")
        self.seconds = widgets.SpinBox(
            value=60, min=1, max=36_000, step=30, tooltip="A minute is enough for most data."
        )
        self.train = button("Train", "Retrain on the pairs that are kept.", self._train)
        self.progress = ProgressRow(self.training, "Stop", self.stopping.set)
        self.progress.button.tooltip = "End now, and keep the best model so far."
        self.curve = Plot(
            "Step",
            "Gain (dB)",
            115,
            "How much better than the starting model, on crops that it never trains on.",
        )
        self.gains = self.curve.plot(
            pen={"color": BLUE, "width": 2},
            symbol="o",
            symbolSize=5,
            symbolBrush=BLUE,
            symbolPen=None,
        )
        self.comparison = Panes(
            ("Noisy", "Before", "After"),
            rows=1,
            side=105,
            tooltip="A crop that the model never trains on.",
        )
        self.verdict = text()
        self.save = button(
            "Save model…", "Keep this model for other days and other files.", self._save
        )
        self.copy = button(
            "Copy as command", "Copy the command line for these settings.", self._copy_command
        )
        for part in (self.curve, self.comparison):
            part.hide()
        settings = form({"Start from": self.model.box, "Seconds": row(self.seconds, self.train)})
        self.ending = row(self.save, self.copy)
        return [
            text("3. Train", bold=True),
            settings,
            self.progress,
            self.curve,
            self.comparison,
            self.verdict,
            self.ending,
        ]

    def remove_overlays(self) -> None:
        for overlay in self.overlays:
            overlay.remove()

    def _layer_choices(self) -> list[tuple[str, Composite]]:
        return [(image.name, image) for image in self.session.raw_images()]

    def _layers_changed(self, event: Any = None) -> None:
        chosen, newcomer = (
            self.layers.value,
            getattr(event, "value", self.viewer.layers.selection.active),
        )
        self.layers.reset_choices()
        choices = list(self.layers.choices)
        if not self.matched:
            chosen = [image for image in choices if newcomer in image.layers] or chosen
        self.layers.value = [layer for layer in chosen if layer in choices] or choices[-1:]
        if any(layer not in choices for layer in self.matched):
            self.matching.cancel()
            self.soon(self._update_overlays)
        self._update_buttons()

    def _update_buttons(self, _: object = None) -> None:
        is_idle = not (self.matching.is_busy or self.training.is_busy)
        self.find_matches.enabled = is_idle and bool(self.layers.value)
        self.train.enabled, self.copy.enabled = (
            is_idle and self.cut.pairs is not None,
            bool(self.layers.value),
        )
        self.save.enabled = self.retrained is not None

    def _matching_options(self) -> dict[str, Any]:
        return {name: getattr(self, name).value() or None for name in AUTOMATIC} | {
            "count": self.count.value
        }

    def _find(self) -> None:
        self.matched = list(self.layers.value)
        self.cut.show_pairs(None)
        self.overlay.value = True
        self._update_overlays()
        snapshots = [self.session.snapshot(image) for image in self.matched]
        self.matching.start(
            _crafting(snapshots, model=self.model.value, **self._matching_options()),
            self.show_pairs,
        )

    def _show_matching(self, progress: Progress) -> None:
        if progress.detail is not None:
            self.cut.histogram.show_scores(*progress.detail)

    def show_pairs(self, pairs: Pairs) -> None:
        self.cut.show_pairs(pairs)
        for name in AUTOMATIC:
            control = getattr(self, name)
            control.setSpecialValueText(
                "auto" if control.value() else f"auto ({pairs.settings[name]})"
            )
        self._update_buttons()

    def _update_overlays(self) -> None:
        pairs = self.cut.pairs if self.overlay.value else None
        layers = {
            n: raw
            for n, raw in enumerate(self.matched)
            if pairs and raw.is_in(self.viewer) and len(pairs.corners_in(n)[0])
        }
        if list(layers.values()) != [overlay.raw for overlay in self.overlays]:
            self.remove_overlays()
            self.overlays = [
                DroppedOverlay(self.viewer, raw, pairs, number)
                for number, raw in layers.items()
                if pairs
            ]
        for overlay in self.overlays:
            overlay.show_cut(self.cut.s_min)

    def _train(self) -> None:
        assert self.cut.pairs
        self.stopping.clear()
        self.verdict.setText("")
        self.gains.setData([0], [0])
        self.curve.show()
        self.soon(self._scroll_to_end)
        self.training.start(
            _training(
                self.cut.pairs, self.model.value, self.cut.s_min, self.seconds.value, self.stopping
            ),
            self._trained,
        )

    def _scroll_to_end(self) -> None:
        self.body.adjustSize()
        self.ensureWidgetVisible(self.ending)

    def _show_training(self, progress: Progress) -> None:
        if status := progress.detail:
            self.gains.setData(*np.transpose(status.curve))
            levels = tuple(np.quantile(status.before, [0, 0.999]))
            self.comparison.show_row(0, [status.noisy, status.before, status.after], [levels] * 3)
            if self.comparison.isHidden():
                self.comparison.show()
                self.soon(self._scroll_to_end)

    def _trained(self, model: Model) -> None:
        is_better = model.card["retraining"]["improved"]
        self.verdict.setText(
            model.verdict + " The Denoise dock now uses the new model." * is_better
        )
        if is_better:
            self.retrained, self.overlay.value = model, False
            self.session.add_model(model)
        self._update_buttons()
        self.soon(self._scroll_to_end)

    def _save(self) -> None:
        model = self.retrained
        if model and (
            path := ask_to_save(
                self, "Save the model", f"{model.name}.safetensors", "Models (*.safetensors)"
            )
        ):
            if path.suffix != ".safetensors":
                show_error("A model's name must end in .safetensors.")
                return
            self.saving.start(
                once(lambda: model.save(path, overwrite=True)),
                lambda _: show_info("The model is saved."),
            )

    def _copy_command(self) -> None:
        layers = self.layers.value
        options = {
            "axes": self.session.chosen_axes(layers[0]),
            "model": commands.model_argument(self.model.value),
            **self._matching_options(),
        }
        options |= {
            "s_min": f"{self.cut.s_min:.9g}" if self.cut.pairs else None,
            "seconds": self.seconds.value,
        }
        copy_text(
            commands.command(
                "retrain", list(map(commands.input_of, layers)), "OUTPUT.safetensors", options
            )
        )
        show_info("The command is on the clipboard.")


def _crafting(snapshots: list[Snapshot], **options: Any) -> Task[Pairs]:
    from photoncraft.training.patchcraft.pairs import crafting

    return (
        yield from crafting(
            [one.stack() for one in snapshots],
            RetrainSettings(axes=[one.axes for one in snapshots], **options),
        )
    )


def _training(
    pairs: Pairs, start: PathLike | Model, s_min: float, seconds: float, stopping: threading.Event
) -> Task[Model]:
    from photoncraft.training.patchcraft.retraining import Retraining

    return (
        yield from Retraining(
            pairs, RetrainSettings(model=start, s_min=s_min, seconds=seconds)
        ).run(should_stop=stopping.is_set)
    )
