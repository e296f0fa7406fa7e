"""Telling a scene that fills the field from correlated noise.

Particles that are elsewhere in each frame, or a still that is textured everywhere, leave no calm
place to measure the noise in. Their power then looks like correlation, and would be erased.

The thresholds are empirical. Each lies between the values of simulated scenes and those of
correlated noise: simulated blur, smear and pick-up, FMD's widefield fields and resampled movies.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from photoncraft.noise.block_power import BLOCK, FINEST, RADIUS, band_mean, blocks
from photoncraft.noise.sampling import Sample
from photoncraft.noise.shape import COLOURED, CORNER, FLAT, NEARLY_FLAT, Shape
from photoncraft.noise.spectrum import WHITE
from photoncraft.noise.transfer_curve import TINY

RIM = RADIUS >= 6  # beyond the reach of a lens that is sampled as it should be
PASSBAND = (RADIUS > 0) & (RADIUS < 5) & ~FINEST  # where most of a scene's power lies
EVEN = np.indices((BLOCK, BLOCK)).sum(axis=0) % 2 == 0

ENOUGH_CALMEST = 30  # blocks. The calmest are a twentieth of all, or this many up to an eighth
CALM_PER_CALMEST = 4

RIM_SHARE = 0.05  # of the coarse excess. Noise through a 3 x 3 box leaves 0.08 at the rim

# The corner's power, in squared steps between values. Rounding adds a twelfth.
ROUNDING = 0.25
FAR_OVER_ROUNDING = 20

# How the power is shared among blocks and pixels.
PATCHY = 0.2  # the rise in log power from the calmest blocks to the calm. FMD's reaches 0.16
VERY_PATCHY = 0.7  # in the passband. A tenth of a photon in a pixel gives 0.3
SKEWED = 0.45  # FMD's widefield noise reaches 0.3
SKEWED_DOWN = -0.2  # no noise is, but dark lines on a bright ground are
# Factors on PATCHY and SKEWED.
COLOURED_LEEWAY = 1.6  # quarters of FMD's widefield fields need 1.3
WHITE_FLOOR_LEEWAY = 0.7  # noise on a white floor is seldom correlated, so less evidence will do
SECOND_DIFFERENCE_SKEW = -(6**-0.5)  # the sum of the cubes of (1, -2, 1) / sqrt(6)
# Between dark and bright blocks, in standard deviations of a block's mean.
WIDE_RANGE = 3
VERY_WIDE_RANGE = 10
GROWS = 1.6  # power in bright blocks over that in dark ones


class Candidates(NamedTuple):
    """The blocks that may show the noise. The first axis of each array is the block."""

    places: np.ndarray  # (block, 3): the site, row and column in the sample
    power: np.ndarray  # the squared DCT coefficients of the sample's noise
    expected: np.ndarray  # the power that the transfer curve gives the fitted band
    nearby: np.ndarray  # the neighbours' coarse power, over what is expected of them
    brightness: np.ndarray


class Evidence:
    """What the calmer blocks of a sample say about their power."""

    def __init__(self, candidates: Candidates, sample: Sample) -> None:
        self._candidates = candidates
        self._sample = sample
        self._power = candidates.power / candidates.expected[:, None, None]
        by_frequency = np.sort(np.moveaxis(self._power, 0, -1).copy())  # quicker than `np.median`
        self._balanced = self._power / np.maximum(by_frequency[..., len(self._power) // 2], TINY)
        # Half of the passband ranks the blocks and the other half is measured, and then the other
        # way round. Chance in the ranking then biases nothing.
        self._for_even, self._for_odd = (
            np.argsort(band_mean(self._balanced, PASSBAND & half) * candidates.nearby**0.5)
            for half in (~EVEN, EVEN)
        )
        count = len(candidates.power)
        self._calmest = max(count // 20, min(count // 8, ENOUGH_CALMEST), 1)
        self._calm = CALM_PER_CALMEST * self._calmest
        even = self._power[self._for_even[: self._calm]].mean(0)
        odd = self._power[self._for_odd[: self._calm]].mean(0)
        self.spectrum = np.where(EVEN, even, odd)
        self.shape = Shape.of(self.spectrum)

    def shows_scene(self, corner: float, is_whole: bool) -> bool:
        """Whether what the calm blocks hold beyond white noise is the scene's.

        `corner` is the power there, in squared steps between the data's values, and `is_whole`
        says that those are whole counts.
        """
        shape = self.shape
        if self._rise(PASSBAND) > VERY_PATCHY:
            return True
        if corner < ROUNDING:
            # A filter may have left nothing else there. But its noise would level off.
            return not shape.levels_off or self._skewness > 2 * SKEWED
        if is_whole and corner > FAR_OVER_ROUNDING and shape.falls_as_spots:
            return True  # smoothing so strong would have left little but rounding
        # Strongly coloured noise changes its colour with the light, and is clipped in the dark.
        leeway = COLOURED_LEEWAY if shape.is_coloured else 1
        if self._skewness > leeway * SKEWED:
            # Noise is nearly symmetric and spots are not. Nor are a few photons behind a filter.
            return not shape.may_be_filtered
        if self._is_patchy(PASSBAND, RIM, leeway=leeway) or self._follows_texture():
            return True
        if shape.has_white_floor and self._is_patchy(PASSBAND, leeway=WHITE_FLOOR_LEEWAY):
            return True
        if not shape.is_through_lens:
            return False
        growth = self._growth_with_light()
        return not self._reaches_rim() if growth is None else growth > GROWS

    def rim_spectrum(self) -> np.ndarray:
        """The spectrum of the noise behind a scene, as far as the rim shows a detector's filter."""
        shape = self.shape
        if self._skewness < SKEWED and (self._is_patchy(RIM) or self._follows_texture()):
            return WHITE
        is_symmetric = SKEWED_DOWN < self._skewness < SKEWED
        along_rows = self.spectrum[6:].mean(axis=0)
        along_columns = self.spectrum[:, 6:].mean(axis=1, keepdims=True)
        if shape.filtered_axis is not None:
            return WHITE * (along_columns, along_rows)[shape.filtered_axis]
        is_like_scene = shape.has_white_floor or shape.is_through_lens or shape.falls_as_spots
        if is_like_scene or not is_symmetric:
            return WHITE  # whatever else is at the rim, the scene may have put there
        return along_rows * along_columns

    def corner_share(self) -> float:
        """How much of the corner's power is white noise. Where in doubt, less."""
        if self.shape.shoulder < NEARLY_FLAT:
            return 1.0
        share = max(self.shape.foot / FLAT, 1) ** -4  # it would go on falling
        if self._is_patchy(RIM):
            share *= np.exp(-2 * self._rise(RIM))
        return share

    def _pixels(self, images: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Some of the candidates in images (..., site, Y, X), as (..., block, BLOCK, BLOCK)."""
        return blocks(images)[..., *self._candidates.places[chosen].T, :, :]

    def _rise(self, band: np.ndarray) -> float:
        """The rise in a band's log power from the calmest blocks to the other calm ones."""
        rises = []
        for order, half in ((self._for_even, EVEN), (self._for_odd, ~EVEN)):
            power = band_mean(self._balanced[order[: self._calm]], band & half)
            logarithm = np.log(power + 1e-3)
            rises.append(logarithm[self._calmest :].mean() - logarithm[: self._calmest].mean())
        return float(np.mean(rises))

    def _is_patchy(self, *bands: np.ndarray, leeway: float = 1) -> bool:
        """Noise is the same in all calm blocks. A scene is weaker still in the calmest."""
        rise = np.mean([self._rise(band) for band in bands])
        return bool(rise > leeway * PATCHY * (1 + self._calmest**-0.5))

    def _follows_texture(self) -> bool:
        """Whether a movie changes more where it has detail, as under a very small shift."""
        if self._sample.is_still or self.shape.coarse > COLOURED:
            return False
        calm = self._for_even[: self._calm]
        scene = self._pixels(self._sample.frames, calm).mean(0)
        texture = scene.var(axis=(1, 2)) / self._candidates.expected[calm]
        if np.median(texture) < self.spectrum[RADIUS > 0].mean():
            return False  # most of that is the noise itself
        plain, detailed = np.array_split(calm[np.argsort(texture)], 2)
        logarithm = np.log(band_mean(self._balanced, RIM) + 1e-3)
        rise = logarithm[detailed].mean() - logarithm[plain].mean()
        return bool(rise > PATCHY * (1 + self._calmest**-0.5))

    @cached_property
    def _skewness(self) -> float:
        """Of what changes in one frame, in the calmer half of the blocks."""
        calmer = self._for_even[: len(self._power) // 2]
        scale = np.sqrt(self._candidates.expected[calmer, None, None])
        variance, skewness = _moments(self._pixels(self._sample.noise, calmer) / scale)
        if len(self._sample.frames) == 3:
            return skewness / SECOND_DIFFERENCE_SKEW
        # A first difference is always symmetric. The frame serves, if most of it changes.
        frame_variance, skewness = _moments(self._pixels(self._sample.frames[0], calmer) / scale)
        return skewness if variance > frame_variance / 2 else 0

    def _reaches_rim(self) -> bool:
        """Whether more of the excess lies at the rim than a lens would pass."""
        shape = self.shape
        excess = (shape.within_rows + shape.within_columns) / 2 - 1
        chance = 1.5 * np.sqrt(2 / CORNER.sum() / self._calm)
        coarse = max(shape.coarse, shape.coarsest / 2)
        return shape.foot < 1 + chance and excess > RIM_SHARE * (coarse - 1) + chance

    def _growth_with_light(self) -> float | None:
        """The excess in bright blocks over that in dark ones. The electronics' is the same in both.

        None if the light is too even to tell.
        """
        ranked = Candidates(*(values[self._for_even] for values in self._candidates))
        low, high = np.quantile(ranked.brightness, [0.3, 0.7])
        dark = ranked.brightness <= low
        bright = ranked.brightness >= high
        level_error = np.sqrt(np.median(band_mean(ranked.power, RADIUS == 1))) / BLOCK
        floor_grows = ranked.expected[bright].mean() > GROWS * ranked.expected[dark].mean()
        if high - low <= (WIDE_RANGE if floor_grows else VERY_WIDE_RANGE) * level_error:
            return None
        excess = band_mean(ranked.power, PASSBAND & EVEN) - band_mean(ranked.power, FINEST)
        in_dark, in_bright = (np.array_split(excess[end], 2)[0].mean() for end in (dark, bright))
        return in_bright / in_dark if in_dark > 0 else np.inf


def _moments(pixels: np.ndarray) -> tuple[float, float]:
    """The variance and skewness of pixels about their own block's mean."""
    deviations = pixels - pixels.mean(axis=(1, 2), keepdims=True)
    squares = deviations**2
    variance = squares.mean()
    return variance, (squares * deviations).mean() / max(variance**1.5, TINY)
