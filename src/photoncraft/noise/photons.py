"""Counts to photons and back, and the pixels that make the trip unchanged."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.data.regions import Region
from photoncraft.noise import mosaic
from photoncraft.noise.cosmic_rays import FAINTEST, find_hits
from photoncraft.noise.missing import fill, missing_pixels, solid_parts
from photoncraft.noise.model import NoiseModel
from photoncraft.noise.waves import Stripes

# In a range of fewer photons than this, noise alone takes scattered pixels to the limit.
FEW_PHOTONS = 60
MOST_SCATTERED = 0.15  # this many at the limit make a 3 x 3 block once in 25 million pixels
SURROUNDINGS = 21  # pixels a side
# Photons. Read noise of any size reaches this only 7 standard deviations out.
IMPOSSIBLE_PHOTONS = -12
MOST_EQUAL_BY_CHANCE = 8  # pixels. A larger plane of one value is blank

NearbyFrames = Callable[[], Iterable[np.ndarray]]  # reads raw frames, nearest first


class PreparedFrame(NamedTuple):
    """A frame as the pipeline takes it. Arrays are (planes, Y, X): see `planes`."""

    photons: np.ndarray  # float32, without transparency, gaps filled
    is_blank: bool  # it says nothing about its neighbours in time
    raw: np.ndarray | None = None  # with `untouched`, only where `restore` has work to do
    untouched: np.ndarray | None = None  # missing, hit or blank: these keep their raw values
    shape: tuple[int, ...] = ()  # the raw frame's rows and columns
    illumination: np.ndarray | None = None  # (Y, X): the stripes that were divided out


@dataclass(frozen=True)
class PhotonConversion:
    """Turns a frame's counts into values as noisy as Poisson counts, and results back."""

    noise: list[NoiseModel]  # of each colour plane
    strength: float = 1.0
    period: int = 1  # of a mosaic, whose filters go through the pipeline as planes of their own
    stripes: Stripes | None = None

    @property
    def lag(self) -> int:
        """The distance at which frames have independent noise, and the same illumination."""
        lag = max(noise.lag for noise in self.noise)
        return max(lag, self.stripes.cycle) if self.stripes else lag

    @cached_property
    def planes(self) -> list[NoiseModel]:
        """The noise model of each plane that `prepare` gives."""
        return self.noise * self.period**2

    def working_region(self, region: Region, shape: Sequence[int]) -> Region:
        """The part of the prepared planes that `restore` needs for a region of a (Y, X) frame."""
        return mosaic.cells_under(region, shape, self.period)

    def as_frame(self, planes: np.ndarray, region: Region, shape: Sequence[int]) -> np.ndarray:
        """Any values over the `working_region` of the prepared planes, as (colours, Y, X)."""
        return mosaic.interleave(planes, region, shape, self.period)

    def prepare(self, raw: np.ndarray, nearby: NearbyFrames = tuple) -> PreparedFrame:
        """Convert a raw frame (colours, Y, X), or any crop of one.

        Gaps and cosmic rays are filled from the frames that `nearby` gives, else from the pixels
        round them.
        """
        shape = raw.shape[1:]
        raw = mosaic.split(raw, self.period)
        counts = raw[: len(self.planes)].astype("f4", order="C")
        untouched = np.zeros(counts.shape, bool)
        needs_raw = len(raw) > len(counts)  # for its transparency
        blank_planes = 0
        for index, noise in enumerate(self.planes):
            others = partial(self._nearby_planes, nearby, index)
            missing = _unmeasured(raw[index], counts[index], noise)
            if missing is not None:
                counts[index] = _filled(counts[index], missing, others(), noise)
                untouched[index] = missing
            highest = counts[index].max()
            could_be_blank = counts[index].size > MOST_EQUAL_BY_CHANCE or missing is not None
            if could_be_blank and counts[index, 0, 0] == highest == counts[index].min():
                untouched[index] = True
                blank_planes += 1
            hits = _cosmic_rays(counts[index], highest, others(), noise)
            if hits is not None:
                counts[index] = _filled(counts[index], hits, others(), noise)
                untouched[index] |= hits
            needs_raw |= highest >= _saturation(raw.dtype, noise)
        illumination = None
        if self.stripes:
            illumination = self.stripes.illumination(counts[0])
            counts = self.stripes.relit(counts, 1 / illumination)
        frame = PreparedFrame(
            photons=(counts - self._zero) / self._photon,
            is_blank=blank_planes == len(counts),
            shape=shape,
            illumination=illumination,
        )
        if needs_raw or untouched.any():
            return frame._replace(raw=raw, untouched=untouched)
        return frame

    def restore(self, frame: PreparedFrame, region: Region, photons: np.ndarray) -> np.ndarray:
        """A region's counts, from the denoised photons of its `working_region`.

        Gaps, cosmic rays, saturation and transparency are as they came.
        """
        working = self.working_region(region, frame.shape)
        counts = self._zero + photons * self._photon
        if self.stripes and frame.illumination is not None:
            counts = self.stripes.relit(counts, frame.illumination[working])
        if frame.raw is not None and frame.untouched is not None:
            denoised = counts
            counts = frame.raw[..., *working].astype("f4")
            for index, noise in enumerate(self.planes):
                limit = _saturation(frame.raw.dtype, noise)
                keep = frame.untouched[index] | _saturated(frame.raw[index], limit, noise)
                ceiling = np.maximum(counts[index], limit)
                np.copyto(counts[index], np.minimum(denoised[index], ceiling), where=~keep[working])
        return self.as_frame(counts, region, frame.shape)

    def _nearby_planes(self, nearby: NearbyFrames, index: int) -> Iterator[np.ndarray]:
        for other in nearby():
            yield mosaic.split(other, self.period)[index]

    @cached_property
    def _zero(self) -> np.ndarray:
        return _for_each_plane([noise.zero for noise in self.planes])

    @cached_property
    def _photon(self) -> np.ndarray:
        strength = self.strength * (self.stripes.excess if self.stripes else 1)
        return _for_each_plane([noise.photon * strength for noise in self.planes])


