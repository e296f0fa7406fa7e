"""The inputs of a watched folder, each with what is known of how far it has come."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from photoncraft.batch.inputs import Input, NumberedFrames, frames_input
from photoncraft.batch.live import LiveFrames
from photoncraft.batch.numbered import movie_so_far, pattern_of
from photoncraft.batch.results import base_name
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io import formats, growing
from photoncraft.io.reading import read_alone


@dataclass
class Watched:
    """An input, or numbered files that would be one movie but for the last few of them."""

    source: Input  # which the files are, or will be
    parts: list[Input]  # which a batch would find in them now
    followed: float = -math.inf  # the time of the last change that the live frames show,
    tried: float = -math.inf  # and of the last after which a whole result was tried
    next_try: float = -math.inf
    is_awaited: bool = False  # it was found unfinished
    blank_steps: list[int] = field(default_factory=list)  # of each series, when last opened
    _live: dict[str, LiveFrames] = field(default_factory=dict)  # by each series' beginning

    @property
    def is_split(self) -> bool:
        """Whether a batch would now take its frames for separate samples."""
        return self.parts != [self.source]

    @property
    def live_folder(self) -> Path | None:
        """Where its newest denoised frames are, if there are any."""
        folders = (live.folder for live in reversed(self._live.values()))
        return next(filter(Path.exists, folders), None)

    def live_frames(self, stack: Stack, output: Path) -> LiveFrames | None:
        """Those of one of its series, or None while that is blank."""
        beginning = growing.beginning(stack)
        if beginning and beginning not in self._live:
            self._live[beginning] = LiveFrames(output, base_name(self.source, stack), beginning)
        return self._live.get(beginning)

    def so_far(self, root: Path, axes: str | None) -> list[Stack]:
        """All that has been written whole, as far as it may be opened while it is written."""
        source = self.source
        if source.path.suffix.lower() in formats.UNFOLLOWED_SUFFIXES:
            return []
        if not isinstance(source, NumberedFrames):
            with growing.while_growing():
                return source.open()
        movie = movie_so_far(sorted(source.members, key=str), axes, takes_given=source.path == root)
        return [] if movie is None else [replace(movie, name=source.name)]

    def opened(self) -> list[Stack]:
        """Its series, or none if it is split. It raises InputError while a file is half written."""
        if self.is_split:
            for file in sorted(self.source.members, reverse=True):
                read_alone(file)
            return []
        stacks = self.source.open()
        self.blank_steps = [growing.blank_steps(stack) for stack in stacks]
        if any(self.blank_steps) and not any(map(growing.written_pixels, stacks)):
            raise InputError(f"{self.source.path} holds nothing but zeros.")
        return stacks


def gathered(
    inputs: list[Input], root: Path, axes: str | None, is_settled: Callable[[Input], bool]
) -> dict[Path, Watched]:
    """The inputs, by a path that stays the same as they grow.

    One half-written frame makes a batch take every frame of a movie for a sample of its own, so
    such files are put together again, unless they are all settled.
    """
    found = {}
    groups = defaultdict(list)
    for source in inputs:
        if isinstance(source, NumberedFrames):
            found[source.pattern] = Watched(source, [source])
        elif source.members or not source.path.is_file():
            found[source.path] = Watched(source, [source])
        else:
            groups[source.path.with_name(pattern_of(source.path))].append(source)
    for pattern, parts in groups.items():
        files = [part.path for part in parts]
        takes_given = pattern.parent == root and len(files) == len(inputs)
        movie = None if all(map(is_settled, parts)) else movie_so_far(files, axes, takes_given)
        if movie is None:
            found |= {part.path: Watched(part, [part]) for part in parts}
        else:
            found[pattern] = Watched(frames_input(pattern, files, movie.axes), parts)
    return found
