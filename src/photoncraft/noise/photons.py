"""Counts to photons and back, and the pixels that make the trip unchanged."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from photoncraft.data.regions import Region
from photoncraft.noise import mosaic
from photoncraft.noise.missing import fill, missing_pixels, solid_parts
from photoncraft.noise.model import NoiseModel

# In a range of fewer photons than this, noise alone takes scattered pixels to the limit.
FEW_PHOTONS = 60
# Photons. Read noise of any size reaches this only 7 standard deviations out.
IMPOSSIBLE_PHOTONS = -12
MOST_EQUAL_BY_CHANCE = 8  # pixels. A larger plane of one value is blank

NearbyFrames = Callable[[], Iterable[np.ndarray]]  # reads raw frames, nearest first


class PreparedFrame(NamedTuple):
    """A frame as the pipeline takes it. Each array is (colours, Y, X)."""

    photons: np.ndarray  # float32, without transparency, gaps filled
    is_blank: bool  # it says nothing about its neighbours in time
    raw: np.ndarray | None = None  # with `untouched`, only where `restore` has work to do
    untouched: np.ndarray | None = None  # missing or blank: these keep their raw values


@dataclass(frozen=True)
class PhotonConversion:
    """Turns a frame's counts into values as noisy as Poisson counts, and results back."""

    noise: list[NoiseModel]  # of each colour plane
    strength: float = 1.0
    period: int = 1  # of a mosaic, whose filters go through the pipeline as planes of their own

    @property
    def lag(self) -> int:
        """The distance at which frames have independent noise in every plane."""
        return max(noise.lag for noise in self.noise)

    @property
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
        """Convert a raw frame (colours, Y, X).

        Gaps are filled from the frames that `nearby` gives, else from the pixels round them.
        """
        counts = raw[: len(self.noise)].astype("f4", order="C")
        untouched = np.zeros(counts.shape, bool)
        needs_raw = len(raw) > len(counts)  # for its transparency
        blank_planes = 0
        for index, noise in enumerate(self.noise):
            missing = _unmeasured(raw[index], counts[index], noise)
            if missing is not None:
                others = (other[index] for other in nearby())
                counts[index] = _filled(counts[index], missing, others, noise)
                untouched[index] = missing
                needs_raw = True
            highest = counts[index].max()
            could_be_blank = counts[index].size > MOST_EQUAL_BY_CHANCE or missing is not None
            if could_be_blank and counts[index].min() == highest:
                untouched[index] = True
                blank_planes += 1
                needs_raw = True
            if highest >= _saturation(raw.dtype, noise):
                needs_raw = True
        photons = (counts - self._zero) / self._photon
        if not needs_raw:
            return PreparedFrame(photons, is_blank=False)
        return PreparedFrame(photons, blank_planes == len(counts), raw, untouched)

    def restore(self, frame: PreparedFrame, region: Region, photons: np.ndarray) -> np.ndarray:
        """A region's denoised counts. Gaps, saturation and transparency are as they came."""
        denoised = self._zero + photons * self._photon
        if frame.raw is None or frame.untouched is None:
            return denoised
        result = frame.raw[..., *region].astype("f4")
        for index, noise in enumerate(self.noise):
            plane = result[index]
            limit = _saturation(frame.raw.dtype, noise)
            keep = frame.untouched[index, *region] | _saturated(plane, limit, noise)
            ceiling = np.maximum(plane, limit)
            np.copyto(plane, np.minimum(denoised[index], ceiling), where=~keep)
        return result

    @property
    def _zero(self) -> np.ndarray:
        return _for_each_plane([noise.zero for noise in self.noise])

    @property
    def _photon(self) -> np.ndarray:
        return _for_each_plane([noise.photon * self.strength for noise in self.noise])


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


def _filled(
    counts: np.ndarray, missing: np.ndarray, others: Iterable[np.ndarray], noise: NoiseModel
) -> np.ndarray:
    if missing.all():
        return np.full_like(counts, noise.zero)
    for other in others:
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
    if noise.saturation is not None:
        return np.float32(noise.saturation)
    return np.float32(np.iinfo(dtype).max if dtype.kind in "iu" else np.inf)


def _saturated(plane: np.ndarray, limit: np.float32, noise: NoiseModel) -> np.ndarray:
    """The pixels that the light, and not its noise, has taken to the limit."""
    at_limit = plane == limit
    if at_limit.any() and limit - noise.zero < FEW_PHOTONS * noise.gain:
        return solid_parts(at_limit)
    return at_limit
