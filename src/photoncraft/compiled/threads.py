"""Running CPU kernels on all cores, and the memory that each thread keeps between calls."""

import math
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import NamedTuple, TypeVar

import torch

from photoncraft.compiled.compiler import Flat

CONDUCTORS = 2  # one's calls of torch overlap the other's kernels. Each keeps its own scratch
MOST_SPARE = 8  # times the floats that are wanted, up to which old memory is kept

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Scratch(NamedTuple):
    layout: Hashable
    floats: Flat  # the start of `memory`
    memory: Flat


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.cores: int | None = None  # that it may hand work to, if it is one of our own threads
        self.scratch: dict[str, _Scratch] = {}


_this_thread = _ThreadState()


def workers() -> int:
    """The cores that the caller may use: one, if it is itself a worker."""
    return _this_thread.cores or torch.get_num_threads()


def _become_worker(cores: int) -> None:
    """Keep torch's work on this thread, too. Threads of its own would spin and take a core."""
    _this_thread.cores = 1
    torch.get_num_threads()  # or torch would apply its default at first use
    torch.set_num_threads(1)
    # That is also the default for new threads now, which only another thread can put back.
    other = threading.Thread(target=torch.set_num_threads, args=(cores,))
    other.start()
    other.join()


@cache
def _pool(cores: int, name: str = "photoncraft", size: int | None = None) -> ThreadPoolExecutor:
    """All its threads start at once, so that none changes torch's default later on."""
    size = size or cores
    pool = ThreadPoolExecutor(size, name, _become_worker, (cores,))
    all_started = threading.Barrier(size)
    list(pool.map(lambda _: all_started.wait(), range(size)))
    return pool


def _after_fork() -> None:
    """A fork inherits no thread, and torch would wait for its own for ever."""
    _pool.cache_clear()
    torch.set_num_threads(1)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)


def conducted(work: Callable[[], Result]) -> Result:
    """Call work that mixes kernels with light calls of torch, on a thread where those run inline.

    After each call torch's own threads would spin, on the cores that the next kernel needs. The
    work may take no lock and read no stack.
    """
    cores = workers()
    if cores == 1 or _this_thread.cores:
        return work()

    def conduct() -> Result:
        _this_thread.cores = cores
        return work()

    return _pool(cores, "photoncraft-conductor", CONDUCTORS).submit(conduct).result()


def aside(work: Callable[[], Result]) -> Result:
    """Call small work as a worker would, but not queued behind what the cores have in hand."""
    cores = workers()
    return work() if cores == 1 else _pool(cores, "photoncraft-aside").submit(work).result()


def overlapped(function: Callable[[Item], Result], items: Iterable[Item]) -> Generator[Result]:
    """Map on all cores, while this thread makes the next item and uses the last result.

    One more item than there are cores is in hand at a time. Like all work for the cores, `function`
    may take no lock and read no stack.
    """
    cores = workers()
    if cores == 1:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_pool(cores).submit(function, item))
            if len(pending) > cores:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait([future for future in pending if not future.cancel()])


def parallel(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Map on all cores. A single item runs on this thread, and so may use the cores itself."""
    items = list(items)
    if len(items) == 1 or workers() == 1:
        return [function(item) for item in items]
    return list(_pool(workers()).map(function, items))


def in_bands(function: Callable[[int, int], None], length: int, multiple: int) -> None:
    """Call `function(start, stop)` on one band of 0..length for each core, cut at multiples."""
    units = math.ceil(length / multiple)
    count = min(workers(), units)
    if count <= 1:
        function(0, length)
        return
    edges = [min(length, units * band // count * multiple) for band in range(count + 1)]
    parallel(lambda band: function(*band), pairwise(edges))


def in_groups(function: Callable[[slice], Result], count: int, largest: int) -> list[Result]:
    """Map over slices of `count` items: as long as may be, while all cores have work."""
    size = max(min(largest, count // workers()), 1)
    return parallel(function, [slice(start, start + size) for start in range(0, count, size)])


def aligned_zeros(length: int) -> Flat:
    """Floats that start on a cache line, as torch's do and NumPy's do not."""
    return torch.zeros(length, dtype=torch.float32, device="cpu").numpy()


def scratch(owner: str, layout: Hashable, length: int) -> Flat:
    """At least so many floats of this thread: zeros, or as they were left under the same layout."""
    kept = _this_thread.scratch.get(owner)
    if kept and kept.layout == layout and len(kept.floats) >= length:
        return kept.floats
    # A frame's tiles differ in size, and fresh memory takes ten times as long as clearing the old.
    if kept and length <= len(kept.memory) <= MOST_SPARE * length:
        memory = kept.memory
        memory[:length] = 0
    else:
        memory = aligned_zeros(length)
    _this_thread.scratch[owner] = _Scratch(layout, memory[:length], memory)
    return memory[:length]
