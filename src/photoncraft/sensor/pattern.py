"""A camera's fixed pattern, measured from the movie itself.

Pooling removes the noise that changes and leaves each pixel's own offset, which the network
would then draw as worms and specks.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from photoncraft.compiled.threads import parallel
from photoncraft.noise.model import NoiseModel
from photoncraft.sensor.hot_pixels import Spikes, find_spikes
from photoncraft.sensor.lines import column_offsets
from photoncraft.sensor.moments import Moments, measure_moments
from photoncraft.sensor.pixel_offsets import OffsetVariance, offset_variance, pixel_offsets
from photoncraft.sensor.read_noise import ReadNoise, measure_read_noise
from photoncraft.sensor.sampling import Channel

# The noise that is left in the mean frame enters every result, so it takes many planes.
PIXELS = 2**25
FEWEST_PLANES = 64
MOST_PLANES = 512


@dataclass(frozen=True, eq=False)
class FixedPattern:
    """What one camera adds to every plane."""

    offsets: np.ndarray  # (Y, X), in counts
    read_noise: ReadNoise | None
    summary: dict[str, float]  # the size of each part, for the record

    def removed_from(self, plane: np.ndarray) -> np.ndarray:
        """A float32 plane without it."""
        plane = plane - self.offsets
        return self.read_noise.evened(plane) if self.read_noise else plane


class _Evidence(NamedTuple):
    columns: np.ndarray
    rows: np.ndarray
    pixels: OffsetVariance | None
    spikes: Spikes
    is_pattern: bool


def measure_pattern(channel: Channel, glance: np.ndarray, noise: NoiseModel) -> FixedPattern | None:
    """The channel's pattern. No more is read unless the planes of `glance` show one."""
    if len(glance) < 4:
        return None
    moments = measure_moments(glance, len(glance), noise)
    if moments is None:
        return None
    evidence = _weigh(moments, noise)
    if evidence.is_pattern and glance.shape != (len(channel), *channel.shape):
        count = int(np.clip(PIXELS // math.prod(channel.shape), FEWEST_PLANES, MOST_PLANES))
        indices = channel.spread(count)
        moments = measure_moments(channel.read(indices), len(indices), noise)
        if moments is None:
            return None
        evidence = _weigh(moments, noise)
    return _separate(moments, evidence, noise) if evidence.is_pattern else None


def _weigh(moments: Moments, noise: NoiseModel) -> _Evidence:
    both_ways = [(moments.mean, moments.variance), (moments.mean.mT, moments.variance.mT)]
    columns, turned_rows = parallel(lambda maps: column_offsets(*maps, noise), both_ways)
    rows = turned_rows.T
    halves = moments.mean - columns - rows
    has_lines = bool(columns.any() or rows.any())
    pixels = offset_variance(moments._replace(mean=halves), noise, has_lines)
    mean = halves.mean(0)
    variance = (noise.variance(mean) + noise.gain**2 / 4) / moments.planes
    if pixels:
        variance += pixels.variance
    spikes = find_spikes(halves, np.sqrt(variance))
    counts_photons = noise.zero == 0  # as a scanning microscope does, which has only one pixel
    has_hot_pixels = spikes.are_unmistakable and not counts_photons
    is_pattern = bool(pixels or has_lines or has_hot_pixels)
    return _Evidence(columns, rows, pixels, spikes, is_pattern)


def _separate(moments: Moments, evidence: _Evidence, noise: NoiseModel) -> FixedPattern:
    offsets = evidence.columns + evidence.rows
    spikes = evidence.spikes
    hot = Spikes(*(values[spikes.is_hot] for values in spikes))
    offsets[hot.rows, hot.columns] += hot.height
    scene = moments.mean.mean(0) - offsets
    if evidence.pixels:
        spots = np.zeros(scene.shape, bool)
        spots[spikes.rows, spikes.columns] = spikes.is_spot
        own = pixel_offsets(scene, evidence.pixels, spots, moments, noise)
        offsets += own
        scene -= own
    read_noise = measure_read_noise(moments, scene, noise)
    summary = {
        "planes": moments.planes,
        "pixel_sd": math.sqrt(evidence.pixels.variance) if evidence.pixels else 0,
        "column_sd": float(evidence.columns.std()),
        "row_sd": float(evidence.rows.std()),
        "hot_pixels": len(hot.rows),
        "noisy_pixels": int(np.count_nonzero(read_noise.excess)) if read_noise else 0,
    }
    return FixedPattern(offsets * moments.is_measured, read_noise, summary)
