"""Stacks as napari layer data, and back. Needs no Qt."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from photoncraft.data.axes import UNLABELLED
from photoncraft.data.stack import Stack
from photoncraft.data.units import TIMES, calibration
from photoncraft.io.reading import read

KEY = "photoncraft"  # in a layer's metadata
_LABELS = {
    "t": "T",
    "time": "T",
    "z": "Z",
    "depth": "Z",
    "c": "C",
    "ch": "C",
    "channel": "C",
    "y": "Y",
    "x": "X",
}


def is_rgb(axes: str, shape: tuple[int, ...]) -> bool:
    return axes[-1] == "S" and shape[-1] in (3, 4)


def metadata_of(stack: Stack) -> dict[str, Any]:
    """What a layer has no attribute for."""
    return {
        KEY: {
            name: getattr(stack, name)
            for name in ("axes", "shape", "channel_names", "sources", "record")
        }
    }


def layer_arguments(stack: Stack) -> dict[str, Any]:
    """For `add_image(stack.data, ...)`."""
    rgb = is_rgb(stack.axes, stack.shape) or (
        stack.axes[-1] == UNLABELLED and stack.ndim > 2 and stack.shape[-1] in (3, 4)
    )
    letters = stack.axes[: stack.ndim - rgb]
    middle = stack[tuple(length // 2 for length in stack.shape[: len(letters) - 2])].astype("f4")
    finite = middle[np.isfinite(middle)]
    low, high = np.quantile(finite, [0.001, 0.9995]) if finite.size else (0, 1)
    return {
        "name": stack.name,
        "rgb": rgb,
        "scale": [stack.scale.get(letter, 1.0) for letter in letters],
        "units": [stack.units.get(letter, "pixel") for letter in letters],
        "axis_labels": [
            str(at - len(letters)) if letter == UNLABELLED else letter
            for at, letter in enumerate(letters)
        ],
        "contrast_limits": (float(low), float(high if high > low else low + 1)),
        "metadata": metadata_of(stack),
    }


def stack_from(data: Any, state: dict[str, Any], path: str | None = None) -> Stack:
    """From a layer's data and attributes. `path` is the file that another reader opened it from."""
    data = data[0] if state.get("multiscale") else data
    known, stack = state.get("metadata", {}).get(KEY, {}), Stack(data, UNLABELLED * len(data.shape))
    if tuple(known.get("shape", ())) == stack.shape:
        stack = replace(stack, **{name: value for name, value in known.items() if name != "shape"})
    elif path:  # napari's own reader drops axes and calibration
        with suppress(ValueError):
            stack = replace(file, data=data) if (file := read(path)).shape == stack.shape else stack
        stack = replace(stack, sources=(Path(path),))
    labels = [
        _LABELS.get(str(label).lower(), UNLABELLED) for label in state.get("axis_labels", ())
    ] + ["S"] * state.get("rgb", False)
    letters = list(stack.axes)
    for axis, label in enumerate(labels if len(labels) == stack.ndim else ()):
        if label != UNLABELLED and labels.count(label) == 1 and label not in letters:
            letters[axis] = label
    if letters[-1] == UNLABELLED:  # napari shows these two as the image
        letters[-2:] = "YX" if not {"X", "Y"} & set(letters) else letters[-2:]
    elif letters[-1] == "S" and not {"X", "Y"} & set(letters):
        letters[-3:-1] = "YX"
    return replace(stack, axes="".join(letters), name=state.get("name", ""))


def with_calibration(stack: Stack, axes: str, state: dict[str, Any]) -> Stack:
    """With these axes, and the layer's scale and units wherever it has any."""
    stack, scale = stack.relabelled(axes), state.get("scale", ())
    steps = zip(axes, scale, state.get("units") or [None] * len(scale), strict=False)
    own = calibration({letter: (step, unit) for letter, step, unit in steps if letter in "TZYX"})
    for letter, unit in list(own["units"].items()):
        if (unit in TIMES) != (letter == "T"):  # as when a Z with a spacing is renamed to time
            del own["scale"][letter], own["units"][letter]
    kept = {letter: unit for letter, unit in stack.units.items() if letter not in own["scale"]}
    return replace(stack, scale=stack.scale | own["scale"], units=kept | own["units"])
