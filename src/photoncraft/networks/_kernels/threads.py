"""Compiling CPU kernels, and running them on all cores."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

import numba
import numpy as np
import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_this_thread = threading.local()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile without the GIL. numba's own `parallel=True` can abort the process when two threads use it."""
    options = {
        "nogil": True,
        "fastmath": {"contract", "nsz", "arcp", "reassoc"},
        "error_model": "numpy",
    }
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the installation nor the home folder is writable
        return numba.njit(**options)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for kernels that must melt into its caller, so that its vectors stay in registers."""
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)(function)


def workers() -> int:
    """The cores that the caller may use: one, if it is itself a worker."""
    return 1 if getattr(_this_thread, "is_worker", False) else torch.get_num_threads()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, "photoncraft", lambda: setattr(_this_thread, "is_worker", True))


def parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    items = list(items)
    if len(items) == 1 or workers() == 1:
        return [function(item) for item in items]
    return list(_pool(workers()).map(function, items))


def in_bands(function: Callable[..., None], length: int, multiple: int, *arguments: Any) -> None:
    """Call `function(*arguments, start, stop)` on one band of 0..length for each core, cut at multiples."""
    units = -(-length // multiple)
    count = max(1, min(workers(), units))
    edges = [min(length, units * band // count * multiple) for band in range(count + 1)]
    parallel(lambda band: function(*arguments, *band), pairwise(edges))


def scratch(owner: str, layout: object, length: int) -> np.ndarray:
    """This thread's aligned workspace: zeros at first, then as it was left for as long as the layout is the same."""
    if getattr(_this_thread, owner, (None,))[0] != layout:
        spacious = np.zeros(length + 16, "f4")
        setattr(_this_thread, owner, (layout, spacious[-spacious.ctypes.data % 64 // 4 :][:length]))
    return getattr(_this_thread, owner)[1]
