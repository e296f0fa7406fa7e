"""Each pixel's own offset: how large such offsets are, and then what they are.

The finest band that two halves of a movie share is either offsets or very fine, still texture.
Offsets bring no shot noise, and have the spectrum of the temporal noise. Once their size is
known they are just noise in the mean frame, which the network takes off.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from photoncraft.data.regions import WHOLE, relative, tiles, widened
from photoncraft.networks.catalogue import load_model
from photoncraft.noise.model import NoiseModel
from photoncraft.sensor.moments import Moments
from photoncraft.sensor.shot_noise import Origin, finest_band, is_periodic, origin_of
from photoncraft.settings import DEFAULT_MODEL

FAINTEST = 0.1  # the offsets' variance over that of the noise in the mean frame
FEWEST_PIXELS = 200
MOST_COLOURED = 1.5  # the power an octave coarser over that of offsets, if nothing else tells
SURELY_SCENE = 5  # the power an octave coarser over the finest, even where the scene is calmest
LARGEST_UNEXPLAINED = 4  # the variance of offsets of unknown origin, over that of the noise
MOSTLY_MOTION = 10  # the variance over time over the noise's, at which it cannot tell an origin
MARGIN = 1.2  # on the variance that the network is told. A little too high costs least
MOST_LOCAL = 3  # the variance in one part of a sensor, over that in the rest
MOST_LEFT = 1.3  # standard deviations of the mean frame's temporal noise, away from spots
TILE_SIDE = 1280
BORDER = 8


class OffsetVariance(NamedTuple):
    """The offsets' variance, which on real cameras grows a little with the light."""

    level: float
    variance: float  # at that level
    slope: float = 0.0

    def at(self, level: np.ndarray) -> np.ndarray:
        """At these levels, in counts."""
        return self.variance + self.slope * np.maximum(level - self.level, 0)


class _Shared(NamedTuple):
    """The mean square of a band, over some pixels."""

    power: float  # that both halves have
    chance: float  # of the noise in their mean


def offset_variance(moments: Moments, noise: NoiseModel, has_lines: bool) -> OffsetVariance | None:
    """None if there are no offsets."""
    halves, variances, _, is_measured, planes, _ = moments
    mean = halves.mean(0)
    level = ndimage.uniform_filter(mean, 7)
    detail = ndimage.uniform_filter(mean, 3) - level
    roughness = ndimage.uniform_filter(detail**2, 7)[1:-1, 1:-1]
    level = level[1:-1, 1:-1]
    usable = ndimage.minimum_filter(is_measured & (variances.min(0) > 0), 3)[1:-1, 1:-1]
    if usable.sum() < 4 * FEWEST_PIXELS:
        return None
    fine = finest_band(halves)
    ceiling = 10 * ndimage.uniform_filter(np.minimum(*variances), 9).clip(noise.gain**2)
    fine_variances = finest_band(np.minimum(variances, ceiling))
    shot_noise = noise.variance(level).clip(0) + noise.gain**2

    def measure(where: np.ndarray) -> tuple[_Shared, Origin | None]:
        shared = _shared(fine[:, where])
        if shared.power <= shared.chance * (FAINTEST + 16 / np.sqrt(where.sum())):
            return shared, None
        if np.median(variances[:, 1:-1, 1:-1][:, where] / shot_noise[where]) > MOSTLY_MOTION:
            return shared, Origin.UNKNOWN
        ordinary = where & (fine.mean(0) ** 2 < 16 * (shared.power + shared.chance))
        crossed = fine_variances[::-1][:, ordinary]
        return shared, origin_of(fine[:, ordinary], crossed, shared.power, noise)

    calm = usable & (roughness <= np.median(roughness[usable]))
    shared, origin = measure(calm)
    if origin is None or origin is Origin.LIGHT:
        return None
    coarse, binned_pixels = _octave_coarser(halves, calm)
    if coarse.power > SURELY_SCENE * shared.power:
        return None
    dark = float(level[calm].mean())
    # Resampling thins the finest band, of the offsets as of the noise.
    thinning = 1.0
    if noise.is_correlated:
        thinning = max(float(noise.variance(dark)) / planes / shared.chance, 1)
    if origin is not Origin.ELECTRONICS:
        # Under noise that ignores a wide range of light, as no camera's does, it may be film grain.
        contrast = np.ptp(np.quantile(level[usable], [0.05, 0.95])) / np.sqrt(
            noise.variance(dark) + noise.gain**2
        )
        if contrast > 2 and not noise.depends_on_brightness and not has_lines:
            return None
        is_large = shared.power > LARGEST_UNEXPLAINED * shared.chance * planes
        is_like_noise = _is_like_noise(shared, coarse, binned_pixels)
        if is_large or not is_like_noise or is_periodic(fine.mean(0) * calm):
            return None
    found = OffsetVariance(dark, shared.power * thinning)
    bright = usable & (level > np.quantile(level[usable], 0.8))
    rise = float(level[bright].mean()) - dark if bright.sum() >= FEWEST_PIXELS else 0
    if rise > 2 * np.sqrt(found.variance):
        shared, origin = measure(bright)
        if origin is Origin.ELECTRONICS:
            return found._replace(slope=max(shared.power * thinning - found.variance, 0) / rise)
    return found


