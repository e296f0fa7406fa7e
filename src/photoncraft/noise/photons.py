"""Counts to photons and back, and the pixels that make the trip unchanged."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.noise.missing import fill, missing_pixels
from photoncraft.noise.model import NoiseModel

FEW_PHOTONS = 60  # in a detector's whole range
IMPOSSIBLE = -12  # photons. Read noise of any size reaches this only 7 standard deviations out


class PreparedFrame(NamedTuple):
    """Each array is (colours, Y, X)."""

    photons: np.ndarray  # float32, without transparency, gaps filled
    is_blank: bool  # it says nothing about its neighbours in time
    raw: np.ndarray | None = None  # with `untouched`, only where `restore` has work to do
    untouched: np.ndarray | None = None  # missing or blank: these keep their raw values


@dataclass(frozen=True)
class PhotonConversion:
    """The noise models of a frame's colour planes."""

    noise: list[NoiseModel]
    strength: float = 1.0

    @property
    def line(self) -> np.ndarray:
        """The zero level and the counts in a photon, each as (colours, 1, 1)."""
        values = [
            [noise.zero for noise in self.noise],
            [noise.photon * self.strength for noise in self.noise],
        ]
        return np.array(values, "f4")[..., None, None]

    @property
    def lag(self) -> int:
        """The distance at which frames have independent noise in every plane."""
        return max(noise.lag for noise in self.noise)

    def prepare(
        self, raw: np.ndarray, nearby: Callable[[], Iterable[np.ndarray]] = tuple
    ) -> PreparedFrame:
        """Gaps are filled from the raw frames that `nearby` gives, and failing those from the pixels round them."""
        counts = raw[: len(self.noise)].astype("f4", order="C")
        untouched, blanks, is_plain = np.zeros(counts.shape, bool), 0, len(raw) == len(counts)
        for index, noise in enumerate(self.noise):
            if (missing := _unmeasured(raw[index], counts[index], noise)) is not None:
                others = (other[index] for other in nearby())
                counts[index] = (
                    noise.zero if missing.all() else _filled(counts[index], missing, others, noise)
                )
                untouched[index] = missing
            highest = counts[index].max()
            if counts[index].min() == highest and (counts[index].size > 8 or missing is not None):
                untouched[index], blanks = True, blanks + 1
            is_plain &= highest < _limit(raw.dtype, noise) and missing is None and not blanks
        zero, photon = self.line
        photons = (counts - zero) / photon
        return (
            PreparedFrame(photons, False)
            if is_plain
            else PreparedFrame(photons, blanks == len(counts), raw, untouched)
        )

    def restore(
        self, frame: PreparedFrame, region: tuple[slice, slice], photons: np.ndarray
    ) -> np.ndarray:
        """The finished region: denoised counts, with missing and saturated pixels and transparency as they came."""
        zero, photon = self.line
        denoised = zero + photons * photon
        if frame.raw is None or frame.untouched is None:
            return denoised
        out = frame.raw[(..., *region)].astype("f4")
        for index, noise in enumerate(self.noise):
            keep, limit = frame.untouched[(index, *region)], _limit(frame.raw.dtype, noise)
            if (saturated := out[index] == limit).any():
                if (
                    limit - noise.zero < FEW_PHOTONS * noise.gain
                ):  # noise alone takes scattered pixels to the limit
                    saturated = ndimage.maximum_filter(ndimage.minimum_filter(saturated, 3), 3)
                keep = keep | saturated
            np.copyto(
                out[index], np.minimum(denoised[index], np.maximum(out[index], limit)), where=~keep
            )
        return out


def _filled(
    counts: np.ndarray, missing: np.ndarray, others: Iterable[np.ndarray], noise: NoiseModel
) -> np.ndarray:
    for other in others:
        values = other.astype("f4")
        unusable = _unmeasured(other, values, noise)
        usable = missing if unusable is None else missing & ~unusable
        if values.min() != values.max():
            counts, missing = np.where(usable, values, counts), missing & ~usable
        if not missing.any():
            return counts
    return fill(counts, missing)


def _limit(dtype: np.dtype, noise: NoiseModel) -> np.float32:
    widest = np.iinfo(dtype).max if dtype.kind in "iu" else np.inf
    return np.float32(widest if noise.saturation is None else noise.saturation)


def _unmeasured(raw: np.ndarray, counts: np.ndarray, noise: NoiseModel) -> np.ndarray | None:
    missing, impossible = missing_pixels(raw), noise.zero + IMPOSSIBLE * noise.photon
    if counts.min() >= impossible:
        return missing
    return counts < impossible if missing is None else missing | (counts < impossible)
