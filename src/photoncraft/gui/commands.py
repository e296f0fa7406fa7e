"""The command line for a dock's settings."""

import re
import shlex
import sys
from typing import Any

from napari.layers import Image

from photoncraft.gui.layer_data import KEY


def input_of(layer: Image) -> str:
    """The file that a layer shows, or a placeholder."""
    known = layer.metadata.get(KEY, {})
    sources = known.get("sources", ()) if not known.get("record") else ()
    return str(layer.source.path or (sources[0] if sources else "INPUT.tif"))


def command(verb: str, inputs: list[str], output: str, **options: Any) -> str:
    """Options that are None are left out. On Windows the quoting is PowerShell's."""
    words = [
        "photoncraft",
        verb,
        *(f"./{name}" if name.startswith("-") else name for name in inputs),
        "-o",
        output,
    ]
    for name, value in options.items():
        words += [] if value is None else [f"--{name.replace('_', '-')}", str(value)]
    return " ".join(map(_for_powershell, words)) if sys.platform == "win32" else shlex.join(words)


def _for_powershell(word: str) -> str:
    return (
        word
        if re.fullmatch(r"[\w./:\\-]+", word)
        else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", word) + "'"
    )
