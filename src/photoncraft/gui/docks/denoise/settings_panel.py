"""The model and its settings, with a line on those that are not at their defaults."""

from dataclasses import replace
from functools import partial

from magicgui import widgets
from qtpy.QtWidgets import QWidget

from photoncraft.gui.docks.denoise.state import OUTPUT_TYPES, DenoiseState
from photoncraft.gui.widgets.controls import Part, button, column, form, row, set_quietly, text
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.widgets.model_picker import ModelPicker

POOLS = {"both": "Before and after", "past": "Past only", "none": "None"}
LABELS = {
    "model": "Model",
    "strength": "Strength",
    "pool": "Neighbours",
    "align": "Motion",
    "stabilise": "Motion",
    "output_type": "Output",
}


class SettingsPanel(QWidget):
    """Each control writes one setting to the state, and shows what the state holds."""

    def __init__(self, dock: Dock, state: DenoiseState) -> None:
        super().__init__()
        self._state = state
        self.model = ModelPicker(dock, "TRDPD suits most data. Models you retrain appear here.")
        self.strength = widgets.FloatSlider(
            min=0.25, max=4, step=0.05, tooltip="1 suits the measured noise. More smooths more."
        )
        self.pool = widgets.ComboBox(
            choices=[(words, pool) for pool, words in POOLS.items()],
            tooltip="With past only, a response can never seem to start early.",
        )
        self.align = widgets.CheckBox(
            text="Follow", tooltip="Align neighbouring frames to each frame before pooling them."
        )
        self.stabilise = widgets.CheckBox(
            text="Stabilise", tooltip="Also take the whole-frame motion out of the result."
        )
        self.output_type = widgets.ComboBox(
            choices=[(words, name) for name, words in OUTPUT_TYPES.items()],
            tooltip="Rounding saves space, but loses fractions of a count. 8-bit RGB stays so.",
        )
        self.remembered = text()
        self.defaults = button(
            "Defaults", "Put every setting back as it came.", state.restore_defaults
        )
        self.defaults.max_width = 80
        controls: dict[str, Part] = {
            LABELS["model"]: self.model.box,
            LABELS["strength"]: self.strength,
            LABELS["pool"]: self.pool,
            LABELS["align"]: row(self.align, self.stabilise),
            LABELS["output_type"]: self.output_type,
        }
        column(form(controls), row(self.remembered, self.defaults), holder=self)
        self._show_settings()
        self._connect()

    def _connect(self) -> None:
        self.model.changed.connect(lambda: self._change("model", self.model.value))
        self.strength.changed.connect(lambda value: self._change("strength", round(value, 2)))
        self.pool.changed.connect(partial(self._change, "pool"))
        self.align.changed.connect(partial(self._change, "align"))
        self.stabilise.changed.connect(partial(self._change, "stabilise"))
        self.output_type.changed.connect(self._state.choose_output_type)
        self._state.settings_changed.connect(self._show_settings)
        self._state.denoiser_changed.connect(self._show_what_applies)

    def _change(self, name: str, value: object) -> None:
        self._state.update(replace(self._state.settings, **{name: value}))  # type: ignore[arg-type]

    def _show_settings(self) -> None:
        settings = self._state.settings
        if settings.model != self.model.value:
            self.model.show(settings.model)
        with self.strength.changed.blocked():
            self.strength.min = min(self.strength.min, settings.strength)
            self.strength.max = max(self.strength.max, settings.strength)
            self.strength.value = settings.strength
        set_quietly(self.pool, settings.pool)
        set_quietly(self.align, settings.align)
        set_quietly(self.stabilise, settings.stabilise)
        set_quietly(self.output_type, self._state.output_type)
        changed = list(dict.fromkeys(LABELS[name].lower() for name in self._state.changed_names()))
        words = f"Not at the default: {', '.join(changed)}." if changed else ""
        self.remembered.setText(words)
        has_camera = settings.noise is not None or settings.dark is not None
        self.defaults.enabled = bool(changed) or has_camera

    def _show_what_applies(self) -> None:
        denoiser = self._state.denoiser
        if denoiser is not None:
            has_neighbours = denoiser.layout.pooled_axis is not None
            self.strength.enabled = not denoiser.model.is_blind
            self.pool.enabled = denoiser.model.pools_time and has_neighbours
            self.align.enabled = self.pool.enabled and denoiser.settings.pool != "none"
            self.stabilise.enabled = has_neighbours
