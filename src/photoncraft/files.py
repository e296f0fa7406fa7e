"""Output that appears only when complete, and replaces nothing unasked."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from photoncraft.errors import InputError

PathLike = str | os.PathLike[str]
UNFINISHED_PREFIX = ".photoncraft-unfinished-"


def check_destination(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination that is, holds or lies inside an input, or that exists when overwriting is off."""
    for source in inputs:
        here, there = path.resolve(), source.resolve()
        is_same_file = path.exists() and source.exists() and path.samefile(source)
        if is_same_file or here.is_relative_to(there) or there.is_relative_to(here):
            raise InputError(
                f"{path} is or lies in the input {source}. Raw data is never overwritten: pick another."
            )
    if path.is_dir() and not is_zarr(path):
        raise InputError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise InputError(
            f"{path} already exists. Pick another name, or allow overwriting (--overwrite)."
        )


def check_writable(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Find out before long work, not after it, that its result could not be saved."""
    check_destination(path, overwrite=overwrite, inputs=inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path.parent).close()


@contextmanager
def staged(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A scratch path for a file or folder, which becomes `path` only if the block ends well."""
    check_destination(path, overwrite=overwrite, inputs=inputs)
    # The same name on every try, so that a rerun clears away what a killed run left.
    folder = path.with_name(
        UNFINISHED_PREFIX + hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]
    )
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock", thread_local=False).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another run is writing {path}.") from error
    try:
        with lock:
            shutil.rmtree(folder / "work", ignore_errors=True)
            (folder / "work").mkdir()
            yield (draft := folder / "work" / "draft")
            _flush(draft)
            check_destination(path, overwrite=overwrite)
            if path.is_dir() or (path.exists() and draft.is_dir()):
                path.rename(draft.with_name("replaced"))
            draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _flush(draft: Path) -> None:
    """Or a power cut could leave a finished name on unwritten data."""
    for file in draft.rglob("*") if draft.is_dir() else [draft]:
        if file.is_file():
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))
