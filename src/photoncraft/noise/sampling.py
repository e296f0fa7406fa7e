"""Drawing a bounded sample of one channel's noise from a stack of any size."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from photoncraft.compiled.threads import in_groups, parallel
from photoncraft.data.regions import Region
from photoncraft.data.stack import Movie
from photoncraft.noise.block_power import BLOCK, FINEST, RADIUS, band_mean, block_power
from photoncraft.noise.missing import missing_pixels
from photoncraft.noise.steadying import steady

SAMPLE_PIXELS = 2_000_000
ENOUGH_PIXELS = 1_000_000  # where more would take the same frames again
# A larger frame is sampled in windows, which are wider where there are few frames.
WIDEST_WINDOW = 1024
FEWEST_SITES = 6
MOST_SITES = 300
MOST_TRIES = 600  # in all, to get past blank frames
KEPT_WINDOWS = 32
SOME_VALUES = 20_000
PIXELS_AT_ONCE = 2**16  # of small windows: many for each call, and few enough for the cache
# A second difference in time cancels steady motion and fading as well as the still scene.
DIFFERENCES = ((1, -2, 1), (1, -1), (1,))

# The search for the lag. Its thresholds are empirical, for the repeated frames, running averages
# and moving scenes of the tests.
LAGS = (1, 2, 3, 4, 6, 8, 12, 16)
LAG_WINDOW = 384  # pixels
LAG_RUN = 6  # consecutive starts, so that a repeated frame is met at every phase
LAG_BAND = (RADIUS > 1) & (RADIUS < 4)  # the coarse band that is compared with the finest
FEWEST_LAG_BLOCKS = 16
PLATEAU = 1.1  # the growth in a difference's power, at twice the lag, under which it has stopped
SHARED_NOISE = 1.25  # the growth from a lag of 1 to 2, over which frames share noise
SAME_GROWTH = 0.3  # how far the logarithms of coarse and fine growth may differ, relatively


class Plane(NamedTuple):
    """One colour plane of a movie."""

    movie: Movie
    colour: int


class Site(NamedTuple):
    """A place to sample, with its time and its window's corner as fractions of their ranges."""

    plane: Plane
    time: float
    corner: np.ndarray


@dataclass(frozen=True)
class Sample:
    """Images (site, Y, X), NaN where nothing was measured."""

    level: np.ndarray
    noise: np.ndarray  # with one pixel's variance, and the scene that differencing leaves
    frames: np.ndarray  # (frame, site, Y, X): the values that both come from
    lag: int

    @property
    def is_still(self) -> bool:
        """Whether `noise` is the frames themselves, with all of their scene."""
        return len(self.frames) == 1

    @cached_property
    def some_values(self) -> np.ndarray:
        """Some thousands of the measured values, from all over the sample."""
        picks = np.random.default_rng(0).integers(self.frames.size, size=SOME_VALUES)
        values = self.frames.ravel()[picks]
        is_measured = np.isfinite(values)
        return values[is_measured] if is_measured.any() else self.frames[np.isfinite(self.frames)]

    @cached_property
    def step(self) -> float:
        """The least difference between two values, which is 1 for most cameras."""
        return np.diff(np.unique(self.some_values)).min(initial=np.inf)


class _Growth(NamedTuple):
    """How much more power a difference of frames has at twice the lag."""

    fine: float
    coarse: float

    @property
    def is_noise(self) -> bool:
        """Noise grows alike at all scales. Motion grows far more at the coarse ones."""
        if self.fine <= SHARED_NOISE:
            return False
        return bool(abs(np.log(self.coarse) / np.log(self.fine) - 1) < SAME_GROWTH)


def sites_at_once(window: np.ndarray) -> int:
    """How many windows like this one are worked on together."""
    return PIXELS_AT_ONCE // window.size


def draw_sample(planes: list[Plane]) -> Sample | None:
    """Sample the planes, differenced in time where they allow. None if all tried is blank."""
    sampler = _Sampler(planes)
    lag = sampler.independent_lag()
    for taps in DIFFERENCES:
        offsets = [lag * step for step in range(len(taps))]
        if sampler.length <= offsets[-1]:
            continue
        groups = sampler.groups(offsets, sampler.sites)
        groups = [group for group in groups if not _has_repeat(group)]
        if groups:
            return _differenced(groups, taps, lag)
    return None


def _differenced(groups: list[list[np.ndarray]], taps: tuple[int, ...], lag: int) -> Sample:
    weights = np.divide(taps, math.hypot(*taps))
    frames = np.empty((len(taps), len(groups), *groups[0][0].shape))
    level, noise = np.empty((2, *frames.shape[1:]))

    def fill(sites: slice) -> None:
        frames[:, sites] = list(zip(*groups[sites], strict=True))
        if len(frames) > 1:
            steady(frames[:, sites])
        # Each frame adds to the level as it adds to the difference's variance. BLAS would do these
        # sums on threads of its own, which then spin and slow the denoising that follows.
        np.einsum("f,f...", weights**2, frames[:, sites], out=level[sites])
        np.einsum("f,f...", weights, frames[:, sites], out=noise[sites])

    in_groups(fill, len(groups), sites_at_once(level[0]))
    return Sample(level, noise, frames, lag)


