"""The user's stacks as movies to draw bursts from, characterised as denoising does it."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack, as_stack, movies
from photoncraft.errors import InputError
from photoncraft.inference.denoiser import colour_axis
from photoncraft.networks.model import Model
from photoncraft.sensor.detector import Detector, characterise
from photoncraft.settings import DenoiseSettings
from photoncraft.training.patchcraft.bursts import Source

SMALLEST_FRAME = 16  # pixels a side


def as_stacks(data: ArrayLike | list[ArrayLike]) -> list[Stack]:
    """One stack or several. A list of planes is one movie."""
    if not isinstance(data, list | tuple):
        return [as_stack(data)]
    if not data:
        raise InputError("There is no stack to retrain on.")
    if any(len(getattr(item, "shape", ())) == 2 for item in data):
        return [as_stack(np.asarray(data))]
    return [as_stack(item) for item in data]


def sources_of(number: int, stack: Stack, settings: DenoiseSettings, model: Model) -> list[Source]:
    """A source for each position, depth and channel of the user's stack of this number."""
    layout = stack.layout(settings.axes, shortest_time=2)
    name = stack.name or "this array"
    if layout.pooled_axis is None:
        raise InputError(
            f"Retraining needs at least two frames of one scene, and {name} has one: "
            f"its axes are {layout}."
        )
    if min(layout.shape[axis] for axis in layout.image) < SMALLEST_FRAME:
        raise InputError(
            f"Retraining needs frames of at least {SMALLEST_FRAME} pixels a side, "
            f"and {name} has smaller."
        )
    detector = _detector(stack, layout, settings)
    corrected = detector.corrected(stack, layout)
    return [
        Source(number, movie, detector.conversion(movie.channels, is_joint=model.channels > 1))
        for movie in movies(corrected, layout, colour_axis(layout, model))
    ]


def _detector(stack: Stack, layout: Layout, settings: DenoiseSettings) -> Detector:
    """A datasheet says nothing of correlation, so that is measured even if the noise is given."""
    detector = characterise(stack, layout, settings)
    if all(noise.measured or len(noise.correlation) > 1 for noise in detector.noise):
        return detector
    measured = characterise(stack, layout, replace(settings, noise=None))
    completed = [
        replace(given, correlation=found.correlation)
        for given, found in zip(detector.noise, measured.noise, strict=True)
    ]
    return replace(detector, noise=tuple(completed))
