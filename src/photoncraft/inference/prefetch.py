"""Overlapping one stage of a stream with the next."""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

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
