"""Noticing that a stream's frames have become brighter, dimmer or noisier."""

import math
from typing import NamedTuple

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack
from photoncraft.sensor.detector import Detector, is_lit

BASELINE_FRAMES = 16  # that later ones are compared with
LASTING = 3  # frames in a row. Anything shorter is a flash
OTHER_LIGHT = 1.3  # a ratio of levels, or of noise powers, that is worth a measurement
BEYOND_CHANCE = 4  # standard errors
WATCHED_CELLS = 2**14  # of 2 x 2 pixels, in a channel


class Change(NamedTuple):
    """The last LASTING frames differ from the baseline."""

    is_sudden: bool  # and from the frame before them, unlike bleaching


class _Light(NamedTuple):
    """A frame's level and noise power. Each array is (channel, level or power)."""

    values: np.ndarray
    errors: np.ndarray  # standard errors


class LightWatch:
    """Compares each frame with the first few since the last change."""

    def __init__(self) -> None:
        self._baseline: list[_Light] = []
        self._usual: _Light | None = None  # the mean of the baseline
        self._last_usual: _Light | None = None
        self._unusual: list[_Light] = []  # the last frames, if they all stray one way
        self._sides = np.zeros(())  # which way that is

    def see(self, frame: Stack, layout: Layout, detector: Detector | None) -> Change | None:
        """Take the next frame. After a change, the frames that showed it are the new baseline."""
        light = _light_of(frame, layout)
        sides = _straying(light, self._usual, detector)
        if not sides.any():
            self._unusual = []
            if np.isfinite(light.values).any():
                self._accept(light)
            return None
        shared = sides * (sides == self._sides)
        if not self._unusual or not shared.any():
            self._unusual = []
            shared = sides
        self._unusual.append(light)
        self._sides = shared
        if len(self._unusual) < LASTING:
            return None
        change = Change(is_sudden=bool(_straying(light, self._last_usual, detector).any()))
        self._baseline = []
        while self._unusual:
            self._accept(self._unusual.pop(0))
        return change

    def _accept(self, light: _Light) -> None:
        self._last_usual = light
        if len(self._baseline) < BASELINE_FRAMES:
            self._baseline.append(light)
            self._usual = _Light(*np.ma.masked_invalid(self._baseline).mean(0).filled(np.nan))


def _straying(light: _Light, usual: _Light | None, detector: Detector | None) -> np.ndarray:
    """For each value, 1 if it is clearly over the usual one, and -1 if clearly under."""
    if usual is None or detector is None:
        return np.zeros(light.values.shape)
    zeros = np.array([[noise.zero, 0] for noise in detector.noise])
    smaller = np.minimum(usual.values, light.values) - zeros
    chance = BEYOND_CHANCE * np.hypot(usual.errors, light.errors)
    difference = light.values - usual.values
    is_clear = abs(difference) > np.maximum((OTHER_LIGHT - 1) * smaller, chance)
    return np.where(is_clear, np.sign(difference), 0)


def _light_of(frame: Stack, layout: Layout) -> _Light:
    """From one frame alone, so that motion does not count. NaN for a blank channel."""
    outer = [axis for axis in (layout.find("C"), layout.find("S")) if axis is not None]
    planes = np.moveaxis(frame[...], [*outer, *layout.image], [*range(len(outer)), -2, -1])
    height, width = planes.shape[-2:]
    planes = planes.reshape(layout.length(layout.find("C")), -1, *planes.shape[len(outer) :])
    channels = planes[:, : layout.colours].reshape(layout.channels, -1, height, width)
    step = 2 * math.ceil(math.sqrt(channels[0].size / (4 * WATCHED_CELLS)))
    corners = [
        channels[..., top : height - 1 + top : step, left : width - 1 + left : step]
        for top in (0, 1)
        for left in (0, 1)
    ]
    light = np.full((2, layout.channels, 2), np.nan)
    for channel, cells in enumerate(np.stack(corners, -1).astype("f8")):
        cells = cells[np.isfinite(cells).all(-1)]
        if is_lit(cells):
            # A chequerboard of single pixels is finer than a lens draws, so it is noise.
            samples = np.array([cells.mean(1), (cells @ [1, -1, -1, 1]) ** 2 / 4])
            light[:, channel] = samples.mean(1), samples.std(1) / math.sqrt(len(cells))
    return _Light(*light)
