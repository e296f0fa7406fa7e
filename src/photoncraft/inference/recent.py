"""A bounded cache whose size is chosen at run time, and which holds no reference to its owner."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """The most recently used values, by key."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._values: dict[Hashable, Value] = {}
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """The kept value, or else a new one, for which the least recent makes room first."""
        with self._lock:
            if key in self._values:
                value = self._values.pop(key)
            else:
                if len(self._values) >= self._capacity:
                    del self._values[next(iter(self._values))]
                value = make()
            self._values[key] = value
            return value
