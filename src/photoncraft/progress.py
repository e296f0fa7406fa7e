"""Long work is a generator of progress, so a progress bar, a napari worker and Cancel all drive the same code."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    label: str
    done: float
    total: float
    detail: Any = None  # a partial result, for live displays

    @property
    def fraction(self) -> float:
        return min(1.0, self.done / self.total) if self.total else 1.0


Task: TypeAlias = Generator[Progress, None, Result]


def finish(task: Task[Result], on_progress: Callable[[Progress], object] = lambda progress: None) -> Result:
    """Run a task to its end and return its result."""
    try:
        while True:
            on_progress(next(task))
    except StopIteration as stop:
        return stop.value
    finally:
        task.close()
