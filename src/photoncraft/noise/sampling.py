"""Drawing a bounded sample of one channel's noise from a stack of any size."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from photoncraft.data.stack import Movie
from photoncraft.motion.patches import aligned
from photoncraft.noise.missing import missing_pixels

BLOCK = 8
PIXELS = 2_000_000  # the sample's size
WIDEST = 1024  # a larger frame is sampled in windows
FEWEST_SITES, MOST_SITES = 6, 300
LAGS = (1, 2, 3, 4, 6, 8, 12, 16)
RADIUS = np.maximum(
    *np.indices((BLOCK, BLOCK))
)  # of each DCT coefficient: 0 is a block's mean, 7 its finest detail
FINEST = np.minimum(*np.indices((BLOCK, BLOCK))) >= BLOCK // 2


class Plane(NamedTuple):
    """One colour plane of a movie."""

    movie: Movie
    colour: int


class Site(NamedTuple):
    plane: Plane
    time: float  # as a fraction of the movie
    window: tuple[float, float]


@dataclass(frozen=True)
class Sample:
    """Images (site, Y, X), NaN where nothing was measured."""

    level: np.ndarray
    noise: (
        np.ndarray
    )  # with one pixel's variance, and as little of the scene as differencing can leave
    frames: np.ndarray  # (frame, site, Y, X): the values that both come from
    lag: int

    @property
    def is_still(self) -> bool:
        return len(self.frames) == 1


def blocks(images: np.ndarray) -> np.ndarray:
    """(..., Y, X) as (..., rows, columns, BLOCK, BLOCK)."""
    rows, columns = images.shape[-2] // BLOCK, images.shape[-1] // BLOCK
    cut = images[..., : rows * BLOCK, : columns * BLOCK]
    return cut.reshape(*images.shape[:-2], rows, BLOCK, columns, BLOCK).swapaxes(-2, -3)


def block_power(images: np.ndarray) -> np.ndarray:
    return fft.dctn(blocks(images), axes=(-2, -1), norm="ortho") ** 2


def draw_sample(planes: list[Plane]) -> Sample | None:
    """None where every frame tried is blank."""
    sampler = _Sampler(planes)
    lag, length = sampler.independent_lag(), sampler.length
    # A second difference in time cancels steady motion and fading as well as the still scene.
    for taps in ((1, -2, 1), (1, -1), (1,)):
        if length > lag * (len(taps) - 1):
            groups = sampler.groups([lag * step for step in range(len(taps))], sampler.sites)
            # Frames that are exact repeats have no noise between them.
            groups = [
                group
                for group in groups
                if all(np.nanmax(abs(d), initial=0) for d in np.diff(group, axis=0))
            ]
            for group in groups:
                for outer in range(0, len(group) * (len(group) > 1), 2):
                    group[outer] = aligned(group[outer], group[1])
            if groups:
                frames, weights = np.stack(groups, 1), np.array(taps) / np.linalg.norm(taps)
                return Sample(
                    np.tensordot(weights**2, frames, 1),
                    np.tensordot(weights, frames, 1),
                    frames,
                    lag,
                )
    return None


class _Sampler:
    def __init__(self, planes: list[Plane]) -> None:
        self.length = min(len(plane.movie) for plane in planes)
        self.shape = np.min([plane.movie.frame_shape for plane in planes], 0).clip(max=WIDEST)
        count = int(np.clip(PIXELS // self.shape.prod(), FEWEST_SITES, MOST_SITES))
        random = np.random.default_rng(0)
        times = (random.permutation(count) + random.random(count)) / count
        which = np.arange(count) * len(planes) // count + len(planes) // (2 * count)
        self.sites = [
            Site(planes[i], t, tuple(random.random(2))) for i, t in zip(which, times, strict=True)
        ]
        self._read = lru_cache(32)(self._read_uncached)

    def _read_uncached(self, plane: Plane, time: int, top: int, left: int) -> np.ndarray | None:
        values = plane.movie.frame(time)[plane.colour]
        missing = missing_pixels(values)
        window = np.s_[top : top + self.shape[0], left : left + self.shape[1]]
        values = values[window].astype("f8")
        if missing is not None:
            values[missing[window]] = np.nan
        is_blank = not np.nanmax(values, initial=-np.inf) > np.nanmin(values, initial=np.inf)
        return None if is_blank and (values.size > BLOCK or np.isnan(values).all()) else values

    def groups(self, offsets: list[int], sites: list[Site]) -> list[np.ndarray]:
        """At each site, the frames at these offsets. A site moves on past blank frames."""
        groups, taken, tries = [], set(), max(4, 600 // len(sites))
        for plane, time, window in sites:
            starts = len(plane.movie) - offsets[-1]
            top, left = (np.array(window) * (plane.movie.frame_shape - self.shape + 1)).astype(int)
            for start in (int(time * starts) + np.arange(min(starts, tries))) % starts:
                if (place := (plane, start, top, left)) in taken:
                    continue
                taken.add(place)
                frames = [self._read(plane, start + offset, top, left) for offset in offsets]
                if all(frame is not None for frame in frames):
                    groups.append(np.array(frames))
                    break
        return groups

    def independent_lag(self) -> int:
        """Frames that share noise (repeats, a running average) differ less than frames further apart."""
        total = np.ones(2)
        for lag in LAGS:
            growth = self._growth(lag)
            if growth is None:
                return 1  # no plateau was seen, so what grew may be motion
            if growth[0] < 1.1:
                # Noise grows alike at all scales; motion grows far more at the coarse ones.
                return (
                    lag
                    if total[0] > 1.25 and 0.7 < np.log(total[1]) / np.log(total[0]) < 1.3
                    else 1
                )
            total = growth if lag == 1 else total
        return 1

    def _growth(self, lag: int) -> np.ndarray | None:
        """How much more fine and coarse power a difference has at twice the lag, in the calmest blocks."""
        if self.length < 2 * lag + 3 or self.shape.min() < BLOCK:
            return None
        # Runs of consecutive starts, so that a frame repeated n times is met at every phase.
        run = min(6, self.length - 2 * lag)
        groups = self.groups(
            list(range(2 * lag + run)), self.sites[: max(1, len(self.sites) // 16)]
        )
        if not groups:
            return None
        top, left = (self.shape - self.shape.clip(max=384)) // 2
        frames = np.stack(groups, 1)[..., top : top + 384, left : left + 384]
        power = np.array(
            [
                block_power(frames[step : step + run] - frames[:run]).mean(0)
                for step in (lag, 2 * lag)
            ]
        )
        coarse = (RADIUS > 1) & (RADIUS < 4)
        unrest = power[1][..., ~FINEST & ~coarse & (RADIUS > 0)].mean(-1)
        if np.count_nonzero(unrest > 0) < 16:
            return None
        calm = (unrest > 0) & (unrest <= np.quantile(unrest[unrest > 0], 0.5))
        near, far = np.array(
            [power[:, calm][..., band].mean((1, 2)) for band in (FINEST, coarse)]
        ).T
        return far / np.maximum(near, 1e-6 * far + 1e-300)
