"""Long work as a generator of progress, so that a bar, a worker and Cancel drive the same code."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Progress:
    """How far a task has come."""

    label: str
    done: float
    total: float  # 0 where it is not known
    detail: Any = None  # a partial result for live displays, of a type that each task documents

    @property
    def fraction(self) -> float:
        """The part that is done, from 0 to 1."""
        return min(1.0, self.done / self.total) if self.total else 0.0


Task: TypeAlias = Generator[Progress, None, Result]


def finish(
    task: Task[Result], on_progress: Callable[[Progress], object] = lambda progress: None
) -> Result:
    """Run a task to its end.

    Parameters
    ----------
    task : generator
        Yields `Progress` and returns a result, as `Denoiser.run()` does.
    on_progress : callable, optional
        Is given each `Progress`, which has a `label` and a `fraction`. An exception that it
        raises cancels the task.

    Returns
    -------
    object
        The task's result.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> from photoncraft.progress import finish
    >>> noisy = np.random.default_rng(0).poisson(4, (4, 64, 64))
    >>> seen = []
    >>> clean = finish(pc.Denoiser(noisy, axes="TYX").run(), seen.append)
    >>> [progress.fraction for progress in seen]
    [0.25, 0.5, 0.75, 1.0]
    """
    try:
        while True:
            on_progress(next(task))
    except StopIteration as stop:
        return stop.value
    finally:
        task.close()


def relayed(task: Task[Result], relay: Callable[[Progress], Progress]) -> Task[Result]:
    """The same task, with each progress passed through `relay`."""
    try:
        while True:
            yield relay(next(task))
    except StopIteration as stop:
        return stop.value
    finally:
        task.close()


def as_part(task: Task[Result], number: int, count: int, label: str = "") -> Task[Result]:
    """The same task, with its progress as that of part `number` of `count`."""

    def of_whole(progress: Progress) -> Progress:
        return Progress(label or progress.label, number + progress.fraction, count)

    return relayed(task, of_whole)
