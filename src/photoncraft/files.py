"""Output that appears only when it is complete and replaces nothing unasked, from steady inputs."""

import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from photoncraft.errors import InputError, describe_error
from photoncraft.progress import Progress, Result, Task, relayed

PathLike = str | os.PathLike[str]
UNFINISHED_PREFIX = ".photoncraft-unfinished-"
UNFINISHED_DIGITS = 8  # few, since Windows limits a whole path to 260 characters


def is_zarr(path: Path) -> bool:
    """Whether a path is a Zarr store, whatever its name."""
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def files_of(sources: Iterable[Path]) -> list[Path]:
    """The files behind a stack's sources, in a fixed order.

    A Zarr store stands for all files in it. Any other folder stands for the files directly in it,
    unless the sources name those that are read.
    """
    sources = set(sources)
    itemised = {source.parent for source in sources}
    files: set[Path] = set()
    for source in sources:
        if not source.is_dir():
            files.add(source)
        elif is_zarr(source):
            files.update(filter(_is_content, source.rglob("*")))
        elif source not in itemised:
            files.update(filter(_is_content, source.iterdir()))
    return sorted(files)


def _is_content(path: Path) -> bool:
    """File managers drop hidden files into any folder that they show. Zarr's own begin with .z."""
    is_hidden = path.name.startswith(".") and not path.name.startswith(".z")
    return not is_hidden and path.is_file()


class InputWatch:
    """Notices when a file behind some sources is written, added or removed from now on.

    The sources are asked for anew at each check.
    """

    def __init__(self, sources: Callable[[], Iterable[Path]]) -> None:
        self._sources = sources
        self._first_state = self._state()

    def _state(self) -> set[tuple[Path, int, int]]:
        state = set()
        for file in files_of(self._sources()):
            with suppress(FileNotFoundError):
                status = file.stat()
                state.add((file, status.st_size, status.st_mtime_ns))
        return state

    def check(self) -> None:
        """Fail if anything has changed."""
        if changes := self._first_state ^ self._state():
            file, _, _ = min(changes)
            raise InputError(
                f"{file} changed while it was being read: run this again once it is complete."
            )

    def guarding(self, task: Task[Result]) -> Task[Result]:
        """The same task, checked when it ends and whenever its progress is complete.

        The latter is before a file that it writes takes its name.
        """

        def checked(progress: Progress) -> Progress:
            if progress.fraction == 1:
                self.check()
            return progress

        try:
            result = yield from relayed(task, checked)
        except Exception:
            self.check()  # a reader may have stumbled over the change
            raise
        self.check()
        return result


def unchanged(task: Task[Result], sources: Sequence[Path]) -> Task[Result]:
    """The same task, which fails if the files behind these sources change while it runs."""
    return (yield from InputWatch(lambda: sources).guarding(task))


def check_destination(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination that would harm an input, or that exists when overwriting is off."""
    target = path.resolve()
    for source in inputs:
        if _would_harm(target, source.resolve()):
            raise InputError(
                f"{path} is or lies in the input {source}, and inputs are never overwritten: "
                "pick another name."
            )
    if path.is_dir() and not is_zarr(path):
        raise InputError(f"{path} is a folder: give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} already exists: pick another name, or allow overwriting (--overwrite)."
        )


def _would_harm(target: Path, source: Path) -> bool:
    if source in (target, target.parent) or source.is_relative_to(target):
        return True
    if target.is_relative_to(source):
        return is_zarr(source)  # a subfolder is no part of a folder of frames
    return target.exists() and source.exists() and target.samefile(source)


def check_writable(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Find out before long work, not after it, that its result could not be saved."""
    check_destination(path, overwrite=overwrite, inputs=inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()


@contextmanager
def staged(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A scratch path for a file or folder, which becomes `path` only if the block ends well.

    It fails if the `inputs` change meanwhile. If the finished draft cannot take its name, what is
    there stays, and the error says where the draft is kept.
    """
    inputs = list(inputs)
    check_destination(path, overwrite=overwrite, inputs=inputs)
    watch = InputWatch(lambda: inputs)
    with _scratch_folder(path) as scratch:
        draft = scratch / "new"
        remove(draft)  # left by a run that was killed
        try:
            yield draft
            watch.check()
            _flush(draft)
        except BaseException:
            remove(draft)
            raise
        try:
            check_destination(path, overwrite=overwrite)
            _put_in_place(draft, path)
        except (OSError, InputError) as error:
            reason = getattr(error, "strerror", None) or describe_error(error).rstrip(".")
            raise OSError(
                f"The result could not be named {path} ({reason}), "
                f"so it is kept as {_rescue(draft, path)}."
            ) from error


@contextmanager
def _scratch_folder(path: Path) -> Iterator[Path]:
    """A hidden, locked folder. It is the same on every try, so that a rerun tidies it away."""
    digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()
    folder = path.with_name(UNFINISHED_PREFIX + digest[:UNFINISHED_DIGITS])
    folder.mkdir(parents=True, exist_ok=True)
    with _held(folder, path):
        yield folder


def clear_unfinished(folder: Path) -> None:
    """Remove the drafts that killed runs left in a folder."""
    for scratch in folder.glob(f"{UNFINISHED_PREFIX}*"):
        with suppress(InputError, OSError), _held(scratch, scratch):
            remove(scratch / "new")


@contextmanager
def _held(folder: Path, path: Path) -> Iterator[None]:
    """Lock the scratch folder of a path, and remove it afterwards."""
    try:
        lock = FileLock(folder / "lock", thread_local=False).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another run is writing {path}.") from error
    try:
        with lock:
            yield
    finally:
        with suppress(OSError):  # it stays if it holds a draft that could not be moved
            (folder / "lock").unlink(missing_ok=True)
            folder.rmdir()


def _put_in_place(draft: Path, path: Path) -> None:
    if not path.exists() or (path.is_file() and draft.is_file()):
        draft.replace(path)
        return
    # No system swaps folders in one step. In between, the old one lies where nothing deletes it.
    old = set_aside(path)
    try:
        draft.replace(path)
    except BaseException:
        try:
            old.rename(path)
        except OSError as error:
            raise OSError(f"{error.strerror or error}; the earlier one is now {old}") from error
        raise
    with suppress(OSError):
        remove(old.rename(draft))  # out of sight first, so that half of it is never seen


def set_aside(path: Path) -> Path:
    """Give a file or a folder a free name that starts with "old"."""
    return path.rename(_free_name(path, "old"))


def _rescue(draft: Path, path: Path) -> Path:
    """Move a finished draft to a name beside `path` if that can be done, and say where it is."""
    kept = _free_name(path, "new")
    try:
        shutil.move(draft, kept)
    except OSError:
        return draft
    return kept


def _free_name(path: Path, label: str) -> Path:
    numbered = (f"{label}{number}" for number in itertools.count(2))
    names = (path.with_name(f"{word}-{path.name}") for word in itertools.chain([label], numbered))
    return next(name for name in names if not name.exists())


def remove(path: Path) -> None:
    """Delete a file or a folder, as far as that can be done."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


def _flush(draft: Path) -> None:
    """Or a power cut could leave a finished name on unwritten data."""
    for file in draft.rglob("*") if draft.is_dir() else [draft]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
