"""A drop-down of shipped, retrained and opened models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from magicgui.widgets import ComboBox
from qtpy.QtCore import QObject, Signal

from photoncraft.gui import preferences
from photoncraft.gui.widgets.controls import ask_to_open
from photoncraft.gui.widgets.dock import Dock
from photoncraft.gui.workers import Worker, once
from photoncraft.networks.catalogue import EVERYDAY, PAPER, load_model
from photoncraft.settings import DEFAULT_MODEL

if TYPE_CHECKING:
    from photoncraft.files import PathLike
    from photoncraft.networks.model import Model

OPEN = "Open a model file…"
SHOW_PAPER = "The TRDPD paper's models…"


class ModelPicker(QObject):
    """Its `value` is a shipped model's name, a model file's path, or a retrained model."""

    changed = Signal()

    def __init__(self, dock: Dock, tooltip: str) -> None:
        super().__init__(dock)
        self.value: PathLike | Model = DEFAULT_MODEL
        self._dock = dock
        self._shows_paper = False
        self._opening = Worker(self)
        self.box = ComboBox(choices=self._choices, tooltip=tooltip)
        self.box.changed.connect(self._picked)
        dock.listen(dock.session.model_added, self._refresh)

    def show(self, model: PathLike | Model) -> None:
        """Show a model as the chosen one, without emitting `changed`."""
        self.value = model
        self._refresh()

    def select(self, model: PathLike | Model) -> None:
        """Choose a model, as the user would."""
        self.show(model)
        self.changed.emit()

    def _choices(self, _: object = None) -> list[tuple[str, PathLike | Model]]:
        choices: list[tuple[str, PathLike | Model]] = []
        choices += [(words, name) for name, words in EVERYDAY.items()]
        for number, model in enumerate(self._dock.session.models, 1):
            choices.append((f"{model.name} ({number})", model))
        paths = preferences.recent_models()
        if isinstance(self.value, Path) and self.value not in paths:
            paths.append(self.value)
        choices += [(f"{path.stem} (in {path.parent})", path) for path in paths]
        if self._shows_paper or self.value in PAPER:
            choices += [(name, name) for name in PAPER]
        else:
            choices.append((SHOW_PAPER, SHOW_PAPER))
        return [*choices, (OPEN, OPEN)]

    def _refresh(self, _: object = None) -> None:
        with self.box.changed.blocked():
            self.box.reset_choices()
            self.box.value = self.value

    def _picked(self, choice: PathLike | Model) -> None:
        if choice == SHOW_PAPER:
            self._shows_paper = True
            self._refresh()
            self.box.native.showPopup()
        elif choice == OPEN:
            self._refresh()
            self._open()
        else:
            self.select(choice)

    def _open(self) -> None:
        path = ask_to_open(self._dock, "Open a model", "Models (*.safetensors)")
        if path is not None:
            self._opening.start(once(lambda: load_model(path)), lambda _: self._opened(path))

    def _opened(self, path: Path) -> None:
        preferences.remember_model(path)
        self.select(path.absolute())
