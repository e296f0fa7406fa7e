"""Running tasks off the GUI thread, and telling the user when one fails."""

import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from napari.utils.notifications import ErrorNotification, notification_manager, show_error
from qtpy.QtCore import QObject, Signal

from photoncraft.errors import describe_error, is_bug
from photoncraft.progress import Progress, Task

Result = TypeVar("Result")
THREAD_NAME = "photoncraft-worker"
QUIET_SECONDS = 0.04  # between progress reports that carry nothing but a fraction


def report_error(error: BaseException) -> None:
    """Tell of a user's mistake in one line. A bug is called one, and keeps its traceback."""
    if is_bug(error):
        notification = ErrorNotification(error)
        notification.message = describe_error(error)
        notification_manager.dispatch(notification)
    else:
        show_error(describe_error(error))


def once(work: Callable[[], Result]) -> Task[Result]:
    """A plain function as a task."""
    yield Progress("", 0, 0)
    return work()


def _ignore(value: object) -> None:
    pass


class _Current:
    """The request in hand. It outlives the worker, so a thread can see that its window is gone."""

    request: object = None

    def drop(self, _: object = None) -> None:
        self.request = None


class Worker(QObject):
    """Runs one task at a time. Starting another cancels the last, of which no more is heard.

    napari's own workers take a RuntimeError, which torch raises, for a closed window, and never
    report it.
    """

    busy_changed = Signal(bool)
    progressed = Signal(object)
    _posted = Signal(object, object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._turn = threading.Lock()
        self._current = _Current()
        self._posted.connect(self._deliver)
        self.destroyed.connect(self._current.drop)

    @property
    def is_busy(self) -> bool:
        """Whether a task is running that has not been cancelled."""
        return self._current.request is not None

    def start(
        self,
        task: Task[Result],
        on_result: Callable[[Result], object] = _ignore,
        on_error: Callable[[str], object] = _ignore,
    ) -> None:
        """Run a task. An error becomes a notification, and its words also go to `on_error`."""
        request = object()
        self._current.request = request
        work = partial(self._run, request, task, on_result, on_error)
        threading.Thread(target=work, name=THREAD_NAME).start()
        self.busy_changed.emit(True)

    def cancel(self) -> None:
        """End the task at its next report of progress."""
        if self.is_busy:
            self._current.drop()
            self.busy_changed.emit(False)

    def _run(
        self,
        request: object,
        task: Task[Result],
        on_result: Callable[[Result], object],
        on_error: Callable[[str], object],
    ) -> None:
        with self._turn, closing(task):
            last_report = 0.0
            try:
                while self._is_wanted(request):
                    progress = next(task)
                    is_due = time.monotonic() - last_report > QUIET_SECONDS
                    if is_due or progress.detail is not None:
                        self._post(request, partial(self._report, progress))
                        last_report = time.monotonic()
            except StopIteration as stop:
                self._post(request, partial(self._finish, on_result, stop.value))
            except Exception as error:
                self._post(request, partial(self._fail, on_error, error))

    def _is_wanted(self, request: object) -> bool:
        return self._current.request is request and threading.main_thread().is_alive()

    def _post(self, request: object, action: Callable[[], object]) -> None:
        """Have the GUI thread do something."""
        if self._is_wanted(request):
            with suppress(RuntimeError):  # the window closed this instant
                self._posted.emit(request, action)

    def _deliver(self, request: object, action: Callable[[], object]) -> None:
        if self._current.request is request:
            action()

    def _report(self, progress: Progress) -> None:
        self.progressed.emit(progress)

    def _finish(self, handler: Callable[[Result], object], value: Result) -> None:
        self.cancel()
        handler(value)

    def _fail(self, on_error: Callable[[str], object], error: Exception) -> None:
        self._finish(on_error, describe_error(error))
        report_error(error)
