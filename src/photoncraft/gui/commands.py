"""The command line for a dock's settings."""

import os
import re
import shlex
import sys
from collections.abc import Mapping

from numpy.typing import ArrayLike

from photoncraft.data.stack import Stack
from photoncraft.gui.composite import Composite
from photoncraft.settings import Noise

NOISE_FILE = "NOISE.json"  # stands for known camera values
PLAIN_WORD = re.compile(r"[\w./:\\-]+")
POWERSHELL_QUOTES = re.compile("(['\u2018-\u201b])")  # it takes curly quotes for straight ones


def input_of(image: Composite) -> str:
    """The file that an image shows, or a placeholder."""
    if image.first.source.path:
        return str(image.first.source.path)
    sources = image.tag.header["sources"] if image.tag else ()
    return str(sources[0]) if sources else "INPUT.tif"


def command(verb: str, inputs: list[str], output: str, options: Mapping[str, object]) -> str:
    """A line to paste into a shell: PowerShell on Windows.

    An option that is None or False is left out, and one that is True is a flag.
    """
    names = [f"./{name}" if name.startswith("-") else name for name in inputs]
    words = ["photoncraft", verb, *names, "-o", output]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += [flag, str(value)]
    if sys.platform == "win32":
        return " ".join(map(_for_powershell, words))
    return shlex.join(words)


def model_argument(model: object) -> str:
    """A model's name or file, or a placeholder for one that has not been saved."""
    if isinstance(model, str | os.PathLike):
        return str(model)
    return str(getattr(model, "path", None) or "MODEL.safetensors")


def camera_options(noise: Noise, dark: ArrayLike | None) -> dict[str, object]:
    """The options for known camera values and for dark frames from a file."""
    return {
        "noise": None if noise is None else NOISE_FILE,
        "dark": dark.sources[0] if isinstance(dark, Stack) else None,
    }


def copied_message(noise: Noise) -> str:
    """What to tell a user who has copied a command."""
    words = "The command is on the clipboard."
    if noise is not None:
        words += f" Save values, in the Denoise dock, writes its {NOISE_FILE}."
    return words


def _for_powershell(word: str) -> str:
    if PLAIN_WORD.fullmatch(word):
        return word
    doubled = POWERSHELL_QUOTES.sub(r"\1\1", word)
    return f"'{doubled}'"
