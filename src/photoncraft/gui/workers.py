"""Running tasks off the GUI thread."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from napari.utils.notifications import show_error
from qtpy.QtCore import QObject, Signal

from photoncraft.errors import describe_error
from photoncraft.progress import Progress, Task

QUIET_SECONDS = 0.04  # between progress reports that carry nothing but a fraction
Handler = Callable[[Any], object]


def _ignore(value: object) -> None:
    pass


class Worker(QObject):
    """Runs one task at a time. Starting another cancels the last, and nothing more is heard of a cancelled task.

    napari's own workers take a RuntimeError, which torch raises, for a closed window, and never report it.
    """

    busy_changed = Signal(bool)
    progressed = Signal(object)
    _delivered = Signal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._turn, self._current = threading.Lock(), _Requests()
        self._delivered.connect(self._deliver)
        self.destroyed.connect(self._current.drop)

    @property
    def is_busy(self) -> bool:
        return self._current.request is not None

    def start(
        self, task: Task[Any], on_result: Handler = _ignore, on_error: Handler = _ignore
    ) -> None:
        """An error becomes a notification, and its words also go to `on_error`."""
        self._current.request = request = object()
        threading.Thread(
            target=self._run, args=(request, task, on_result, on_error), name="photoncraft-lane"
        ).start()
        self.busy_changed.emit(True)

    def cancel(self) -> None:
        if self.is_busy:
            self._current.drop()
            self.busy_changed.emit(False)

    def _run(self, request: object, task: Task[Any], on_result: Handler, on_error: Handler) -> None:
        def is_wanted() -> bool:
            return self._current.request is request and threading.main_thread().is_alive()

        def post(action: Callable[[], object]) -> None:
            if is_wanted():
                with suppress(RuntimeError):  # the window closed this instant
                    self._delivered.emit(request, action)

        with self._turn, closing(task):
            reported = 0.0
            try:
                while is_wanted():
                    progress: Progress = next(task)
                    if progress.detail is not None or time.monotonic() - reported > QUIET_SECONDS:
                        post(partial(self._report, progress))
                        reported = time.monotonic()
            except StopIteration as stop:
                post(partial(self._end, on_result, stop.value))
            except Exception as error:
                post(partial(self._fail, on_error, describe_error(error)))

    def _deliver(self, request: object, action: Callable[[], object]) -> None:
        if self._current.request is request:
            action()

    def _report(self, progress: Progress) -> None:
        self.progressed.emit(progress)

    def _fail(self, on_error: Handler, words: str) -> None:
        self._end(on_error, words)
        show_error(words)

    def _end(self, handle: Handler, value: Any) -> None:
        self.cancel()
        handle(value)


class _Requests:
    """Outlives the lane, so that a worker can see that its window has gone."""

    request: object = None

    def drop(self, *_: object) -> None:
        self.request = None


def once(work: Callable[[], Any]) -> Task[Any]:
    """A plain function as a task."""
    yield Progress("", 0, 0)
    return work()
