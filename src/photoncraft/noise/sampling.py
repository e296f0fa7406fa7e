"""Drawing a bounded sample of one channel's noise from a stack of any size."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from photoncraft.compiled.threads import in_groups, parallel
from photoncraft.data.regions import WHOLE, Region
from photoncraft.data.stack import Movie
from photoncraft.motion.patches import PATCH, aligned
from photoncraft.noise.missing import missing_pixels

BLOCK = 8  # pixels
# Each DCT coefficient's higher frequency: 0 is a block's mean, and 7 its finest detail.
RADIUS = np.indices((BLOCK, BLOCK)).max(axis=0)
OFF_AXIS = np.indices((BLOCK, BLOCK)).min(axis=0) > 0
FINEST = np.indices((BLOCK, BLOCK)).min(axis=0) >= BLOCK // 2

SAMPLE_PIXELS = 2_000_000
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

# The search for a shift of the whole frame.
SEARCH_SIDE = 128  # pixels: a larger frame is binned
SHADING = 15  # binned pixels: anything broader may belong to the optics, and stay in place
PLAIN_MATCH = 0.5  # the most of the difference that a shift may leave
CHANGE = 1.4  # a patch's power over its finest detail's. `aligned` moves none under 1.6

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

    @property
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


def blocks(images: np.ndarray) -> np.ndarray:
    """(..., Y, X) as (..., rows, columns, BLOCK, BLOCK)."""
    rows = images.shape[-2] // BLOCK
    columns = images.shape[-1] // BLOCK
    whole = images[..., : rows * BLOCK, : columns * BLOCK]
    return whole.reshape(*images.shape[:-2], rows, BLOCK, columns, BLOCK).swapaxes(-2, -3)


def block_power(images: np.ndarray) -> np.ndarray:
    """The squared DCT coefficients of each block. White noise gives each of them its variance."""
    return fft.dctn(blocks(images), axes=(-2, -1), norm="ortho") ** 2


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
            frames = _stacked(groups)
            if len(frames) > 1:
                in_groups(partial(_register, frames), len(groups), sites_at_once(frames[0, 0]))
            weights = np.array(taps) / np.linalg.norm(taps)
            # Each frame adds to the level as it adds to the difference's variance.
            level, noise = parallel(partial(np.tensordot, b=frames, axes=1), (weights**2, weights))
            return Sample(level, noise, frames, lag)
    return None


def _stacked(groups: list[list[np.ndarray]], region: Region = WHOLE) -> np.ndarray:
    """A region of each site's frames, as (frame, site, Y, X)."""
    by_frame = zip(*groups, strict=True)
    return np.array([[window[region] for window in windows] for windows in by_frame], "f8")


def _has_repeat(group: list[np.ndarray]) -> bool:
    """Frames that are exact repeats have no noise between them."""
    return not all(((after > before) | (after < before)).any() for before, after in pairwise(group))


def _register(frames: np.ndarray, sites: slice) -> None:
    """At some sites of (frame, site, Y, X), move the other frames onto the second."""
    outer = frames[::2, sites]
    references = frames[1, sites]
    shifts = _whole_frame_shifts(outer, references)
    for place in map(tuple, np.argwhere(shifts.any(-1))):
        outer[place] = np.roll(outer[place], shifts[place], axis=(0, 1))
    for frame, site in np.argwhere(_shows_change(outer - references)):
        outer[frame, site] = aligned(outer[frame, site], references[site])
    for place in map(tuple, np.argwhere(shifts.any(-1))):
        has_wrapped = np.ones(outer.shape[2:], bool)
        has_wrapped[_overlap(shifts[place])] = False
        outer[place][has_wrapped] = np.nan


