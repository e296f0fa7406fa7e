"""A folder of numbered frames."""

import itertools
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

_WORDS = {
    "t": "T",
    "time": "T",
    "frame": "T",
    "z": "Z",
    "slice": "Z",
    "c": "C",
    "ch": "C",
    "channel": "C",
    "w": "C",
}
_WORDS |= dict.fromkeys(("s", "p", "pos", "position", "xy", "well"), "R")


def read_sequence(files: list[Path], read: Callable[[Path], Stack]) -> Stack:
    """Each number that varies between the names is an axis, named by the word before it, as in `cell_c1_t20`."""
    parts = [re.split(r"(\d+)", file.name.lower()) for file in files]
    if not files or any(pieces[::2] != parts[0][::2] for pieces in parts):
        raise InputError(
            "it is not a folder of numbered frames: their names must differ only in their numbers"
        )
    numbers = [tuple(map(int, pieces[1::2])) for pieces in parts]
    values = [sorted(set(column)) for column in zip(*numbers, strict=True)]
    varying, by_number = (
        [at for at, seen in enumerate(values) if len(seen) > 1],
        dict(zip(numbers, files, strict=True)),
    )
    if len(by_number) < len(files):
        raise InputError("two of its frames have the same number")
    first = read(by_number[min(numbers)])
    shape, axes = [len(values[at]) for at in varying], ""
    if np.prod(shape) == len(files):
        ordered = [by_number[key] for key in itertools.product(*values)]
        for at in varying:
            letter = _WORDS.get(re.split(r"[^a-z]", parts[0][2 * at].rstrip("_- "))[-1], UNLABELLED)
            axes += UNLABELLED if letter in axes + first.axes else letter
    elif min(shape) * max(shape) >= 2 * len(
        files
    ):  # the numbers rise together, as a counter and a time stamp do
        ordered, shape, axes = [by_number[key] for key in sorted(numbers)], [len(files)], UNLABELLED
    else:
        raise InputError(f"its numbers call for {np.prod(shape)} frames, and it holds {len(files)}")

    @lru_cache(4)
    def opened(number: int) -> Stack:
        stack = read(ordered[number])
        if (stack.shape, stack.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{ordered[number].name} is {stack.shape} {stack.dtype}, unlike the frames before it"
            )
        return stack

    numbering = np.arange(len(ordered)).reshape(shape)
    data = stacked(shape, first.data, lambda index: opened(int(numbering[index])))
    return replace(first, data=data, axes=axes + first.axes, name="", sources=(), record={})
