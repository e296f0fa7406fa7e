"""A drop-down of shipped, retrained and opened models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from magicgui.widgets import ComboBox
from qtpy.QtCore import QObject, Signal
from qtpy.QtWidgets import QFileDialog

from photoncraft.gui.controls import Dock
from photoncraft.gui.workers import Worker, once
from photoncraft.networks.catalogue import EVERYDAY, PAPER, load_model
from photoncraft.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from photoncraft.networks.model import Model

OPEN, SHOW_PAPER = "Open a model file…", "The TRDPD paper's models…"


class ModelPicker(QObject):
    changed = Signal()

    def __init__(self, dock: Dock, tooltip: str) -> None:
        super().__init__(dock)
        self.dock, self.shows_paper, self.lane = dock, False, Worker(self)
        self.value: str | Model = DEFAULT_MODEL
        self.box = ComboBox(choices=self._choices, tooltip=tooltip)
        self.box.changed.connect(self._picked)
        dock.listen(dock.session.model_added, self._refresh)

    def _choices(self, _: Any = None) -> list[tuple[str, Any]]:
        choices: list[tuple[str, Any]] = [(words, name) for name, words in EVERYDAY.items()]
        choices += [
            (f"{model.name} ({number})", model)
            for number, model in enumerate(self.dock.session.models, 1)
        ]
        return [
            *choices,
            *((name, name) for name in (*(PAPER if self.shows_paper else [SHOW_PAPER]), OPEN)),
        ]

    def _refresh(self, *_: Any) -> None:
        with self.box.changed.blocked():
            self.box.reset_choices()
            self.box.value = self.value

    def select(self, model: str | Model) -> None:
        self.value = model
        self._refresh()
        self.changed.emit()

    def _picked(self, choice: Any) -> None:
        if choice not in (OPEN, SHOW_PAPER):
            self.select(choice)
            return
        self.shows_paper |= choice == SHOW_PAPER
        self._refresh()
        if choice == SHOW_PAPER:
            self.box.native.showPopup()
        elif path := QFileDialog.getOpenFileName(
            self.dock, "Open a model", "", "Models (*.safetensors)"
        )[0]:
            self.lane.start(once(lambda: load_model(Path(path))), self._opened)

    def _opened(self, model: Model) -> None:
        self.dock.session.add_model(model)
        self.select(model)

    def argument(self) -> str:
        """For a command line."""
        return (
            self.value
            if isinstance(self.value, str)
            else str(self.value.path or "MODEL.safetensors")
        )
