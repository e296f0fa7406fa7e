"""Experiments on the user's own data: add something, denoise again, see what comes through."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from photoncraft.data.regions import Region
from photoncraft.data.stack import Movie
from photoncraft.inference.denoiser import Denoiser
from photoncraft.progress import Progress, Task
from photoncraft.temporal.rings import REACH

EXCERPT_SIDE = 192  # pixels
PROBE_SIZE = 0.3  # of the noise: small enough for a nearly linear response
SPACING = 24  # pixels between the things that are planted

SPOT_SIGMA = 1.5  # pixels
SPOT_KEPT = 0.5
FIRST_SPOT_HEIGHT = 2  # standard deviations of one pixel's noise

# A transient like a calcium spike in a small cell: a sudden rise and an exponential decay.
CELL_RADIUS = 4.5  # pixels
TRACED_RADIUS = 4
LENS_SIGMA = 0.8
EVENT_DECAY = 6  # frames
EVENT_KEPT = 0.9
FIRST_EVENT_HEIGHT = 6  # standard deviations of the cell's raw trace
FEWEST_EVENT_FRAMES = 8  # fewer cannot show a trace's scatter
MEDIAN_OF_NORMAL = 0.6745  # the median absolute value of a standard normal variable

MOST_DOUBLINGS = 5  # or halvings, from the first height


def brightest_region(frame: np.ndarray) -> Region:
    """Where the excerpts of a movie are cut, given its middle frame (colours, Y, X)."""
    size = np.minimum(frame.shape[1:], EXCERPT_SIDE)
    light = np.nan_to_num(frame.astype("f4"), posinf=0, neginf=0).sum(0)
    totals = ndimage.uniform_filter(light - light.min(), size, mode="constant")
    centre = np.unravel_index(totals.argmax(), totals.shape)
    corner = np.clip(centre - size // 2, 0, light.shape - size)
    top, left = (corner - corner % 2).tolist()  # which keeps a colour mosaic in phase
    return slice(top, top + int(size[0])), slice(left, left + int(size[1]))


class Excerpt:
    """A region of the frames that the middle one is pooled from, and that frame's result."""

    def __init__(self, denoiser: Denoiser, movie: Movie, region: Region) -> None:
        self._detector = denoiser.detector.after_correction().of_channels(movie.channels)
        self._random = np.random.default_rng(0)
        middle = len(movie) // 2
        times = range(max(0, middle - REACH), min(len(movie), middle + REACH + 1))
        colours = len(movie.channels)
        self._frames = np.array([movie.frame(time)[:colours, *region] for time in times], "f4")
        self._middle = middle - times.start
        self._has_time = movie.layout.time is not None
        # One denoiser reads each altered copy in turn, so the motion is measured only once.
        self._altered = self._frames.copy()
        axes = "ZSYX" if len(times) > 1 and not self._has_time else "TSYX"
        settings = replace(denoiser.settings, axes=axes, stabilise=False)
        self._denoiser = Denoiser.from_settings(self._altered, settings, self._detector)
        shifts = self._denoiser.shifts() if settings.align else np.zeros((len(times), 2))
        self._moves = np.rint(shifts - shifts[self._middle]).astype(int)
        self._plain = self._denoised()
        noise = self._detector.noise
        self._gain = np.array([model.gain for model in noise]).reshape(-1, 1, 1)
        variances = [model.variance(plane) for model, plane in zip(noise, self._plain, strict=True)]
        self._deviation = np.sqrt(variances, dtype="f4")

    def noise_reduction(self) -> float:
        """Add a little more noise to every frame, and see how much of it comes through."""
        shape = self._frames[:, 0].shape
        unit = np.stack([model.draw(shape, self._random) for model in self._detector.noise], 1)
        added = PROBE_SIZE * np.nan_to_num(self._deviation) * unit
        passed = np.nansum(self._response(added) ** 2)
        return float(np.sqrt(np.sum(added[self._middle] ** 2) / passed)) if passed else 1.0

    def faintest_spot(self) -> Task[float]:
        """The peak height, in counts, from which a spot in one frame keeps half of it."""
        centres = self._centres()
        spots = ndimage.gaussian_filter(1.0 * centres, SPOT_SIGMA, mode="constant")
        spots /= spots.max()

        def kept(height: float) -> float:
            added = np.zeros_like(self._frames)
            added[self._middle] = self._counted(height * spots)
            return _known_mean(self._response(added)[:, centres]) / height

        deviation = max(_known_mean(self._deviation), self._gain.mean() / 2)
        first = FIRST_SPOT_HEIGHT * deviation
        return (yield from _least_height(kept, SPOT_KEPT, first, "Planting spots"))

    def smallest_event(self) -> Task[float | None]:
        """The height, in sd of the raw trace, from which a transient keeps 90% of it.

        None if there is no trace to speak of.
        """
        if not self._has_time or len(self._frames) < FEWEST_EVENT_FRAMES:
            return None
        centres = self._centres()
        distance, nearest = ndimage.distance_transform_edt(~centres, return_indices=True)
        cells = ndimage.label(centres)[0][*nearest]
        is_traced = distance <= TRACED_RADIUS
        one_sd = self._trace_deviations(cells * is_traced)[cells - 1]
        profile = ndimage.gaussian_filter(1.0 * (distance <= CELL_RADIUS), LENS_SIGMA)
        is_lit = distance <= CELL_RADIUS + 3 * LENS_SIGMA
        unit_event = (one_sd * profile / profile[is_traced].mean())[is_lit]
        course = np.exp(-np.arange(len(self._frames) - self._middle) / EVENT_DECAY)

        def kept(height: float) -> float:
            added = np.zeros_like(self._frames)
            light = self._counted(height * np.outer(unit_event, course))
            added[self._middle :, :, is_lit] = np.moveaxis(light, -1, 0)
            response = self._response(_rolled(added, self._moves)) / one_sd
            # Against the photons that really arrived, or their shot noise would blur the figure.
            arrived = added[self._middle] / one_sd
            is_counted = is_traced & np.isfinite(response)
            return float(response[is_counted].sum() / (arrived[is_counted].sum() or math.inf))

        task = _least_height(kept, EVENT_KEPT, FIRST_EVENT_HEIGHT, "Planting events")
        return (yield from task)

    def _centres(self) -> np.ndarray:
        centres = np.zeros(self._plain.shape[1:], bool)
        top, left = np.minimum(centres.shape, SPACING) // 2
        centres[top::SPACING, left::SPACING] = True
        return centres

    def _trace_deviations(self, cells: np.ndarray) -> np.ndarray:
        """Of each cell, from the steps between independent frames, which events hardly affect."""
        lag = max(model.lag for model in self._detector.noise)
        frames = _rolled(self._frames, -self._moves)
        regions = ndimage.value_indices(cells, ignore_value=0).values()
        traces = np.array([frames[..., *pixels].mean((1, 2)) for pixels in regions])
        steps = np.ma.masked_invalid(traces[:, lag:] - traces[:, :-lag])
        deviations = np.ma.median(abs(steps), 1).filled(0) / (MEDIAN_OF_NORMAL * math.sqrt(2))
        one_photon = self._gain.mean() / np.bincount(cells.ravel())[1:]
        return np.maximum(deviations, one_photon)

    def _counted(self, light: np.ndarray) -> np.ndarray:
        """A 2D array of light in counts, with its shot noise, for each colour."""
        return self._gain * self._random.poisson(light / self._gain)

    def _response(self, added: np.ndarray) -> np.ndarray:
        np.add(self._frames, added, out=self._altered)
        return self._denoised() - self._plain

    def _denoised(self) -> np.ndarray:
        engine = self._denoiser.engine(next(self._denoiser.movies()))
        return engine.frame(self._middle).values


def _rolled(frames: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Each frame (colours, Y, X) moved by its own whole pixels."""
    both = zip(frames, moves, strict=True)
    return np.array([np.roll(frame, move, (1, 2)) for frame, move in both])


def _known_mean(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else 0.0


def _least_height(
    kept: Callable[[float], float], wanted: float, first: float, label: str
) -> Task[float]:
    """Double or halve a height until the fraction `kept` crosses `wanted`, and interpolate."""
    tried: dict[float, float] = {}
    height = first
    for _ in range(MOST_DOUBLINGS + 1):
        yield Progress(label, 0, 0)
        tried[height] = kept(height)
        is_kept = tried[height] >= wanted
        height = height / 2 if is_kept else height * 2
        if height in tried:
            bracket = [height, height * 2] if is_kept else [height / 2, height]
            return float(2 ** np.interp(wanted, [tried[end] for end in bracket], np.log2(bracket)))
    return min(tried) if is_kept else math.inf
