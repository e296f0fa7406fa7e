"""The Retrain dock: a view of `RetrainState`, with a page for each step."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import napari
from magicgui import widgets
from napari.utils.notifications import show_error, show_info, show_warning
from qtpy.QtWidgets import QTabWidget
from superqt.utils import QSignalThrottler

from photoncraft.gui import commands, preferences
from photoncraft.gui.docks.retrain.cut_panel import CutPanel
from photoncraft.gui.docks.retrain.failure_overlay import FailureOverlay
from photoncraft.gui.docks.retrain.matching_panel import MatchingPanel
from photoncraft.gui.docks.retrain.state import RetrainState
from photoncraft.gui.docks.retrain.training_panel import TrainingPanel
from photoncraft.gui.widgets.controls import SPACING, ask_to_save, button, copy_text, form, row
from photoncraft.gui.widgets.dock import LEAST_WIDTH, Dock
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.workers import Worker, once
from photoncraft.training.patchcraft.settings import DEFAULT_SECONDS

MODEL_SUFFIX = ".safetensors"
MOST_SECONDS = 36_000
# Redrawing the canvas costs more than all the rest of a drag, so the overlay follows at its pace.
OVERLAY_MILLISECONDS = 150
LAYOUT_MILLISECONDS = 100  # until the canvas has its new size
MARGINS = 32  # pixels beside the panes: the dock's, the pages' frame and a scroll bar


class RetrainDock(Dock):
    """Finds matches, lets the user choose s_min, and trains."""

    title = "Retrain"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.matching = Worker(self)
        self.training = Worker(self)
        self.saving = Worker(self)
        self.state = RetrainState(self.session, self.matching, self.training)
        self.overlays: list[FailureOverlay] = []
        self.setup = MatchingPanel(self, self.state)
        self.cut = CutPanel(self.state)
        self.outcome = TrainingPanel(self.state)
        self.pages = QTabWidget()
        titles = {
            self.setup: "1. Find matches",
            self.cut: "2. Choose s_min",
            self.outcome: "3. Train",
        }
        for page, title in titles.items():
            page.setContentsMargins(0, SPACING, 0, 0)
            self.pages.addTab(page, title)
        self.pages.setStyleSheet("QTabWidget::pane { border: none }")
        self._make_buttons()
        self.progress = ProgressRow(self.training, "Stop", self.state.stop_training)
        self.progress.button.tooltip = "End now, and keep the best model so far."
        self._train_row = form({"Seconds": row(self.seconds, self.train, self.longer)})
        self._save_row = row(self.save, self.copy)
        self.lay_out(
            self.pages, ProgressRow(self.matching), self.progress, self._train_row, self._save_row
        )
        self._connect()
        self._update_controls()

    def _make_buttons(self) -> None:
        self.seconds = widgets.SpinBox(
            value=DEFAULT_SECONDS,
            min=1,
            max=MOST_SECONDS,
            step=30,
            tooltip="A minute is enough for most data.",
        )
        self.train = button("Train", "Train afresh on the pairs that are kept.", self._train)
        self.longer = button(
            "Train longer",
            "Go on from where training ended, for as many seconds again.",
            lambda: self.state.train_longer(self.seconds.value),
        )
        self.save = button("Save model…", "Keep this model for other days and files.", self._save)
        self.copy = button(
            "Copy as command", "Copy the command line for these settings.", self._copy_command
        )

    def _connect(self) -> None:
        state = self.state
        self.matching.progressed.connect(self.cut.show_progress)
        self.training.progressed.connect(self.outcome.show_progress)
        self.matching.busy_changed.connect(partial(self._turn_to, self.cut))
        self.training.busy_changed.connect(partial(self._turn_to, self.outcome))
        self.pages.currentChanged.connect(self._update_controls)
        self.setup.images.changed.connect(self._update_controls)
        for signal in (state.matches_changed, state.cut_changed, state.outcome_changed):
            signal.connect(self._update_controls)
        state.matches_changed.connect(self._matches_changed)
        state.outcome_changed.connect(self._outcome_changed)
        pace = QSignalThrottler(QSignalThrottler.EmissionPolicy.Trailing, self)
        pace.setTimeout(OVERLAY_MILLISECONDS)
        pace.triggered.connect(self._show_cut_on_overlays)
        state.cut_changed.connect(pace.throttle, check_nargs=False, max_args=0)
        self.cut.overlay.changed.connect(self._renew_overlays)
        self.listen(self.viewer.layers.events.removed, self._layer_removed)
        self.follow_theme(self.cut.histogram, self.outcome.curve)

    def remove_overlays(self) -> None:
        """Take the maps of failed matches away."""
        overlays = self.overlays
        self.overlays = []
        for overlay in overlays:
            overlay.remove()

    def _turn_to(self, page: CutPanel | TrainingPanel, is_busy: bool) -> None:
        if is_busy:
            self._update_controls()
            self.pages.setCurrentWidget(page)
        else:
            self.soon(self._update_controls)  # once the state has the worker's result

    def _update_controls(self, _: object = None) -> None:
        state = self.state
        is_idle = not (self.matching.is_busy or self.training.is_busy)
        has_images = bool(self.setup.images.value)
        has_training = self.training.is_busy or state.outcome is not None
        has_matches = self.matching.is_busy or state.matches is not None
        if not (has_matches or has_training):
            self.pages.setCurrentWidget(self.setup)
        for page, is_reached in ((self.cut, has_matches), (self.outcome, has_training)):
            self.pages.setTabEnabled(self.pages.indexOf(page), is_reached)
        current = self.pages.currentWidget()
        self.setup.find_matches.enabled = is_idle and has_images
        self.train.enabled = is_idle and state.matches is not None
        self.longer.native.setVisible(state.can_train_longer)
        self.save.enabled = state.retrained is not None
        self.copy.enabled = has_images
        self._train_row.setVisible(is_idle and current is not self.setup)
        self._save_row.setVisible(current is not self.cut)

    def _matches_changed(self) -> None:
        matches = self.state.matches
        if matches is None:
            self.setMinimumWidth(LEAST_WIDTH)
        else:
            self._make_room_for_panes()
            self.cut.overlay.value = True
            for caution in matches.pairs.cautions():
                show_warning(str(caution))
        self.soon(self._renew_overlays)

    def _make_room_for_panes(self) -> None:
        """Only now, since docks in tabs share one width, which the image pays for."""
        width = self.cut.upper_row.panes.minimumWidth() + MARGINS
        if self.width() < width:
            self.soon(self._fit_image, LAYOUT_MILLISECONDS)
        self.setMinimumWidth(width)

    def _fit_image(self) -> None:
        self.viewer.reset_view()

    def _outcome_changed(self) -> None:
        outcome = self.state.outcome
        if outcome is not None and outcome.is_better:
            self.cut.overlay.value = False  # the preview of the new model is what to look at now

    def _layer_removed(self, _: object) -> None:
        if any(overlay.layer not in self.viewer.layers for overlay in self.overlays):
            self.soon(self._untick_overlay)

    def _untick_overlay(self) -> None:
        self.cut.overlay.value = False

    def _renew_overlays(self, _: object = None) -> None:
        self.remove_overlays()
        matches = self.state.matches
        if matches is not None and self.cut.overlay.value:
            for number, failures in matches.failures.items():
                image = self.state.images[number]
                self.overlays.append(FailureOverlay(self.viewer, image, failures))
        self._show_cut_on_overlays()

    def _show_cut_on_overlays(self) -> None:
        for overlay in self.overlays:
            overlay.show_cut(self.state.s_min)

    def _train(self) -> None:
        self.outcome.clear()
        self.state.train(self.setup.model.value, self.seconds.value)

    def _save(self) -> None:
        model = self.state.retrained
        assert model is not None
        kinds = f"Models (*{MODEL_SUFFIX})"
        path = ask_to_save(self, "Save the model", model.name + MODEL_SUFFIX, kinds)
        if path is None:
            return
        if path.suffix != MODEL_SUFFIX:
            show_error(f"A model's name must end in {MODEL_SUFFIX}.")
            return
        self.saving.start(once(partial(model.save, path, overwrite=True)), lambda _: _saved(path))

    def _copy_command(self) -> None:
        """The command for the pairs that are shown or, before there are any, for the controls."""
        matches = self.state.matches
        images = self.setup.images.value if matches is None else self.state.images
        settings = self.setup.settings() if matches is None else matches.settings
        options = {
            "axes": self.session.chosen_axes(images[0]),
            "model": commands.model_argument(self.setup.model.value),
            **commands.camera_options(settings.noise, settings.dark),
            "patch": settings.patch,
            "box": settings.box,
            "burst": settings.burst,
            "count": settings.count,
            "s_min": None if matches is None else f"{self.state.s_min:.9g}",
            "seconds": self.seconds.value,
        }
        inputs = [commands.input_of(image) for image in images]
        copy_text(commands.command("retrain", inputs, f"OUTPUT{MODEL_SUFFIX}", options))
        show_info(commands.copied_message(settings.noise))


def _saved(path: Path) -> None:
    preferences.remember_model(path)
    show_info("The model is saved.")
