"""What results are called, and which of those in a folder belongs to which input."""

import itertools
import re
from collections import Counter
from pathlib import Path

from photoncraft.batch import first_records
from photoncraft.batch.inputs import RESULT_MARK, Input
from photoncraft.batch.provenance import Provenance, Record, digest, locations
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import is_zarr
from photoncraft.io import formats
from photoncraft.io.reading import read

LONGEST_SERIES_NAME = 60  # characters
TAG_DIGITS = 6  # of the digest that tells namesakes apart
_TAGGED = re.compile(rf"-[0-9a-f]{{{TAG_DIGITS}}}{RESULT_MARK}\.")


def format_like(source: Path) -> str:
    """The format that suits an input. Video gives TIFF, since its own 8 bits are only for show."""
    suffix = source.suffix.lower()
    if is_zarr(source):
        return "ome-zarr"
    if suffix in formats.HDF5_SUFFIXES:
        return "hdf5"
    if ".ome." in source.name.lower() or suffix in formats.VENDOR_SUFFIXES:
        return "ome-tiff"
    return "tiff"


def format_of(output: Path) -> str:
    """The format that a file's name asks for."""
    name = re.sub(r"\.tiff$", ".tif", output.name.lower())
    if name.endswith(formats.FORMATS["ome-tiff"]):
        return "ome-tiff"
    suffix = Path(name).suffix
    others = {".tif": "tiff", ".zarr": "ome-zarr", ".hdf5": "hdf5", ".h5": "hdf5"}
    return others.get(suffix, suffix.removeprefix("."))


def of_series(path: Path, number: int, count: int) -> Path:
    """A file that the user named, for one of the `count` series in the input."""
    if count == 1:
        return path
    stem = formats.stem(path)
    return path.with_name(f"{stem}_series{number}{path.name.removeprefix(stem)}")


def base_name(source: Input, stack: Stack) -> str:
    """The input's name, with that of the series in a form that any file system takes."""
    series = re.sub(r"[^\w.-]+", "_", stack.name.removeprefix(source.name)).rstrip("_")
    return source.name + series[:LONGEST_SERIES_NAME]


class ResultFolder:
    """A folder of results. Each keeps its name for as long as its input is known."""

    def __init__(self, folder: Path, inputs: list[Input], format: str) -> None:
        self._folder = folder
        self._format = format
        self._name_counts = Counter(source.name.casefold() for source in inputs)
        self._occupied = {place for source in inputs for place in locations(source.path, folder)}
        names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
        self._tagged_names = list(filter(_TAGGED.search, names))
        self._records: dict[Path, Record] = {}
        self._given_out: set[str] = set()

    def record(self, path: Path) -> Record:
        """As the batch found it. Empty for anything but a whole file that Photoncraft wrote."""
        if path not in self._records:
            try:
                self._records[path] = read(path).record
            except InputError:
                self._records[path] = {}
        return self._records[path]

    def known_content(self, source: Input, stack: Stack, stamp: str) -> str:
        """The digest of an input's content, if a result holds it and its files are untouched."""
        for path in self._candidates(source, stack):
            earlier = Provenance.from_record(self.record(path))
            if earlier and earlier.stamp == stamp:
                return earlier.content
        return ""

    def place_for(
        self, source: Input, stack: Stack, provenance: Provenance, has_namesake: bool
    ) -> Path:
        """Where this input's result is or will be. It is never where another input's is.

        `has_namesake` says that another series in the input has the same name.
        """
        path = self._earlier_result(source, stack, provenance)
        if path is None:
            is_ambiguous = has_namesake or self._name_counts[source.name.casefold()] > 1
            path = self._new_place(source, stack, provenance, is_ambiguous)
        self._given_out.add(path.name.casefold())
        return path

    def _path(self, source: Input, stack: Stack, tag: str = "") -> Path:
        format = format_like(source.path) if self._format == "auto" else self._format
        suffix = formats.FORMATS[format]
        return self._folder / f"{base_name(source, stack)}{tag}{RESULT_MARK}{suffix}"

    def _candidates(self, source: Input, stack: Stack) -> list[Path]:
        plain = self._path(source, stack)
        start = base_name(source, stack)
        end = plain.name.removeprefix(start)
        tagged = (
            self._folder / name
            for name in self._tagged_names
            if name.startswith(f"{start}_") and name.endswith(end)
        )
        return [path for path in (plain, *tagged) if path.name.casefold() not in self._given_out]

    def _earlier_result(self, source: Input, stack: Stack, provenance: Provenance) -> Path | None:
        """One made from what lay at this path, or else from the same data before it was moved."""
        moved = []
        for path in self._candidates(source, stack):
            earlier = Provenance.from_record(self.record(path))
            if earlier is None:
                if first_records.is_made_from(self.record(path), stack):
                    moved.append(path)
            elif earlier.is_same_place(provenance):
                return path
            elif earlier.is_same_data(provenance) and self._occupied.isdisjoint(earlier.locations):
                moved.append(path)
        return moved[0] if moved else None

    def _new_place(
        self, source: Input, stack: Stack, provenance: Provenance, is_ambiguous: bool
    ) -> Path:
        plain = self._path(source, stack)
        if not is_ambiguous and self._is_unclaimed(plain):
            return plain
        parent = source.path.resolve().parent.name
        origin = (provenance.locations[0], provenance.series)
        tags = (f"_{parent}-{digest([origin, tries])[:TAG_DIGITS]}" for tries in itertools.count())
        return next(filter(self._is_unclaimed, (self._path(source, stack, tag) for tag in tags)))

    def _is_unclaimed(self, path: Path) -> bool:
        return path.name.casefold() not in self._given_out and "batch" not in self.record(path)
