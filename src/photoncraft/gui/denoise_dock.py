"""The Denoise dock. torch is first imported by a worker, so that the dock opens at once."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import napari
import psutil
from magicgui import widgets
from napari.layers import Image
from napari.utils.notifications import show_info, show_warning

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack
from photoncraft.gui import commands
from photoncraft.gui.axes_row import AxesRow
from photoncraft.gui.batch_dialog import BatchDialog
from photoncraft.gui.controls import (
    Dock,
    ProgressRow,
    ask_to_save,
    button,
    copy_text,
    form,
    row,
    text,
)
from photoncraft.gui.frame_layer import LOOK, PLACEMENT, attributes, position_in
from photoncraft.gui.layer_data import metadata_of
from photoncraft.gui.model_picker import ModelPicker
from photoncraft.gui.noise_panel import NoisePanel
from photoncraft.gui.preview import Preview
from photoncraft.gui.session import Provenance, Snapshot
from photoncraft.gui.workers import Worker, once
from photoncraft.io.reading import read
from photoncraft.io.writing import writing
from photoncraft.networks.catalogue import load_model
from photoncraft.noise.calibration import calibrate_channels
from photoncraft.noise.model import NoiseModel
from photoncraft.progress import Progress, Task
from photoncraft.settings import DenoiseSettings

if TYPE_CHECKING:
    from photoncraft.inference.denoiser import Denoiser

PLUGIN = "napari-photoncraft"


@dataclass(frozen=True)
class Measured:
    stack: Stack
    layout: Layout
    noise: list[NoiseModel]


class DenoiseDock(Dock):
    def __init__(self, napari_viewer: napari.Viewer) -> None:
        super().__init__(napari_viewer)
        self.raw: Image | None = None
        self.is_preview_paused = False
        self.measured: Measured | None = None
        self.denoiser: Denoiser | None = None
        self.measuring, self.settling, self.running = Worker(self), Worker(self), Worker(self)
        self.layer = widgets.ComboBox(
            choices=lambda _: self._layer_choices(), tooltip="The noisy image or time-lapse."
        )
        self.axes, self.guess = AxesRow(), text()
        self.noise = NoisePanel(
            lambda: self.viewer.window.add_plugin_dock_widget(PLUGIN, "Retrain", tabify=True)[
                0
            ].raise_()
        )
        self.model = ModelPicker(
            self, "TRDPD suits most data. Models that you retrain appear here."
        )
        self.strength = widgets.FloatSlider(
            value=1,
            min=0.25,
            max=4,
            step=0.05,
            tooltip="1 suits the measured noise. More smooths more.",
        )
        pools = [("Before and after", "both"), ("Past only", "past"), ("None", "none")]
        self.pool = widgets.ComboBox(
            choices=pools, tooltip="With past only, a response can never seem to start early."
        )
        self.device, self.caution = text(), text()
        self.live = widgets.CheckBox(
            value=True,
            text="Live preview",
            tooltip="Shows what the full run will give for this frame.",
        )
        self.preview = Preview(self, on_removed=self._pause_preview)
        self.run = button("Denoise stack", "Denoise every frame into a new layer.", self._run)
        self.progress, self.batch = ProgressRow(self.running), BatchDialog(self, self._options)
        self.folder = button(
            "Apply to a folder…", "Denoise many files with these settings.", self.batch.show
        )
        self.copy = button(
            "Copy as command", "Copy the command line for these settings.", self._copy_command
        )
        settings = {
            "Model": self.model.box,
            "Strength": self.strength,
            "Neighbours": self.pool,
            "Device": self.device,
        }
        self.lay_out(
            form({"Layer": self.layer, "Axes": self.axes}), self.guess, self.noise, form(settings), self.caution,
            self.live, self.run, self.progress, row(self.folder, self.copy),
        )  # fmt: skip
        self._connect()
        self._layers_changed()
        self._choose_layer()

    def _connect(self) -> None:
        self.layer.changed.connect(self._choose_layer)
        self.axes.chosen.connect(self._choose_axes)
        for control in (self.noise, self.model, self.strength, self.pool):
            control.changed.connect(lambda: self._settle())
        self.live.changed.connect(self._update_preview)
        self.running.busy_changed.connect(self._update_buttons)
        self.follow_layers(self._layers_changed)
        self.listen(self.viewer.dims.events.point, self._show_noise)
        self.listen(self.session.model_added, self._adopt)
        self.follow_theme(self.noise.plot)

    def remove_aids(self) -> None:
        self.preview.stop()

    def _layer_choices(self) -> list[tuple[str, Image]]:
        return [(layer.name, layer) for layer in self.session.inputs(self.viewer)]

    def _layers_changed(self, event: Any = None) -> None:
        """A newly opened image becomes the one to denoise."""
        chosen = self.layer.value
        newcomer = (
            self.viewer.layers.selection.active if event is None else getattr(event, "value", None)
        )
        with self.layer.changed.blocked():
            self.layer.reset_choices()
            fresh = [layer for layer in self.layer.choices if layer not in self.session.origins]
            if newcomer in fresh:
                self.layer.value = newcomer
            elif chosen in self.layer.choices:
                self.layer.value = chosen
            elif fresh:
                self.layer.value = fresh[-1]
        if self.layer.value is not self.raw:
            self.soon(self._choose_layer)  # not while napari is still adding or removing the layer

    def _choose_layer(self) -> None:
        if self.raw is not None:
            self.raw.events.data.disconnect(self._measure)
            if self.raw not in self.viewer.layers:
                self.running.cancel()
        self.raw = self.layer.value
        if self.raw is not None:
            self.listen(self.raw.events.data, self._measure)
        self.axes.show_layout(None)
        self._measure()
        self.live.value |= self.is_preview_paused

    def _choose_axes(self, letters: str) -> None:
        if self.raw is not None:
            self.session.chosen_axes[self.raw] = letters
            self._measure()

    def _measure(self, _: object = None) -> None:
        self.measured = None
        self.guess.hide()
        self.noise.show_message(
            "Open an image, or File > Open Sample > Photoncraft."
            if self.raw is None
            else "Measuring the noise…"
        )
        self._settle()
        self.measuring.cancel()
        if self.raw is not None:
            snapshot = Snapshot(self.raw, self.session)
            self.measuring.start(
                once(lambda: _measured(snapshot)), self._on_measured, self.noise.show_message
            )

    def _on_measured(self, measured: Measured) -> None:
        self.measured = measured
        if measured.layout.axes != self.axes.letters:
            self.axes.show_layout(measured.layout)
        guess, time = measured.layout.guess, measured.layout.pooled_axis
        notes = [guess and f"{guess[0].upper()}{guess[1:]}."]
        if time is not None and measured.layout.axes[time] == "Z":
            notes.append("With no time axis, depth is pooled in its place.")
        self.guess.setText(" ".join(filter(None, notes)))
        self.guess.setVisible(any(notes))
        self._settle()

    def _adopt(self, model: Any) -> None:
        if model.card.get("retraining", {}).get("improved") and model.path is None:
            self.model.select(model)
            self.live.value = True

    def _options(self) -> dict[str, Any]:
        strength = round(self.strength.value, 2) if self.strength.enabled else 1.0
        return {
            "model": self.model.value,
            "noise": self.noise.known(),
            "strength": strength,
            "pool": self.pool.value,
        }

    def _settle(self) -> None:
        self.denoiser = None
        self.settling.cancel()
        self.caution.hide()
        self._update_buttons()
        self._show_noise()
        if measured := self.measured:
            options = self._options() | {"strength": round(self.strength.value, 2)}
            self.settling.start(
                once(lambda: _denoiser(measured, options)),
                self._on_settled,
                lambda _: self.preview.stop(),
            )
        else:
            self.preview.stop()

    def _on_settled(self, denoiser: Denoiser) -> None:
        self.denoiser, network = denoiser, denoiser.model
        self.strength.enabled, self.pool.enabled = (
            not network.is_blind,
            network.pools_time and denoiser.layout.pooled_axis is not None,
        )
        self.caution.setText(denoiser.mismatch)
        self.caution.setVisible(bool(denoiser.mismatch))
        self._update_buttons()
        self._update_preview()

    def _show_noise(self, _: object = None) -> None:
        if self.measured and self.raw in self.viewer.layers:
            stack, layout = self.measured.stack, self.measured.layout
            channel = (
                0
                if (axis := layout.find("C")) is None
                else position_in(self.viewer, self.raw)[axis]
            )
            name = dict(enumerate(stack.channel_names)).get(channel) or f"Channel {channel + 1}"
            can_retrain = layout.pooled_axis is not None and isinstance(self.model.value, str)
            self.noise.show_noise(
                self.measured.noise[channel * layout.colours],
                name * (layout.length(axis) > 1),
                can_retrain,
            )

    def _pause_preview(self) -> None:
        """Until the next layer is chosen, unlike a preview that the user turned off."""
        if self.live.value:
            self.live.value, self.is_preview_paused = False, True

    def _update_preview(self) -> None:
        self.is_preview_paused &= not self.live.value
        if not self.live.value:
            self.preview.stop()
        elif self.denoiser:
            self.preview.start(self.raw, self.denoiser)

    def _update_buttons(self, _: object = None) -> None:
        self.run.enabled, self.copy.enabled = (
            bool(self.denoiser) and not self.running.is_busy,
            self.raw is not None,
        )
        if self.denoiser:
            device = self.denoiser.device
            if device.fallback and str(device) != self.device.text():
                show_warning(device.fallback)
            self.device.setText(str(device))

    def _run(self) -> None:
        raw, denoiser, path = self.raw, self.denoiser, None
        assert raw is not None and denoiser
        if 4 * math.prod(denoiser.layout.shape) > psutil.virtual_memory().available / 2:
            title, kinds = (
                "The result is too big for memory. Save it as",
                "TIFF or OME-Zarr (*.tif *.zarr)",
            )
            if not (path := ask_to_save(self, title, f"{raw.name}_denoised.ome.tif", kinds)):
                return
        self.running.start(
            _denoising(denoiser, path), lambda result: self.add_result(raw, denoiser, result)
        )

    def add_result(self, raw: Image, denoiser: Denoiser, result: Stack) -> None:
        self._pause_preview()
        placement = attributes(raw, PLACEMENT)
        if (
            all(str(unit) == "pixel" for unit in raw.units)
            and (raw.scale == 1).all()
            and result.scale
        ):
            # napari's own reader dropped the calibration. The raw layer gets it back, so that the two stay aligned.
            letters = result.axes[: raw.ndim]
            raw.scale = placement["scale"] = [result.scale.get(letter, 1) for letter in letters]
            raw.units = placement["units"] = [
                result.units.get(letter, "pixel") for letter in letters
            ]
            self.viewer.reset_view()
        layer = Image(
            result.data,
            name=f"{raw.name} denoised",
            rgb=raw.rgb,
            metadata=metadata_of(result),
            **placement,
            **attributes(raw, LOOK),
        )
        self.session.set_origin(layer, Provenance(raw, denoiser))
        self.viewer.add_layer(layer)

    def _copy_command(self) -> None:
        options = self._options() | {
            "model": self.model.argument(),
            "noise": self.noise.known() and "NOISE.json",
        }
        copy_text(
            commands.command(
                "denoise",
                [commands.input_of(self.raw)],
                "OUTPUT.tif",
                axes=self.axes.letters or None,
                **options,
            )
        )
        known, needs = self.noise.known(), ""
        if known:
            fields = {name: getattr(known, name) for name in ("gain", "offset", "read_noise")}
            needs = f" Save this as NOISE.json: {json.dumps(fields)}"
        show_info(f"The command is on the clipboard.{needs}")


def _measured(snapshot: Snapshot) -> Measured:
    stack = snapshot.stack()
    layout = stack.layout(snapshot.axes)
    stack = snapshot.calibrated(stack, layout.axes)
    return Measured(stack, layout, calibrate_channels(stack, layout))


def _denoiser(measured: Measured, options: dict[str, Any]) -> Denoiser:
    from photoncraft.inference.denoiser import Denoiser

    model = load_model(options["model"])
    settled: dict[str, Any] = {
        "model": model,
        "noise": options["noise"] or measured.noise,
        "strength": 1 if model.is_blind else options["strength"],
    }
    return Denoiser.from_settings(
        measured.stack, DenoiseSettings(axes=measured.layout.axes, **options | settled)
    )


def _denoising(denoiser: Denoiser, path: Path | None) -> Task[Stack]:
    yield Progress("Denoising", 0, 1)
    if path is None:
        return denoiser.result((yield from denoiser.run()))
    result = denoiser.result()
    yield from writing(path, result, axes=result.axes, overwrite=True)
    return replace(saved := read(path), sources=saved.sources + result.sources)
