"""What a result was made from, as its record holds it, so that a rerun knows what is finished."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from photoncraft.io.sharing import open_shared
from photoncraft.networks.model import Model
from photoncraft.noise.model import NoiseModel
from photoncraft.progress import Progress, Task
from photoncraft.settings import DenoiseSettings

Record = dict[str, Any]  # as JSON holds it
DIGEST_DIGITS = 16
BLOCK_BYTES = 2**23  # read between two chances to cancel


@dataclass(frozen=True)
class Provenance:
    """Digests of one series of one input, and of what was asked for. They give away no path."""

    locations: list[str]  # where the input lay
    series: int
    stamp: str  # of its files' paths, sizes and times
    content: str  # of all their bytes; empty where they were not read for it
    choices: str

    def is_same_place(self, other: "Provenance") -> bool:
        """Whether both inputs lay at one path, whatever was there."""
        return self.series == other.series and not set(self.locations).isdisjoint(other.locations)

    def is_same_data(self, other: "Provenance") -> bool:
        """Whether both inputs are the same, wherever they lay."""
        is_same_content = self.content != "" and self.content == other.content
        return self.series == other.series and (is_same_content or self.stamp == other.stamp)

    @classmethod
    def from_record(cls, record: Record) -> "Provenance | None":
        """The provenance in a result's record, if it has one."""
        known = record.get("batch", {})
        names = [field.name for field in fields(cls)]
        return cls(*(known[name] for name in names)) if known.keys() >= set(names) else None


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold, with models and arrays by their content."""
    text = json.dumps(value, sort_keys=True, default=_by_content)
    return hashlib.sha256(text.encode()).hexdigest()[:DIGEST_DIGITS]


def _by_content(value: object) -> object:
    if isinstance(value, Model):
        return value.weights_hash
    if isinstance(value, NoiseModel):
        return asdict(value)
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    raise TypeError(f"A {type(value).__name__} has no digest.")


def chosen(settings: DenoiseSettings) -> Record:
    """Every setting that bears on a result and is not at its default.

    Leaving defaults out keeps results finished when a release adds an option.
    """
    choices = {}
    for field in fields(settings):
        value = getattr(settings, field.name)
        is_default = type(value) is type(field.default) and value == field.default
        if not is_default and field.name != "device":
            choices[field.name] = value
    return choices


def locations(path: Path, output: Path) -> list[str]:
    """Where an input lies, outright and as seen from its results, since a drive may be moved."""
    path = path.resolve()
    found = [digest(str(path))]
    with suppress(ValueError):  # on Windows, no path leads from one drive to another
        found.append(digest(os.path.relpath(path, output.resolve())))
    return found


def stamp(files: list[Path], more: Sequence[int] = ()) -> str:
    """A digest that writing to these files changes, and that needs none of them read."""
    states = []
    for file in files:
        status = file.stat()
        states.append((str(file), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest([*states, *more])


def hashing(files: list[Path]) -> Task[str]:
    """A digest of the names and of every byte of an input's files, wherever they lie."""
    root = os.path.commonpath([file.parent for file in files])
    contents = {}
    for file in files:
        content = hashlib.sha256()
        with open_shared(file) as handle:
            while block := handle.read(BLOCK_BYTES):
                content.update(block)
                yield Progress("Reading the input", 0, 0)
        contents[file.relative_to(root).as_posix()] = content.hexdigest()
    return digest(contents)
