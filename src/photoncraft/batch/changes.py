"""When each file under a folder was written to, and whether its writer is likely to go on."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from watchdog.utils.dirsnapshot import (
    DirectorySnapshot,
    DirectorySnapshotDiff,
    EmptyDirectorySnapshot,
)

from photoncraft.batch.inputs import RESULT_MARK
from photoncraft.batch.live import LIVE_FOLDER

PAUSE_FACTOR = 2  # a writer is given this many times its usual pause


@dataclass
class _Burst:
    """Changes with no pause between them. A poll knows only that one came after the last poll."""

    after: float
    first_seen: float
    last_seen: float


@dataclass(frozen=True)
class Activity:
    """What has been seen of the writing of some files."""

    last_change: float
    has_grown: bool  # they changed again after they were first seen
    patience: float  # the seconds of quiet after which they count as finished


class Changes:
    """Polls a folder, since network drives send no events. Times are this computer's own."""

    def __init__(self, folder: Path, output: Path, settle: float, now: float) -> None:
        self._folder = folder.resolve()
        self._output = output.resolve()
        self._settle = settle
        self._snapshot: DirectorySnapshot = EmptyDirectorySnapshot()
        self._listed: set[Path] = set()  # in this poll, so that links cannot lead in a circle
        self._bursts: dict[Path, list[_Burst]] = defaultdict(list)  # also of the folders above
        self._former: dict[Path, list[Path]] = {}
        self._previous_poll = now
        self.polled = now
        self.last_change = now  # of anything
        self.appeared: list[Path] = []  # at the last poll
        self.has_lost_names = False  # something went or was renamed at the last poll

    def poll(self, now: float) -> None:
        """Look at every file's size and time. It raises OSError if the folder cannot be reached."""
        self._listed.clear()
        snapshot = DirectorySnapshot(str(self._folder), listdir=self._entries)
        diff = DirectorySnapshotDiff(self._snapshot, snapshot, ignore_device=True)
        self._snapshot = snapshot
        self._previous_poll = self.polled
        self.polled = now
        for old, new in diff.files_moved:
            self._former[_path(new)] = [_path(old), *self._former.get(_path(old), ())]
        renamed = [new for _, new in diff.files_moved]
        self.appeared = list(map(_path, diff.files_created))
        self.has_lost_names = bool(diff.files_deleted or renamed)
        changed = map(_path, (*diff.files_modified, *diff.files_deleted, *renamed))
        self.touch([*self.appeared, *changed])

    def touch(self, files: Iterable[Path]) -> None:
        """Count these files as changed at the last poll."""
        for path in {path for file in files for path in (file, *file.parents)}:
            self.last_change = self.polled
            bursts = self._bursts[path]
            if bursts and self._previous_poll - bursts[-1].last_seen < self._settle:
                bursts[-1].last_seen = self.polled
            else:
                bursts.append(_Burst(self._previous_poll, self.polled, self.polled))

    def activity(self, paths: Iterable[Path]) -> Activity:
        """Of some resolved files and folders together. Any that no poll has seen count as new."""
        now = self.polled
        bursts = []
        for path in paths:
            bursts += self._bursts.setdefault(path, [_Burst(now, now, now)])
        bursts.sort(key=lambda burst: burst.first_seen)
        last_change = bursts[0].last_seen
        pauses = [0.0, 0.0]
        for burst in bursts[1:]:
            pauses.append(burst.after - last_change)
            last_change = max(last_change, burst.last_seen)
        # One pause may be a break. Two are a time-lapse, which would otherwise be denoised whole
        # after each of its frames.
        usual_pause = sorted(pauses)[-2]
        patience = max(self._settle, PAUSE_FACTOR * usual_pause)
        return Activity(last_change, last_change > bursts[0].first_seen, patience)

    def former_names(self, file: Path) -> list[Path]:
        """What a resolved file was seen to be called before."""
        return self._former.get(file, [])

    def _entries(self, folder: str | None) -> Iterator[os.DirEntry]:
        assert folder is not None
        here = Path(folder).resolve()
        is_link_upwards = here != self._folder and self._folder.is_relative_to(here)
        if here in self._listed or is_link_upwards or self._folder != here == self._output:
            return
        self._listed.add(here)
        with os.scandir(folder) as entries:
            yield from (entry for entry in entries if not _is_left_out(entry.name))


def _is_left_out(name: str) -> bool:
    """Hidden files but for Zarr's own, and what is written here if the output is this folder."""
    is_hidden = name.startswith(".") and not name.startswith(".z")
    is_result = name.removesuffix(Path(name).suffix).removesuffix(".ome").endswith(RESULT_MARK)
    return is_hidden or is_result or LIVE_FOLDER.fullmatch(name) is not None


def _path(name: str | bytes) -> Path:
    return Path(os.path.realpath(os.fsdecode(name)))
