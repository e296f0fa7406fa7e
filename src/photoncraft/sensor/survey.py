"""The order in which a stack is measured.

Each channel gets one glance, at the middle of a few planes. More is read only for what that shows.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from photoncraft.data.axes import Layout
from photoncraft.data.stack import Stack
from photoncraft.noise.calibration import measure_noise, noise_for
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.sampling import Plane
from photoncraft.sensor import mosaics
from photoncraft.sensor.findings import Findings
from photoncraft.sensor.pattern import FixedPattern, measure_pattern
from photoncraft.sensor.sampling import RUN, Channel
from photoncraft.sensor.wave_origin import LONGEST_CYCLE, stripe_cycle
from photoncraft.sensor.wave_search import find_waves
from photoncraft.settings import Noise

SMALLEST_SIDE = 32  # pixels. In a narrower plane nothing can be told from the scene
GLANCE_PLANES = 2 * RUN
GLANCE_SIDE = 384
MOSAIC_PLANES = 4
WHOLE_PIXELS = 2**21  # of the uncropped planes that a wave's frequency is refined on


def survey(
    stack: Stack, layout: Layout, given: Noise, seeks_pattern: bool
) -> tuple[list[NoiseModel], list[Findings]]:
    """The noise and the findings of each channel."""
    noise = noise_for(stack, layout, given)
    channels = Channel.each_of(stack, layout)
    if min(channels[0].shape) < SMALLEST_SIDE:
        return noise, [Findings()] * len(channels)
    findings = []
    for number, channel in enumerate(channels):
        glance = _glance(channel)
        found = _regular_structure(channel, glance, noise[number], is_grey=layout.colours == 1)
        if found.has_regular_structure and given is None:
            noise[number] = noise_behind([(found, channel)])
        if seeks_pattern:
            found = replace(found, patterns=_patterns(found, channel, glance, noise[number]))
        findings.append(found)
    return noise, findings


def _glance(channel: Channel) -> np.ndarray:
    return np.array(list(channel.read(channel.spread(GLANCE_PLANES), channel.centre(GLANCE_SIDE))))


def _regular_structure(
    channel: Channel, glance: np.ndarray, noise: NoiseModel, is_grey: bool
) -> Findings:
    """Everything but the pattern."""
    if not len(glance):
        return Findings()
    planes = _without_gaps(glance)

    @functools.cache
    def whole() -> np.ndarray:
        if planes.shape[1:] == channel.shape:
            return planes
        count = np.clip(WHOLE_PIXELS // math.prod(channel.shape), 6, RUN)
        read = list(channel.read(channel.spread(int(count))))
        return _without_gaps(np.array(read)) if len(read) > 1 else planes

    interference, stripes = find_waves(planes, whole, noise)
    if not is_grey:
        return Findings(interference)
    if stripes:
        first = list(range(min(len(channel), 2 * LONGEST_CYCLE)))
        run = channel.read(first, channel.centre(GLANCE_SIDE))
        cycle = stripe_cycle(stripes, map(_without_gaps, run))
        return Findings(interference, stripes=replace(stripes, cycle=cycle))
    is_mosaic = mosaics.is_mosaic(planes[:: math.ceil(len(planes) / MOSAIC_PLANES)])
    return Findings(interference, period=mosaics.PERIOD if is_mosaic else 1)


def _without_gaps(planes: np.ndarray) -> np.ndarray:
    """Each gap takes its plane's mean, which adds nothing regular."""
    is_gap = np.isnan(planes)
    if not is_gap.any():
        return planes
    return np.where(is_gap, np.nanmean(planes, (-2, -1), keepdims=True), planes)


def noise_behind(channels: Sequence[tuple[Findings, Channel]]) -> NoiseModel:
    """Measure one detector's noise on what the pipeline will see of one or more channels."""
    planes = [plane for found, channel in channels for plane in _planes_behind(found, channel)]
    noise = measure_noise(planes)
    excess = np.mean([found.stripes.excess if found.stripes else 1 for found, _ in channels])
    return replace(noise, gain=noise.gain / excess)


def _planes_behind(found: Findings, channel: Channel) -> list[Plane]:
    stripes = found.stripes

    def evenly_lit(plane: np.ndarray) -> np.ndarray:
        plane = found.cleaned(plane)
        if stripes is None:
            return plane
        return stripes.relit(plane, 1 / stripes.illumination(_without_gaps(plane)))

    parts = [channel]
    if found.has_regular_structure:
        parts = channel.changed(evenly_lit).by_filter(found.period)
    return [Plane(movie, part.colour) for part in parts for movie in part.movies]


def _patterns(
    found: Findings, channel: Channel, glance: np.ndarray, noise: NoiseModel
) -> tuple[FixedPattern | None, ...]:
    if not found.interference and found.period == 1:
        return (measure_pattern(channel, glance, noise),)
    parts = channel.changed(found.cleaned).by_filter(found.period)
    return tuple(measure_pattern(part, _glance(part), noise) for part in parts)