def _for_each_plane(values: list[float]) -> np.ndarray:
    return np.array(values, "f4")[:, None, None]


def _unmeasured(raw: np.ndarray, counts: np.ndarray, noise: NoiseModel) -> np.ndarray | None:
    """Missing pixels, and those further under the zero level than noise goes."""
    missing = missing_pixels(raw)
    lowest_possible = noise.zero + IMPOSSIBLE_PHOTONS * noise.photon
    if counts.min() >= lowest_possible:
        return missing
    impossible = counts < lowest_possible
    return impossible if missing is None else missing | impossible


def _cosmic_rays(
    counts: np.ndarray, highest: float, others: Iterable[np.ndarray], noise: NoiseModel
) -> np.ndarray | None:
    if highest < noise.zero + FAINTEST**2 * noise.photon:
        return None

    def in_photons(plane: np.ndarray) -> np.ndarray:
        return (plane.astype("f4", copy=False) - noise.zero) / noise.photon

    lit = (other for other in others if np.fmax.reduce(other, None) > np.fmin.reduce(other, None))
    return find_hits(in_photons(counts), (np.nan_to_num(in_photons(other)) for other in lit))


def _filled(
    counts: np.ndarray, missing: np.ndarray, others: Iterable[np.ndarray], noise: NoiseModel
) -> np.ndarray:
    if missing.all():
        return np.full_like(counts, noise.zero)
    for other in others:
        if np.isnan(other[missing]).all():  # as where all frames have the same gaps
            continue
        values = other.astype("f4")
        if values.min() == values.max():
            continue
        unusable = _unmeasured(other, values, noise)
        usable = missing if unusable is None else missing & ~unusable
        counts = np.where(usable, values, counts)
        missing = missing & ~usable
        if not missing.any():
            return counts
    return fill(counts, missing)


def _saturation(dtype: np.dtype, noise: NoiseModel) -> np.float32:
    """The highest value that the detector gives: as measured, else the type's."""
    return _full_scale(dtype) if noise.saturation is None else np.float32(noise.saturation)


@cache
def _full_scale(dtype: np.dtype) -> np.float32:
    return np.float32(np.iinfo(dtype).max if dtype.kind in "iu" else np.inf)


def _saturated(plane: np.ndarray, limit: np.float32, noise: NoiseModel) -> np.ndarray:
    """The pixels that the light, and not its noise, has taken to the limit."""
    at_limit = plane == limit
    if not at_limit.any():
        return at_limit
    whole_range = limit - max(noise.zero, 0) if limit > 0 else limit - noise.zero
    if whole_range**2 >= FEW_PHOTONS * noise.variance(limit):
        return at_limit
    solid = solid_parts(at_limit)
    # Where many pixels round it clip, chance makes solid blocks too.
    scattered = ndimage.uniform_filter(at_limit & ~solid, SURROUNDINGS, "f4")
    open_area = ndimage.uniform_filter(~solid, SURROUNDINGS, "f4")
    return solid & (scattered <= MOST_SCATTERED * open_area + 1e-6)
