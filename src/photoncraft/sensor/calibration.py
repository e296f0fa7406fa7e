"""Noise models as denoising measures them: behind any interference, mosaic or stripes."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

from photoncraft.data.stack import Stack, as_stack
from photoncraft.errors import GuessedAxesWarning, InputError
from photoncraft.noise.model import NoiseModel
from photoncraft.sensor.sampling import Channel
from photoncraft.sensor.survey import noise_behind, survey

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def calibrate(array: ArrayLike, *, axes: str | None = None) -> NoiseModel:
    """Measure one channel's noise, from a time-lapse or a single frame.

    Parameters
    ----------
    array : numpy.ndarray, dask.array.Array or Stack
        The raw data of one channel, in the detector's own units. About two million pixels of it
        are measured, whatever its size.
    axes : str, optional
        A letter for each axis, such as "TYX". By default from the metadata, else guessed from
        the shape, with a `GuessedAxesWarning`.

    Returns
    -------
    NoiseModel
        The gain, zero level, correlation and saturation that the data shows.

    Raises
    ------
    InputError
        If the array is not an image, has several channels, or is a ratio of dim images.

    Examples
    --------
    >>> import numpy as np
    >>> import photoncraft as pc
    >>> light = np.broadcast_to(np.linspace(5, 50, 128), (10, 128, 128))
    >>> counts = 100 + 2 * np.random.default_rng(0).poisson(light)
    >>> noise = pc.calibrate(counts, axes="TYX")
    >>> round(noise.gain, 1), round(noise.offset)
    (2.0, 100)
    """
    stack = as_stack(array)
    layout = stack.layout(axes)
    if layout.channels > 1:
        raise InputError(
            f"Each channel has its own noise, and axes {layout} make {layout.channels} channels: "
            "calibrate one at a time, or pass axes= if these are not channels."
        )
    if layout.guess:
        warnings.warn(layout.caution, GuessedAxesWarning, stacklevel=2)
    noise, _ = survey(stack, layout, None, seeks_pattern=False)
    return noise[0]


def calibrate_together(stacks: list[Stack], axes: str | None) -> list[NoiseModel] | None:
    """A noise model for each channel, from all the stacks at once. None if there are none."""
    if not stacks:
        return None
    layouts = [stack.layout(axes) for stack in stacks]
    if len({layout.channels for layout in layouts}) > 1:
        raise InputError(
            "These files differ in their number of channels, so they cannot share a noise model."
        )
    by_stack = []
    for stack, layout in zip(stacks, layouts, strict=True):
        _, findings = survey(stack, layout, None, seeks_pattern=False)
        by_stack.append(zip(findings, Channel.each_of(stack, layout), strict=True))
    return [noise_behind(channel) for channel in zip(*by_stack, strict=True)]
