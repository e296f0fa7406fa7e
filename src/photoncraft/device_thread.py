"""The one thread that does all work on a GPU.

An Apple GPU aborts the process when two threads use it, and cuDNN's handles and plans belong to
the thread that made them. Work for this thread must take no lock and read no stack: another
thread may hold that lock while it waits its turn, and a stack may itself be denoised on demand.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    import torch

THREAD_NAME = "photoncraft-gpu"

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Result = TypeVar("Result")

_executors: dict[int, ThreadPoolExecutor] = {}  # by process, since a fork inherits no thread


def on_device(
    device: torch.device,
    work: Callable[Arguments, Result],
    *args: Arguments.args,
    **kwargs: Arguments.kwargs,
) -> Result:
    """Call `work` on the GPU's thread and wait for it. For the CPU it is a plain call."""
    if device.type == "cpu" or threading.current_thread().name.startswith(THREAD_NAME):
        return work(*args, **kwargs)
    # An executor starts its thread only when it is given work, so a spare one costs nothing.
    executor = _executors.setdefault(os.getpid(), ThreadPoolExecutor(1, THREAD_NAME))
    future = executor.submit(work, *args, **kwargs)
    try:
        return future.result()
    finally:
        del future  # or an error's traceback would hold it in a cycle, and with it GPU memory


def stepped_on(
    device: torch.device, task: Generator[Item, None, Result]
) -> Generator[Item, None, Result]:
    """The same task, with each step taken by `on_device`. Other work fits in between the steps."""
    try:
        while True:
            yield on_device(device, next, task)
    except StopIteration as stop:
        return stop.value
