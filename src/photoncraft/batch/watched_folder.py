"""What a watched folder holds at each poll, and which of it is due to be denoised."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from photoncraft.batch.changes import Activity, Changes
from photoncraft.batch.inputs import Input, NumberedFrames, find_inputs
from photoncraft.batch.numbered import pattern_of
from photoncraft.batch.watched import Watched, gathered


class WatchedFolder:
    """Keeps the list of inputs up to date, and remembers which state of each has been handled."""

    def __init__(self, path: Path, output: Path, axes: str | None, changes: Changes) -> None:
        self._path = path
        self._output = output
        self._axes = axes
        self._changes = changes
        self._listed = -math.inf  # the poll that the inputs were found after
        self._watched: dict[Path, Watched] = {}
        self._inputs: dict[Input, Input] = {}  # each as it was last found, with its members
        self._handled: dict[Input, float] = {}  # the time of the last change that has a result

    @property
    def inputs(self) -> list[Input]:
        """What a batch would find."""
        return list(self._inputs.values())

    @property
    def watched(self) -> list[Watched]:
        """The same files, with the frames of unfinished movies together."""
        return list(self._watched.values())

    def poll(self, now: float, is_ending: bool) -> None:
        """Look for changes. It raises OSError if the folder cannot be reached."""
        changes = self._changes
        changes.poll(now)
        others = self._join_movies(changes.appeared)
        # A listing opens every file. While known inputs grow, it can wait until they are quiet.
        is_stale = changes.last_change > self._listed
        is_needed = is_stale and (is_ending or any(map(self.is_due, self.watched)))
        if is_needed or others or changes.has_lost_names:
            self._list()

    def _join_movies(self, files: list[Path]) -> list[Path]:
        """Add new frames to the movies that are named like them, and return the other files."""
        movies = {
            watched.source.pattern.resolve(): watched
            for watched in self.watched
            if isinstance(watched.source, NumberedFrames)
        }
        groups = defaultdict(list)
        for file in files:
            groups[file.with_name(pattern_of(file))].append(file)
        for pattern in groups.keys() & movies.keys():
            watched = movies[pattern]
            members = watched.source.members.union(groups.pop(pattern))
            watched.source = replace(watched.source, members=members)
            watched.parts = [watched.source]
            if watched.source in self._inputs:
                self._inputs[watched.source] = watched.source
        return [file for group in groups.values() for file in group]

    def _list(self) -> None:
        self._listed = self._changes.polled
        inputs = find_inputs([self._path], self._output, self._axes)
        self._inputs = {source: source for source in inputs}
        self._handled = {key: self._handled[key] for key in self._handled.keys() & inputs}
        found = gathered(inputs, self._path, self._axes, self.is_settled)
        for path in found.keys() & self._watched.keys():
            known = self._watched[path]
            if not known.source.members <= found[path].source.members:  # some have been removed
                self._changes.touch(found[path].source.files)
            known.source = found[path].source
            known.parts = found[path].parts
            found[path] = known
        self._watched = found

    def activity(self, source: Input) -> Activity:
        """What has been seen of the writing of an input's files."""
        return self._changes.activity(source.files)

    def has_changed(self, source: Input, since: float) -> bool:
        """Whether an input has changed after some time, or is one no more."""
        return source not in self._inputs or self.activity(self._inputs[source]).last_change > since

    def settle(self, source: Input, last_change: float) -> None:
        """Note that nothing more is to be done about an input as it was after this change."""
        self._handled[source] = last_change

    def is_settled(self, source: Input) -> bool:
        """Whether nothing is to be done about an input as it is."""
        return self._handled.get(source, -math.inf) >= self.activity(source).last_change

    def is_pending(self, watched: Watched) -> bool:
        """Whether any of its parts lacks a result of its present state."""
        return not all(map(self.is_settled, watched.parts))

    def is_due(self, watched: Watched) -> bool:
        """Whether it is quiet, and either pending or a blank-ended file that may fill up unseen."""
        if not (any(watched.blank_steps) or self.is_pending(watched)):
            return False
        now = self._changes.polled
        activity = self.activity(watched.source)
        may_try = now >= watched.next_try or activity.last_change > watched.tried
        return may_try and now - activity.last_change >= activity.patience

    def is_to_be_followed(self, watched: Watched) -> bool:
        """Whether it is unfinished, and has changed since its live frames were made."""
        activity = self.activity(watched.source)
        is_unfinished = activity.has_grown or watched.is_awaited
        is_new = activity.last_change > watched.followed
        return is_unfinished and is_new and self.is_pending(watched)
