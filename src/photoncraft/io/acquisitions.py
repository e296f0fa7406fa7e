"""Acquisitions that span files. Each is one input, whichever of its files or folders is given."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from photoncraft.errors import InputError
from photoncraft.io import formats
from photoncraft.io.reading import read_all


@dataclass(frozen=True)
class Acquisition:
    """Files that an instrument wrote as one data set."""

    path: Path  # what to read: the same, whichever member it was found from
    name: str
    files: frozenset[Path]  # its members, side files, previews and subfolders, resolved

    def holds(self, path: Path) -> bool:
        """Whether a file or folder belongs to it."""
        path = path.resolve()
        return not self.files.isdisjoint((path, *path.parents))


def acquisitions_in(folder: Path) -> list[Acquisition]:
    """The acquisitions that have files in a folder."""
    found: list[Acquisition] = []
    for path in formats.files_in(folder, formats.TIFF_SUFFIXES):
        if ".ome." in path.name and not any(known.holds(path) for known in found):
            with suppress(InputError):
                files = frozenset(file for stack in read_all(path) for file in stack.sources)
                if len(files) > 1:
                    found.append(Acquisition(path.resolve(), formats.stem(path), files))
    return found


def find_acquisition(path: Path) -> Acquisition | None:
    """The acquisition that a file belongs to, or that fills a folder."""
    folder = path if path.is_dir() else path.parent
    members = formats.images_in(path) if path.is_dir() else [path]
    for acquisition in acquisitions_in(folder):
        if all(acquisition.holds(member) for member in members):
            return acquisition
    return None
