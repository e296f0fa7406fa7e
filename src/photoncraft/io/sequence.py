"""Numbered files that no metadata describes, as one stack."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.lazy import stacked
from photoncraft.data.stack import Stack
from photoncraft.errors import InputError

# The word before a number, and the axis that it stands for.
AXIS_WORDS = {
    **dict.fromkeys(("t", "time", "frame"), "T"),
    **dict.fromkeys(("z", "slice"), "Z"),
    **dict.fromkeys(("c", "ch", "chan", "channel", "w"), "C"),
    **dict.fromkeys(("s", "p", "pos", "position", "xy", "well"), "R"),
}
LETTERED_CHANNEL = re.compile(r"(?<![a-z])(ch|chan|channel)[_ -]?([a-h])(?![a-z])")  # ChanA
NAMED_WAVELENGTH = re.compile(r"(?<=_w\d)[^_.]+(?=_[st]\d)")  # the GFP of w1GFP_t1
NO_FRAME = re.compile(r"preview|thumb|_denoised", re.IGNORECASE)
MOST_KEPT_OPEN = 4


def read_sequence(files: list[Path], read: Callable[[Path], Stack]) -> Stack:
    """Make an axis of each number that varies, named by the word before it, as in `cell_c1_t20`."""
    frames = [file for file in files if not NO_FRAME.search(file.name)] or files
    words, by_number = _numbered(frames)
    ordered = [by_number[numbers] for numbers in sorted(by_number)]
    first = read(ordered[0])
    shape, axes = _grid(words, list(by_number), first.axes)

    @lru_cache(MOST_KEPT_OPEN)
    def opened(number: int) -> Stack:
        stack = read(ordered[number])
        if (stack.shape, stack.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{ordered[number].name} is {stack.shape} {stack.dtype}, "
                "unlike the frames before it"
            )
        return stack

    numbering = np.arange(len(ordered)).reshape(shape)
    data = stacked(shape, first.data, lambda index: opened(int(numbering[index])))
    sources = tuple(ordered)
    return replace(first, data=data, axes=axes + first.axes, name="", sources=sources, record={})


def _numbered(files: list[Path]) -> tuple[list[str], dict[tuple[int, ...], Path]]:
    """The text between the numbers, which all names must share, and each file by its numbers."""
    pieces = [re.split(r"(\d+)", _with_numbered_channels(file.name.lower())) for file in files]
    if not files or any(each[::2] != pieces[0][::2] for each in pieces):
        raise InputError(
            "it is not a folder of numbered frames: their names must differ only in their numbers"
        )
    by_number = {
        tuple(map(int, each[1::2])): file for each, file in zip(pieces, files, strict=True)
    }
    if len(by_number) < len(files):
        raise InputError("two of its frames have the same number")
    return pieces[0][::2], by_number


def _with_numbered_channels(name: str) -> str:
    name = NAMED_WAVELENGTH.sub("", name)
    return LETTERED_CHANNEL.sub(lambda match: f"{match[1]}{ord(match[2])}_", name)


def _grid(words: list[str], numbers: list[tuple[int, ...]], taken: str) -> tuple[list[int], str]:
    """The lengths and letters of the axes that the numbers span."""
    shape = []
    axes = ""
    for word, column in zip(words, zip(*numbers, strict=True), strict=False):
        if len(set(column)) == 1:
            continue
        last_word = re.split(r"[^a-z]", word.rstrip("_- "))[-1]
        letter = AXIS_WORDS.get(last_word, UNLABELLED)
        axes += UNLABELLED if letter in axes + taken else letter
        shape.append(len(set(column)))
    if math.prod(shape) == len(numbers):
        return shape, axes
    rise_together = min(shape) * max(shape) >= 2 * len(numbers)  # as a counter and a time stamp do
    if rise_together:
        return [len(numbers)], UNLABELLED
    raise InputError(f"its numbers call for {math.prod(shape)} frames, and it holds {len(numbers)}")
