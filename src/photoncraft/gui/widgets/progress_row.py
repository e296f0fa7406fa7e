"""A progress bar with the time left."""

import time
from collections.abc import Callable

from qtpy.QtWidgets import QProgressBar, QSizePolicy, QWidget

from photoncraft.gui.widgets.controls import button, column, row, text
from photoncraft.gui.workers import Worker
from photoncraft.progress import Progress

BAR_STEPS = 1000


class ProgressRow(QWidget):
    """A worker's progress, and a button to end it. Hidden while the worker is idle."""

    def __init__(
        self, worker: Worker, label: str = "Cancel", action: Callable[[], object] | None = None
    ) -> None:
        super().__init__()
        self._started = 0.0
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.button = button(label, "Stop what is running.", action or worker.cancel)
        self.button.native.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)
        self.words = text()
        column(row(self.bar, self.button), self.words, holder=self)
        self.hide()
        worker.busy_changed.connect(self._reset)
        worker.progressed.connect(self._show)

    def _reset(self, is_busy: bool) -> None:
        self.setVisible(is_busy)
        self._show(Progress("Starting", 0, 0))

    def _show(self, progress: Progress) -> None:
        step = int(BAR_STEPS * progress.fraction)
        is_new_stage = not progress.fraction or step < self.bar.value()
        if is_new_stage:
            self._started = time.monotonic()
        self.bar.setMaximum(BAR_STEPS if progress.total else 0)
        self.bar.setValue(step)
        elapsed = time.monotonic() - self._started
        self.words.setText(progress.label + _time_left(elapsed, progress.fraction))


def _time_left(elapsed: float, fraction: float) -> str:
    if elapsed < 1 or not fraction:
        return ""
    seconds = elapsed * (1 / fraction - 1)
    if seconds < 100:
        return f", {seconds:.0f} s left"
    return f", {seconds / 60:.0f} min left"