def pixel_offsets(
    mean: np.ndarray, fixed: OffsetVariance, spots: np.ndarray, moments: Moments, noise: NoiseModel
) -> np.ndarray:
    """The offsets in a mean frame that has no lines or hot pixels.

    None are taken from the `spots`, a mask of small ones that the network would shrink.
    """
    planes = moments.planes
    variance = fixed.variance + float(noise.variance(fixed.level)) / planes
    # A nearly flat line would put the scene at more photons than float32 resolves.
    slope = max(fixed.slope + noise.gain / planes, np.sqrt(variance) / 3000)
    zero = fixed.level - variance / slope
    level = ndimage.uniform_filter(mean, 7)
    on_line = slope * np.maximum(level - zero, variance / slope / MOST_LOCAL)
    excess = _local_excess(mean, np.maximum(on_line, variance), moments, noise)
    excess *= np.maximum(variance / on_line, 1)
    photon = MARGIN * noise.spread * slope * excess.max()
    scene = zero + photon * _denoised((mean - zero) / photon, excess / excess.max())
    residual = mean - scene
    residual -= ndimage.uniform_filter(residual, 33)  # the network does not conserve light
    # Nearly as much stays as the temporal noise would have left, which the network expects. On a
    # frame that is smoother than that it shrinks small spots, and on a rougher one it draws specks.
    chance = np.sqrt(noise.variance(level) / planes)
    stays = residual * np.minimum(chance / np.sqrt(on_line * excess), 1)
    most = np.where(ndimage.maximum_filter(spots, 25), 3, MOST_LEFT) * chance
    return (residual - stays.clip(-most, most)) * ~ndimage.maximum_filter(spots, 3)


def _local_excess(
    mean: np.ndarray, variance: np.ndarray, moments: Moments, noise: NoiseModel
) -> np.ndarray:
    """How much rougher than `variance` each part of the sensor is, unless light makes it so."""
    fine = np.pad(finest_band(mean), 1, "reflect")
    power = fine**2 / variance
    ratio = ndimage.uniform_filter(np.minimum(power, 9), 21)
    is_rough = (ratio > 1.3)[1:-1, 1:-1]
    if is_rough.sum() >= FEWEST_PIXELS:
        halves = finest_band(moments.mean)[:, is_rough]
        crossed = finest_band(moments.variance)[::-1, is_rough]
        shared = float(np.mean(halves[0] * halves[1]))
        if shared > 0 and origin_of(halves, crossed, shared, noise) is not Origin.LIGHT:
            return ratio.clip(1, MOST_LOCAL)
    return np.ones_like(mean)


def _shared(halves: np.ndarray) -> _Shared:
    together = np.square(halves[0] + halves[1], dtype="f8") / 4
    apart = np.square(halves[0] - halves[1], dtype="f8") / 4
    # Clipped at 4 sigma, so that hot pixels and a few sharp spots count for little.
    ceiling = 35 * np.median(together)
    together, apart = (float(np.minimum(power, ceiling).mean()) for power in (together, apart))
    return _Shared(together - apart, apart)


def _octave_coarser(halves: np.ndarray, calm: np.ndarray) -> tuple[_Shared, int]:
    """The band of the binned halves, and the number of binned pixels that it was measured on."""
    rows, columns = (length // 2 for length in halves.shape[1:])
    binned = halves[:, : 2 * rows, : 2 * columns].reshape(2, rows, 2, columns, 2).mean((2, 4))
    where = calm[1::2, 1::2][: rows - 2, : columns - 2]
    if not where.any():
        return _Shared(0, 0), 1
    return _shared(finest_band(binned)[:, where]), int(where.sum())


def _is_like_noise(fine: _Shared, coarse: _Shared, binned_pixels: int) -> bool:
    """Whether the shared power keeps its ratio to the noise an octave coarser.

    A scene's climbs, and a faint mosaic's falls.
    """
    white = fine.power / 4
    is_noise_white = coarse.chance < MOST_COLOURED * fine.chance / 4
    expected = white if is_noise_white else fine.power * coarse.chance / fine.chance
    error = 8 * coarse.chance / np.sqrt(binned_pixels)
    return expected / MOST_COLOURED - error < coarse.power < MOST_COLOURED * expected


@torch.no_grad()
def _denoised(photons: np.ndarray, relative_variance: np.ndarray) -> np.ndarray:
    """Always the default model on the CPU, so that the pattern is a property of the data alone."""
    network = load_model(DEFAULT_MODEL).estimator.network
    denoise = network.for_inference()
    # The network's own padding doubles the outermost pixels, whose offsets then pass for scene.
    planes = [np.pad(plane, BORDER, "reflect") for plane in (photons, relative_variance)]
    inputs = torch.from_numpy(np.array(planes, "f4"))[:, None, None]
    result = np.empty(planes[0].shape, "f4")
    for core in tiles(widened(WHOLE, result.shape), TILE_SIDE):
        tile = widened(core, result.shape, network.halo, network.multiple)
        result[core] = denoise(*inputs[..., *tile])[0, 0].numpy()[relative(core, tile)]
    return result[BORDER:-BORDER, BORDER:-BORDER]