def _shows_change(differences: np.ndarray) -> np.ndarray:
    """Whether any patch of each difference holds more than white noise, and is worth aligning."""
    finest = np.diff(np.diff(differences, axis=-2), axis=-1) / 2
    rows, columns = (np.arange(0, length - PATCH // 2, PATCH) for length in finest.shape[-2:])
    power, white = (
        np.add.reduceat(np.add.reduceat(images**2, columns, axis=-1), rows, axis=-2)
        for images in (differences[..., 1:, 1:], finest)
    )
    return np.asarray((power > CHANGE * white).any(axis=(-2, -1)))


def _whole_frame_shifts(frames: np.ndarray, references: np.ndarray) -> np.ndarray:
    """What brings (frame, site, Y, X) onto each site's reference, in whole pixels, if plain."""
    shifts = np.zeros((*frames.shape[:2], 2), int)
    if min(frames.shape[2:]) < 2 * BLOCK:
        return shifts
    binning = math.ceil(min(frames.shape[2:]) / SEARCH_SIDE)
    moving = _detail(frames, binning)
    fixed = _detail(references, binning)
    best = _peak(moving, fixed)
    for frame, site in np.argwhere(best.any(-1)):
        if _is_plain(best[frame, site], moving[frame, site], fixed[site]):
            rough = binning * best[frame, site]
            shifts[frame, site] = _refined(rough, frames[frame, site], references[site], binning)
    return shifts


def _refined(
    rough: np.ndarray, frame: np.ndarray, reference: np.ndarray, binning: int
) -> np.ndarray:
    if binning == 1:
        return rough
    top, left = (np.array(frame.shape) - SEARCH_SIDE) // 2
    middle = np.s_[top : top + SEARCH_SIDE, left : left + SEARCH_SIDE]
    moved = np.roll(frame, rough, axis=(0, 1))
    rest = _peak(_detail(moved[middle], 1), _detail(reference[middle], 1))
    return rough + rest if abs(rest).max() < binning else rough


def _peak(moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """The shift (..., 2) at which images (..., Y, X) correlate best."""
    shape = fixed.shape[-2:]
    correlation = fft.irfft2(fft.rfft2(fixed) * fft.rfft2(moving).conj(), shape)
    best = np.unravel_index(correlation.reshape(*moving.shape[:-2], -1).argmax(-1), shape)
    half = np.array(shape) // 2
    return (np.stack(best, -1) + half) % shape - half


def _is_plain(shift: np.ndarray, moving: np.ndarray, fixed: np.ndarray) -> bool:
    """Whether a shift is far better than both staying and chance."""
    overlap = _overlap(shift)
    left_over = (np.roll(moving, shift, axis=(0, 1)) - fixed)[overlap].var()
    staying = (moving - fixed)[overlap].var()
    unrelated = 2 * fixed[overlap].var()
    return bool(left_over < PLAIN_MATCH * min(staying, unrelated))


def _detail(frames: np.ndarray, binning: int) -> np.ndarray:
    """Frames (..., Y, X) binned, without their shading or their finest noise. Gaps are zero."""
    rows, columns = np.array(frames.shape[-2:]) // binning
    small = frames[..., : rows * binning, : columns * binning]
    if binning > 1:
        cells = small.reshape(*frames.shape[:-2], rows, binning, columns, binning)
        small = cells.sum(axis=-3) @ np.ones(binning)  # quicker than a sum along so short an axis
    known = np.isfinite(small)
    if not known.all():
        total = np.sum(small, (-2, -1), keepdims=True, where=known)
        small = np.where(known, small, total / known.sum((-2, -1), keepdims=True).clip(1))
    fine, broad = (ndimage.uniform_filter(small, size, axes=(-2, -1)) for size in (3, SHADING))
    return fine - broad


def _overlap(shift: np.ndarray) -> tuple[slice, ...]:
    """The part of an image, rolled by this shift, that has not wrapped round."""
    return tuple(slice(step, None) if step >= 0 else slice(step) for step in shift)


class _Sampler:
    """Reads windows at sites that are spread evenly over the planes and over time."""

    def __init__(self, planes: list[Plane]) -> None:
        self.length = min(len(plane.movie) for plane in planes)
        smallest = np.min([plane.movie.frame_shape for plane in planes], axis=0)
        groups = min(len(planes) * max(self.length - 2, 1), FEWEST_SITES)
        self.shape = smallest.clip(max=min(math.isqrt(SAMPLE_PIXELS // groups), WIDEST_WINDOW))
        count = int(np.clip(SAMPLE_PIXELS // self.shape.prod(), FEWEST_SITES, MOST_SITES))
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
        change = far[..., ~FINEST & ~LAG_BAND & (RADIUS > 0)].mean(-1)
        changes = change > 0
        if np.count_nonzero(changes) < FEWEST_LAG_BLOCKS:
            return None
        calm = changes & (change <= np.median(change[changes]))
        growths = []
        for band in (FINEST, LAG_BAND):
            after = far[calm][:, band].mean()
            before = max(near[calm][:, band].mean(), 1e-6 * after + 1e-300)  # 0 between repeats
            growths.append(after / before)
        return _Growth(*growths)