def _stacked(groups: list[list[np.ndarray]], region: Region) -> np.ndarray:
    """A region of each site's frames, as (frame, site, Y, X)."""
    by_frame = zip(*groups, strict=True)
    return np.array([[window[region] for window in windows] for windows in by_frame], "f8")


def _has_repeat(group: list[np.ndarray]) -> bool:
    """Frames that are exact repeats have no noise between them."""
    return not all(((after > before) | (after < before)).any() for before, after in pairwise(group))


class _Sampler:
    """Reads windows at sites that are spread evenly over the planes and over time."""

    def __init__(self, planes: list[Plane]) -> None:
        self.length = min(len(plane.movie) for plane in planes)
        smallest = np.min([plane.movie.frame_shape for plane in planes], axis=0)
        groups = min(len(planes) * max(self.length - 2, 1), FEWEST_SITES)
        self.shape = smallest.clip(max=min(math.isqrt(SAMPLE_PIXELS // groups), WIDEST_WINDOW))
        in_all = sum(len(plane.movie) * math.prod(plane.movie.frame_shape) for plane in planes)
        differenced = min(self.length, len(DIFFERENCES[0]))
        pixels = np.clip(in_all // differenced, ENOUGH_PIXELS, SAMPLE_PIXELS)
        count = int(np.clip(pixels // self.shape.prod(), FEWEST_SITES, MOST_SITES))
        random = np.random.default_rng(0)
        times = (random.permutation(count) + random.random(count)) / count
        indices = np.arange(count) * len(planes) // count + len(planes) // (2 * count)
        self.sites = [
            Site(planes[index], time, random.random(2))
            for index, time in zip(indices, times, strict=True)
        ]
        self._read = lru_cache(KEPT_WINDOWS)(self._read_uncached)

    def _read_uncached(self, plane: Plane, time: int, top: int, left: int) -> np.ndarray | None:
        """A window, with NaN for its gaps. None if it is blank."""
        frame = plane.movie.frame(time)[plane.colour]
        missing = missing_pixels(frame)
        window = np.s_[top : top + self.shape[0], left : left + self.shape[1]]
        values = frame[window].astype(np.promote_types(frame.dtype, "f4"))  # which is exact
        if missing is not None:
            values[missing[window]] = np.nan
        highest = np.fmax.reduce(values, None)
        if np.isnan(highest):
            return None
        is_constant = highest == np.fmin.reduce(values, None)
        may_be_chance = values.size <= BLOCK
        return None if is_constant and not may_be_chance else values

    def groups(self, offsets: list[int], sites: list[Site]) -> list[list[np.ndarray]]:
        """At each site, the frames at these offsets. A site moves on past blank frames."""
        groups = []
        taken = set()
        tries = max(4, MOST_TRIES // len(sites))
        for plane, time, corner in sites:
            starts = len(plane.movie) - offsets[-1]
            top, left = (corner * (plane.movie.frame_shape - self.shape + 1)).astype(int)
            for start in (int(time * starts) + np.arange(min(starts, tries))) % starts:
                place = (plane, start, top, left)
                if place in taken:
                    continue
                taken.add(place)
                read = [self._read(plane, start + offset, top, left) for offset in offsets]
                frames = [frame for frame in read if frame is not None]
                if len(frames) == len(read):
                    groups.append(frames)
                    break
        return groups

    def independent_lag(self) -> int:
        """The distance at which frames have independent noise.

        Frames that share noise (repeats, a running average) differ less than those further apart.
        """
        first = self._growth(1)
        if first is None or not first.is_noise:
            return 1
        for lag in LAGS[1:]:
            growth = self._growth(lag)
            if growth is None:
                break
            if growth.fine < PLATEAU:
                return lag
        return 1  # no plateau was seen, so what grew may be motion

    def _growth(self, lag: int) -> _Growth | None:
        """Measured in the calmer half of the blocks. None where there is too little to measure."""
        if self.length < 2 * lag + 3 or self.shape.min() < BLOCK:
            return None
        run = min(LAG_RUN, self.length - 2 * lag)
        sites = self.sites[: max(1, len(self.sites) // 16)]
        groups = self.groups(list(range(2 * lag + run)), sites)
        if not groups:
            return None
        top, left = (self.shape - self.shape.clip(max=LAG_WINDOW)) // 2
        frames = _stacked(groups, np.s_[top : top + LAG_WINDOW, left : left + LAG_WINDOW])
        later = (frames[lag : lag + run], frames[2 * lag :])
        near, far = parallel(lambda other: block_power(other - frames[:run]).mean(0), later)
        change = band_mean(far, ~FINEST & ~LAG_BAND & (RADIUS > 0))
        changes = change > 0
        if np.count_nonzero(changes) < FEWEST_LAG_BLOCKS:
            return None
        calm = changes & (change <= np.median(change[changes]))
        growths = []
        for band in (FINEST, LAG_BAND):
            after = band_mean(far, band)[calm].mean()
            before = band_mean(near, band)[calm].mean()
            growths.append(after / max(before, 1e-6 * after + 1e-300))  # 0 between repeats
        return _Growth(*growths)
