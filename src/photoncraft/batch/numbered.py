"""Whether numbered files are the frames of one movie, or separate samples.

Pooling unrelated samples falsifies them, while denoising frames one by one only costs quality. So
files stay apart unless their names, their pictures or the user say otherwise.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from photoncraft.data.axes import UNLABELLED, Layout, split_half_correlation
from photoncraft.data.lazy import LazyArray, full_key
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError
from photoncraft.io import formats
from photoncraft.io.reading import read, read_alone, read_frames

# The structure that neighbouring files share must stand this many standard errors above chance,
SIGNIFICANCE = 4
# and be this part of what each holds. Less can come from dust that every sample is seen through.
LEAST_SHARED = 0.5


def pattern_of(file: Path) -> str:
    """A file's name with # for each number."""
    return re.sub(r"\d+", "#", file.stem.lower()) + file.suffix.lower()


def by_pattern(files: Iterable[Path]) -> dict[str, list[Path]]:
    """Group files whose names differ only in their numbers, by their pattern."""
    groups = defaultdict(list)
    for file in files:
        groups[pattern_of(file)].append(file)
    return groups


def common_name(files: list[Path]) -> str:
    """What numbered files are called before the first number that varies."""
    start = os.path.commonprefix([formats.stem(file) for file in files])  # noqa: RUF071
    return re.sub(r"[\W_]*\d*$", "", start) or formats.stem(files[0].parent)


def movie_axes(files: list[Path], given: str | None, takes_given: bool) -> str | None:
    """The axes to read numbered files with if they are one movie, or else None.

    `given` are the user's axes. With `takes_given`, they were meant for just these files.
    """
    try:
        movie = _movie(files, given, takes_given)
    except InputError:  # they do not fit together, or one is damaged and is named in its turn
        return None
    return None if movie is None else movie.axes


def movie_so_far(files: list[Path], given: str | None, takes_given: bool) -> Stack | None:
    """The movie that they are, if any, without a last file or time point that is not yet whole."""
    if len(files) < 2 or files[0].suffix.lower() in formats.UNFOLLOWED_SUFFIXES:
        return None
    for taken in _without_the_last(files):
        with suppress(InputError):
            read_alone(max(taken, key=_numbers))
            return _movie(taken, given, takes_given)
    return None


def _numbers(file: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", file.stem)]


def _without_the_last(files: list[Path]) -> Iterator[list[Path]]:
    """All files, and then those below the highest value of each number, the most files first."""
    yield files
    shorter = []
    for column in zip(*map(_numbers, files), strict=True):
        highest = max(column)
        shorter.append([file for file, at in zip(files, column, strict=True) if at < highest])
    yield from sorted(filter(None, shorter), key=len, reverse=True)


def _movie(files: list[Path], given: str | None, takes_given: bool) -> Stack | None:
    if len(files) < 2:
        return None
    stack = read_frames(files)
    member = read(files[0])
    if given is not None and len(given) != stack.ndim:
        return None
    if given is not None and takes_given:
        return stack
    axes = _axes_by_evidence(stack, member)
    return None if axes is None else stack.relabelled(axes)


def _axes_by_evidence(stack: Stack, member: Stack) -> str | None:
    count = stack.ndim - member.ndim  # of the axes that the files' numbers make
    named = stack.axes[:count]
    is_plane = set(member.axes) <= set("YXSC")
    if "T" in named:
        return stack.axes
    if not is_plane:
        return None
    layout = stack.layout()
    if layout.time is not None and _shows_one_scene(stack, layout, layout.time):
        return stack.axes
    if "Z" in named:
        return named.replace(UNLABELLED, "Q") + member.axes
    return None


def _shows_one_scene(stack: Stack, layout: Layout, axis: int) -> bool:
    image = sorted(layout.image)

    def without_stripes(index: tuple[int, ...]) -> np.ndarray:
        """All that one camera takes has its row and column pattern in common."""
        plane = np.nan_to_num(stack[full_key(index, image)].astype("f8"), posinf=0, neginf=0)
        plane -= plane.mean(0, keepdims=True)
        return plane - plane.mean(1, keepdims=True)

    planes = LazyArray(stack.shape, "f8", image, without_stripes)
    correlation = split_half_correlation(planes, axis, layout.axes)
    if correlation is None:
        return False
    is_significant = correlation.shared > SIGNIFICANCE * correlation.chance
    return is_significant and correlation.shared > LEAST_SHARED * correlation.own
