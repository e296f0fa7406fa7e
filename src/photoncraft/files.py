"""Output that appears only when complete, and replaces nothing unasked."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]
UNFINISHED_PREFIX = ".photoncraft-unfinished-"


def check_destination(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse a destination that is, holds or lies inside an input, or that exists when overwriting is off."""
    for source in inputs:
        here, there = path.resolve(), source.resolve()
        is_same_file = path.exists() and source.exists() and path.samefile(source)
        if is_same_file or here.is_relative_to(there) or there.is_relative_to(here):
            raise ValueError(f"{path} is or lies in the input {source}. Raw data is never overwritten: pick another.")
    if path.is_dir() and not any((path / name).exists() for name in ("zarr.json", ".zgroup", ".zarray")):
        raise ValueError(f"{path} is a folder. Give the name of a file.")
    if path.exists() and not overwrite:
        raise ValueError(f"{path} already exists. Pick another name, or allow overwriting (--overwrite).")


@contextmanager
def staged(path: Path, *, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """A scratch path for a file or folder, which becomes `path` only if the block ends well."""
    check_destination(path, overwrite=overwrite, inputs=inputs)
    path.parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=UNFINISHED_PREFIX, dir=path.parent))
    try:
        draft = folder / "draft"
        yield draft
        for file in draft.rglob("*") if draft.is_dir() else [draft]:
            if file.is_file():
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())  # or a power cut could leave a finished name on unwritten data
        check_destination(path, overwrite=overwrite)
        if path.is_dir() or (path.exists() and draft.is_dir()):
            path.rename(folder / "replaced")
        draft.replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
