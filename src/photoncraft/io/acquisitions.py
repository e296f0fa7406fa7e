"""Acquisitions that span files. Each is one input, whichever of its files or folders is given."""

from contextlib import suppress
from pathlib import Path

from photoncraft.files import is_zarr
from photoncraft.io import formats, ome_tiff
from photoncraft.io.failures import UnreadableFile, naming
from photoncraft.io.instruments import metamorph, micro_manager, prairie, scanimage, thorimage
from photoncraft.io.instruments.acquisition import Acquisition

__all__ = ["Acquisition", "acquisitions_in", "find_acquisition"]

# An instrument's own description outranks the OME-XML that it may also write.
FINDERS = (
    thorimage.find,
    metamorph.find,
    micro_manager.find,
    prairie.find,
    scanimage.find,
    ome_tiff.find,
)
LEADING_SUFFIXES = (*formats.TIFF_SUFFIXES, ".raw")  # every acquisition has such a file


def find_acquisition(path: Path) -> Acquisition | None:
    """The acquisition that a file belongs to, or that holds every image under a folder."""
    if not path.is_dir():
        return _of_file(path) if path.is_file() else None
    found = [] if is_zarr(path) else acquisitions_in(path)
    if len(found) != 1:
        return None
    for entry in path.rglob("*"):
        is_image = entry.suffix.lower() in (*formats.SUFFIXES, ".zarr", ".raw")
        is_hidden = any(part.startswith(".") for part in entry.relative_to(path).parts)
        if is_image and not is_hidden and not found[0].holds(entry):
            return None
    return found[0]


def acquisitions_in(folder: Path) -> list[Acquisition]:
    """The acquisitions that have files in a folder, or whose own subfolders lie in it."""
    found: dict[Path, Acquisition] = {}
    taken: set[Path] = set()
    for path in formats.files_in(folder, LEADING_SUFFIXES) + micro_manager.files_below(folder):
        acquisition = None if path.resolve() in taken else _of_file(path)
        if acquisition is not None:
            found.setdefault(acquisition.path, acquisition)
            taken |= acquisition.files
    return list(found.values())


def _of_file(path: Path) -> Acquisition | None:
    path = path.parent.resolve() / path.name  # a link keeps its name, and its place among the rest
    for find in FINDERS:
        with suppress(UnreadableFile), naming(path):  # the damage is told when the file is read
            acquisition = find(path)
            if acquisition is not None and acquisition.holds(path):
                return acquisition
    return None
