"""Which inputs a batch finds in the files and folders that it is given."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from photoncraft.batch.numbered import by_pattern, common_name, movie_axes
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.files import is_zarr
from photoncraft.io import formats
from photoncraft.io.acquisitions import Acquisition, acquisitions_in, find_acquisition
from photoncraft.io.reading import read_all, read_frames

RESULT_MARK = "_denoised"  # ends the name of every result in a folder


@dataclass(frozen=True)
class Input:
    """A file, a Zarr store or an acquisition that spans files."""

    path: Path
    name: str  # which its results are named after
    # Its files and folders when it was found, resolved, if it has several.
    members: frozenset[Path] = field(default=frozenset(), compare=False, repr=False, kw_only=True)

    def open(self) -> list[Stack]:
        """Every series in it."""
        return read_all(self.path)

    def sources(self) -> list[Path]:
        """What is known to belong to it before it is opened."""
        return [self.path.resolve()]

    @cached_property
    def files(self) -> frozenset[Path]:
        """Its files and folders when it was found, resolved."""
        return self.members or frozenset([self.path.resolve()])

    def absolute(self) -> "Input":
        """The same input, as a process in another working directory finds it."""
        return replace(self, path=self.path.absolute())


@dataclass(frozen=True)
class NumberedFrames(Input):
    """Numbered files that are one movie. Its path is their folder, if they are alone in it."""

    pattern: Path  # their path, with # for each number
    axes: str

    def open(self) -> list[Stack]:
        """The movie."""
        stack = read_frames(self.sources())
        if stack.ndim != len(self.axes):
            raise InputError(f"The files {self.pattern} changed after they were listed.")
        return [replace(stack.relabelled(self.axes), name=self.name)]

    def sources(self) -> list[Path]:
        """The files that it has by now."""
        return by_pattern(_images_in(self.pattern.parent.resolve())).get(self.pattern.name, [])

    def absolute(self) -> Input:
        """The same movie, as a process in another working directory finds it."""
        return replace(self, path=self.path.absolute(), pattern=self.pattern.absolute())


@dataclass(frozen=True)
class UnlistedFolder(Input):
    """A folder that could not be searched. It fails when its turn comes, and stops nothing else."""

    error: Exception = field(compare=False)

    def open(self) -> list[Stack]:
        """Raise what went wrong."""
        raise self.error

    def sources(self) -> list[Path]:
        """None are known."""
        return []


def frames_input(pattern: Path, files: list[Path], axes: str) -> NumberedFrames:
    """The movie of some numbered files, named after their folder if they are alone in it."""
    members = frozenset(file.resolve() for file in files)
    folder = pattern.parent
    if len(files) == len(_images_in(folder)):
        return NumberedFrames(folder, formats.stem(folder), pattern, axes, members=members)
    return NumberedFrames(pattern, common_name(files), pattern, axes, members=members)


def find_inputs(paths: Iterable[Path], output: Path, axes: str | None = None) -> list[Input]:
    """Each input once. Folders are searched at any depth, but not for earlier results."""
    search = _Search(output, axes)
    found: dict[Path, Input] = {}
    for path in paths:
        for one in search.inputs_at(path):
            found.setdefault(one.path.resolve(), one)
    return list(found.values())


class _Search:
    def __init__(self, output: Path, axes: str | None) -> None:
        self._output = output.resolve()
        self._axes = axes
        self._searched: set[Path] = set()  # so that links cannot lead in a circle
        self._acquired: dict[Path, Input] = {}  # the acquisition of each file or subfolder

    def inputs_at(self, path: Path) -> Iterator[Input]:
        try:
            if path.is_dir() and not _is_store(path):
                yield from self._tree(path, is_given=True)
            else:
                yield self._acquisition_of(path) or self._file(path)
        except Exception as error:
            yield UnlistedFolder(path, path.name, error)

    def _file(self, path: Path) -> Input:
        acquisition = find_acquisition(path)
        return Input(path, formats.stem(path)) if acquisition is None else self._add(acquisition)

    def _add(self, acquisition: Acquisition) -> Input:
        found = Input(acquisition.path, acquisition.name, members=acquisition.files)
        self._acquired |= dict.fromkeys(acquisition.files, found)
        return found

    def _acquisition_of(self, path: Path) -> Input | None:
        place = path.resolve()
        return next(filter(None, map(self._acquired.get, (place, *place.parents))), None)

    def _tree(self, folder: Path, is_given: bool = False) -> Iterator[Input]:
        here = folder.resolve()
        if here in self._searched:
            return
        self._searched.add(here)
        yield from map(self._add, acquisitions_in(folder))
        yield from self._loose_files(folder, is_given)
        for inner in sorted(filter(Path.is_dir, folder.iterdir())):
            is_link_upwards = here.is_relative_to(inner.resolve())
            is_left_out = inner.resolve() == self._output or inner.name.startswith(".")
            if not (is_left_out or is_link_upwards or self._acquisition_of(inner)):
                yield from self._subfolder(inner)

    def _loose_files(self, folder: Path, is_given: bool) -> Iterator[Input]:
        """Metadata outranks names, so only files of no acquisition can be numbered frames."""
        images = _images_in(folder)
        loose = (file for file in images if self._acquisition_of(file) is None)
        for pattern, files in by_pattern(loose).items():
            is_alone = len(files) == len(images)
            axes = movie_axes(files, self._axes, takes_given=is_given and is_alone)
            if axes is None:
                yield from (Input(file, formats.stem(file)) for file in files)
            else:
                yield frames_input(folder / pattern, files, axes)

    def _subfolder(self, folder: Path) -> Iterator[Input]:
        try:
            if not _is_store(folder):
                yield from self._tree(folder)
            elif not is_result(folder):
                yield Input(folder, formats.stem(folder))
        except Exception as error:
            yield UnlistedFolder(folder, folder.name, error)


def _images_in(folder: Path) -> list[Path]:
    return [file for file in formats.images_in(folder) if not is_result(file)]


def _is_store(folder: Path) -> bool:
    """One that is half copied has only its name to go by, and must be refused, not passed over."""
    return is_zarr(folder) or folder.suffix.lower() == ".zarr"


def is_result(path: Path) -> bool:
    """Whether a batch would have given a result this name."""
    return formats.stem(path).endswith(RESULT_MARK)
