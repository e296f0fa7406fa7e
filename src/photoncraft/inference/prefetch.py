"""Overlapping one stage of a stream with the next."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

Item = TypeVar("Item")


def prefetched(items: Iterator[Item], depth: int) -> Generator[Item]:
    """Give the same items, made on another thread up to `depth` before they are asked for.

    None may not be an item.
    """
    thread = ThreadPoolExecutor(1, "photoncraft-prefetch")
    try:
        coming = deque(thread.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)


class ReadAhead(Generic[Item]):
    """Reads items on another thread, in the order in which they are expected to be wanted.

    They come in two runs of half the `depth`, as handing over a small frame takes as long as
    reading it.
    """

    def __init__(self, read: Callable[[int], Item], indices: range, depth: int) -> None:
        self._read = read
        self._indices = indices  # of those still to come
        size = math.ceil(depth / 2)
        runs = (indices[start : start + size] for start in range(0, len(indices), size))
        self._runs = prefetched((list(map(read, run)) for run in runs), min(depth, 2))
        self._items = itertools.chain.from_iterable(self._runs)

    def get(self, index: int) -> Item:
        """Give one item, and drop any before it. One that is not to come is read here and now."""
        if index not in self._indices:
            return self._read(index)
        skipped = index - self._indices.start
        self._indices = self._indices[skipped + 1 :]
        return next(itertools.islice(self._items, skipped, None))

    def close(self) -> None:
        """Stop reading."""
        self._runs.close()
