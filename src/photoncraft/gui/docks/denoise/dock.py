"""The Denoise dock: a view of `DenoiseState`. It opens at once, since only workers load torch."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import napari
import psutil
from magicgui import widgets
from napari.layers import Layer
from napari.utils.events import Event
from napari.utils.notifications import show_info, show_warning
from qtpy.QtCore import Qt

from photoncraft.doctor import idle_gpu_advice
from photoncraft.gui import commands
from photoncraft.gui.composite import Composite
from photoncraft.gui.docks.denoise import findings
from photoncraft.gui.docks.denoise.axes_row import AxesRow
from photoncraft.gui.docks.denoise.batch_dialog import BatchDialog
from photoncraft.gui.docks.denoise.command import command_for
from photoncraft.gui.docks.denoise.follow import Follower
from photoncraft.gui.docks.denoise.noise_panel import NoisePanel
from photoncraft.gui.docks.denoise.preview import Preview
from photoncraft.gui.docks.denoise.results import Finished, adding_result, denoising
from photoncraft.gui.docks.denoise.selection_panel import SelectionPanel
from photoncraft.gui.docks.denoise.settings_panel import SettingsPanel
from photoncraft.gui.docks.denoise.state import DEFAULTS, DenoiseState
from photoncraft.gui.widgets.controls import (
    Part,
    ask_to_save,
    button,
    copy_text,
    form,
    row,
    show_text,
    text,
)
from photoncraft.gui.widgets.dock import PLUGIN, Dock
from photoncraft.gui.widgets.progress_row import ProgressRow
from photoncraft.gui.workers import Worker, once
from photoncraft.inference.selection import EVERYTHING, Selection
from photoncraft.progress import Task, finish

if TYPE_CHECKING:
    from photoncraft.devices import Device
    from photoncraft.inference.denoiser import Denoiser
    from photoncraft.networks.model import Model

FLOAT_BYTES = 4


class DenoiseDock(Dock):
    """Measures the chosen image, previews it, and denoises it into new layers."""

    title = "Denoise"

    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.state = DenoiseState(self.session, partial(Worker, self))
        self.running = Worker(self)
        self.preview = Preview(self, on_removed=self._pause_preview)
        self.follower = Follower(self, self.state)
        self._runs_when_measured = False
        self._images: list[Composite] = []
        self._adding: Task[None] | None = None
        self._running_on: Composite | None = None
        self._listened_to: Composite | None = None
        self._is_preview_paused = False
        self._advising = Worker(self)
        self.noise = NoisePanel(self.state)
        self.settings = SettingsPanel(self, self.state)
        self.batch = BatchDialog(self, self.state)
        self.part = SelectionPanel(self, self.state)
        self.lay_out(*self._image_part(), self.settings, self.part, *self._run_part(), self.noise)
        self._connect()
        self._offer_images(first_choice=self.viewer.layers.selection.active)
        self._show_findings()

    def _image_part(self) -> list[Part]:
        self.image = widgets.ComboBox(
            choices=lambda _: [(_label(image), image) for image in self._images],
            tooltip="The noisy image or time-lapse. The channels of a composite are one image.",
        )
        self.axes = AxesRow()
        self.notes = text()
        self.notes.hide()
        self.found = text(bold=True)
        self.caution = text()
        self.offer = button(
            "Retrain for this noise…",
            "Correlated noise is removed better after retraining.",
            self._open_retraining,
        )
        fields = form({"Image": self.image, "Axes": self.axes})
        return [fields, self.notes, self.found, self.caution, self.offer]

    def _run_part(self) -> list[Part]:
        self.live = widgets.CheckBox(
            value=True,
            text="Live preview",
            tooltip="Shows what the full run will give, in place of the raw layer.",
        )
        self.preview_status = text()
        self.device = text()
        self.device.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.following = text()
        self.following.hide()
        self.advice = text()
        self.advice.hide()
        self.run = button("Denoise stack", "Denoise every frame into new layers.", self._run)
        self.progress = ProgressRow(self.running)
        self.folder = button(
            "Apply to a folder…", "Denoise many files with these settings.", self.batch.show
        )
        self.copy = button(
            "Copy as command", "Copy the command line for these settings.", self._copy_command
        )
        preview = row(self.live, self.preview_status, self.device)
        return [
            preview,
            self.following,
            self.advice,
            self.run,
            self.progress,
            row(self.folder, self.copy),
        ]

    def _connect(self) -> None:
        self.image.changed.connect(self._pick)
        self.axes.chosen.connect(self.state.choose_axes)
        self.live.changed.connect(self.follower.want)
        self.live.changed.connect(self._update_preview)
        self.follower.changed.connect(self._show_following)
        self.follower.lost.connect(self._measure_afresh)
        self.preview.status_changed.connect(self.preview_status.setText)
        self.preview.completed.connect(self._describe_motion)
        self.state.motion_changed.connect(self._show_findings)
        self.running.busy_changed.connect(self._show_findings)
        self.state.image_changed.connect(self._follow_image)
        self.state.measured_changed.connect(self._show_axes)
        self.state.selection_changed.connect(self._name_run)
        self.state.denoiser_changed.connect(self._show_findings)
        self.state.denoiser_changed.connect(self._update_preview)
        self.state.denoiser_changed.connect(self._run_if_asked)
        self.follow_layers(self._layers_changed)
        self.listen(self.session.model_added, self._adopt)
        self.follow_theme(self.noise.plot)

    @property
    def is_running(self) -> bool:
        """Whether a run has started whose layers are not all there yet."""
        return self._runs_when_measured or self.running.is_busy or self._adding is not None

    def shut_down(self) -> None:
        """Camera values that can no longer be seen must not reach retraining."""
        self.session.denoise_settings = DEFAULTS
        super().shut_down()

    def remove_overlays(self) -> None:
        """Take the preview away. A result that is being added stays."""
        if self._adding is not None:
            finish(self._adding)
        self.preview.stop(at_once=True)

    def _layers_changed(self, event: Event) -> None:
        self.soon(self._offer_images)

    def _offer_images(self, first_choice: Layer | None = None) -> None:
        """A newly opened image becomes the one to denoise."""
        known = {layer for image in self._images for layer in image.layers}
        self._images = self.session.raw_images()
        if self._running_on is not None and not self._running_on.is_in(self.viewer):
            self.running.cancel()
        current = set() if self.state.image is None else set(self.state.image.layers)
        newest_first = self._images[::-1]
        candidates = [
            *(image for image in newest_first if first_choice in image.layers),
            *(image for image in newest_first if known.isdisjoint(image.layers)),
            *(image for image in newest_first if current.intersection(image.layers)),
            *newest_first,
        ]
        chosen = candidates[0] if candidates else None
        with self.image.changed.blocked():
            self.image.reset_choices()
            if chosen is not None:
                self.image.value = chosen
        if chosen != self.state.image:
            self.state.choose_image(chosen)
        self._show_findings()

    def _pick(self, image: Composite) -> None:
        """Show an image that the user picks, if it is wholly hidden."""
        self.state.choose_image(image)
        versions = [version for raw in image.layers for version in self.session.versions_of(raw)]
        if not any(version.visible for version in versions):
            for layer in image.layers:
                layer.visible = True

    def _follow_image(self) -> None:
        for layer in self._listened_to.layers if self._listened_to else ():
            self.stop_listening(layer.events.data, self._data_changed)
        self._listened_to = self.state.image
        for layer in self._listened_to.layers if self._listened_to else ():
            self.listen(layer.events.data, self._data_changed)
        self._runs_when_measured = False
        self.axes.show_layout(None)
        if self._is_preview_paused:
            self.live.value = True

    def _data_changed(self, event: Event) -> None:
        if self.running.is_busy and self._running_on == self.state.image:
            self.running.cancel()
            show_warning("The layer's data changed, so denoising was stopped.")
        self._runs_when_measured = False
        if not self.follower.notice(event.source):
            self._measure_afresh()

    def _measure_afresh(self) -> None:
        self.state.measure()
        self.soon(self._offer_images)

    def _show_following(self) -> None:
        show_text(self.following, self.follower.sentence())
        self._show_findings()
        self._update_preview()

    def _show_axes(self) -> None:
        measured = self.state.measured
        if measured is None:
            self.notes.hide()
            return
        if measured.layout.axes != self.axes.letters:
            self.axes.show_layout(measured.layout)
        show_text(self.notes, findings.axis_notes(measured.stack, measured.layout))

    def _show_findings(self, _: object = None) -> None:
        measured = self.state.measured
        denoiser = self.state.denoiser
        show_text(self.found, self._findings())
        show_text(self.caution, denoiser.mismatch if denoiser else self.state.problem)
        can_gain = (
            measured is not None
            and measured.layout.pooled_axis is not None
            and any(noise.is_correlated for noise in measured.detector.noise)
        )
        self.offer.native.setVisible(can_gain and isinstance(self.state.settings.model, str))
        is_ready = denoiser is not None and not self.follower.is_flowing
        self.run.enabled = is_ready and not self.is_running
        self.copy.enabled = is_ready
        if denoiser is not None:
            self._show_device(denoiser.device)

    def _show_device(self, device: Device) -> None:
        if str(device) == self.device.text():
            return
        self.device.setText(str(device))
        if device.fallback:
            show_warning(device.fallback)
        self._advising.start(once(idle_gpu_advice), partial(show_text, self.advice))

    def _name_run(self) -> None:
        is_whole = self.state.selection == EVERYTHING
        self.run.text = "Denoise stack" if is_whole else "Denoise this part"

    def _findings(self) -> str:
        measured = self.state.measured
        if self.state.image is None and self.session.images():
            return "That image is already denoised. Open its raw file to check or redo it."
        if self.state.image is None:
            return "Open an image, or File > Open Sample > Photoncraft."
        picture = self.follower.picture
        if picture is not None and self.follower.is_flowing and self.state.settings.noise is None:
            return findings.live_findings(picture.detector, measured)
        if measured is None:
            return "" if self.state.problem else "Measuring the noise…"
        labels = findings.channel_labels(measured.stack, measured.layout)
        sentences = findings.noise_sentences(measured.detector.noise, labels)
        detector = self.state.denoiser.detector if self.state.denoiser else measured.detector
        return " ".join(filter(None, [*sentences, self.state.motion, *detector.corrections()]))

    def _describe_motion(self) -> None:
        image = self.state.image
        if image is not None and image.is_in(self.viewer) and not self.follower.is_flowing:
            self.state.describe_motion(image.position(self.viewer))

    def _open_retraining(self) -> None:
        holder, _ = self.viewer.window.add_plugin_dock_widget(PLUGIN, "Retrain", tabify=True)
        holder.show()
        holder.raise_()

    def _adopt(self, model: Model) -> None:
        """Show at once what retraining has gained."""
        self.settings.model.select(model)
        self.live.value = True

    def _pause_preview(self) -> None:
        """Until the next image is chosen, unlike a preview that the user turned off."""
        if self.live.value and self.state.image is not None:
            self.live.value = False
            self._is_preview_paused = True

    def _update_preview(self) -> None:
        state = self.state
        if self.live.value:
            self._is_preview_paused = False
        picture = self.follower.picture
        if self.live.value and state.image is not None and self.follower.is_in_view:
            self.preview.show_live(state.image, None if picture is None else picture.values)
        elif self.live.value and state.is_catching_up:
            self.preview.suspend()
        elif not self.live.value or state.image is None or state.measured is None or state.problem:
            self.preview.stop()
            self._describe_motion()  # else once the preview, which measures it too, is there
        elif state.denoiser is None:
            self.preview.suspend()
        else:
            self.preview.start(state.image, state.denoiser)

    def _run_if_asked(self) -> None:
        if self._runs_when_measured and (self.state.denoiser is not None or self.state.problem):
            self._runs_when_measured = False
            if self.state.denoiser is not None:
                self._run()

    def _run(self) -> None:
        if self.state.measured is not None and self.state.measured.is_provisional:
            # A result rests on all the frames, as it does from Python or the command line.
            self._runs_when_measured = True
            self.state.measure()
            return
        image = self.state.image
        denoiser = self.state.denoiser
        assert image is not None
        assert denoiser is not None
        selection = self.state.selection
        pixels = math.prod(len(taken) for taken in selection.indices(denoiser.layout))
        path: Path | None = None
        if FLOAT_BYTES * pixels > psutil.virtual_memory().available / 2:
            title = "The result is too big for memory. Save it as"
            kinds = "TIFF, OME-Zarr or HDF5 (*.tif *.zarr *.h5)"
            path = ask_to_save(self, title, f"{image.name}_denoised.ome.tif", kinds)
            if path is None:
                return
        self._running_on = image
        task = denoising(denoiser, selection, self.state.run_output_type, path)
        self.running.start(task, partial(self._finish, image, denoiser, selection))

    def _finish(
        self, image: Composite, denoiser: Denoiser, selection: Selection, finished: Finished
    ) -> None:
        if not image.is_in(self.viewer):
            return
        if finished.clipped:
            show_warning(f"{finished.clipped:,} pixels lay outside the output type's range.")
        self._adding = adding_result(self.viewer, image, denoiser, finished.result, selection)
        self._show_findings()
        self._add_layer()

    def _add_layer(self) -> None:
        if self._adding is not None and next(self._adding, None) is not None:
            self.soon(self._add_layer)
            return
        self._adding = None
        if self._running_on == self.state.image:
            self._pause_preview()
        self._show_findings()

    def _copy_command(self) -> None:
        copy_text(command_for(self.state))
        show_info(commands.copied_message(self.state.settings.noise))


def _label(image: Composite) -> str:
    count = len(image.layers)
    return image.name if count == 1 else f"{image.name} ({count} channels)"
