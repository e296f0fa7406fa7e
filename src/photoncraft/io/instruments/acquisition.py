"""The files that an instrument wrote as one data set."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from photoncraft.data.stack import Stack


@dataclass(frozen=True)
class Acquisition:
    """Files that an instrument wrote as one data set."""

    path: Path  # what to read: the same, whichever member it was found from
    name: str
    files: frozenset[Path] = field(repr=False)  # members, side files and previews, resolved
    read: Callable[[], list[Stack]] = field(repr=False, compare=False)

    @classmethod
    def of(
        cls, path: Path, name: str, files: Iterable[Path], read: Callable[[], list[Stack]]
    ) -> Self:
        """From files and folders that need not be resolved, nor exist."""
        present = frozenset(file.resolve() for file in (path, *files) if file.exists())
        return cls(path, name, present, read)

    def holds(self, path: Path) -> bool:
        """Whether a file or folder belongs to it."""
        path = path.resolve()
        return not self.files.isdisjoint((path, *path.parents))
