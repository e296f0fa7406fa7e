"""Figures of merit, found by experiments on the user's own data."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photoncraft.checks.residual import Flag, flags
from photoncraft.data.stack import Movie
from photoncraft.inference.denoiser import Denoiser
from photoncraft.noise.detector import Detector
from photoncraft.noise.model import NoiseModel
from photoncraft.progress import Progress, Task
from photoncraft.temporal.rings import REACH

WIDEST, NUDGE = 256, 0.3
SPOT_SIGMA, SPOT_SPACING = 1.5, 24
SPOT_HEIGHTS = 2 ** np.arange(
    -1.5, 6, 0.5
)  # tried in turn, in standard deviations of one pixel's noise
CELL = 16


class Example(NamedTuple):
    """One frame's planes (colours, Y, X)."""

    raw: np.ndarray
    denoised: np.ndarray
    pooled: np.ndarray


@dataclass(frozen=True)
class Summary:
    """For one movie."""

    noise_reduction: float  # the raw noise's standard deviation over the result's
    brightness_error: (
        float  # the largest relative change in the mean of dim, middling or bright regions
    )
    faintest_spot: float  # the peak height, in counts, of a one-frame spot that keeps half of it
    flags: dict[int, list[Flag]]  # by frame, for every frame that was examined
    example: Example = field(repr=False)

    @property
    def flagged(self) -> list[int]:
        return [time for time, found in self.flags.items() if found]

    def __str__(self) -> str:
        spot = (
            f"a one-frame spot survives from {self.faintest_spot:.3g} counts above its background"
        )
        spot = spot if np.isfinite(self.faintest_spot) else "no planted one-frame spot survived"
        kept = f"brightness kept within {np.ceil(1000 * self.brightness_error) / 10:.1f}%"
        return f"Noise reduced {self.noise_reduction:.1f}-fold; {kept}; {spot}."

    @property
    def flag_sentence(self) -> str:
        if not self.flagged:
            return f"No lost structure stands out from the noise in the {len(self.flags):,} frames examined."
        frames = ", ".join(map(str, self.flagged[:12])) + "…" * (len(self.flagged) > 12)
        return f"More than noise was removed in {len(self.flagged):,} of {len(self.flags):,} frames examined: {frames}."


def channel_movies(denoiser: Denoiser) -> dict[str, Movie]:
    """The middle movie of each channel, by a title."""
    axis, names, chosen = denoiser.layout.find("C"), denoiser.stack.channel_names, {}
    position = [length // 2 for length in denoiser.layout.shape]
    if axis is None or axis == denoiser.colour_axis:
        return {"Channel 1": denoiser.movie_at(position)}
    for channel in range(denoiser.layout.shape[axis]):
        position[axis] = channel
        name = f": {names[channel]}" if channel < len(names) else ""
        chosen[f"Channel {channel + 1}{name}"] = denoiser.movie_at(position)
    return chosen


def summarise(denoiser: Denoiser, movie: Movie, most_frames: int | None = None) -> Task[Summary]:
    """Examine every frame of a movie, or the `most_frames` in its middle."""
    noise, middle = [denoiser.noise[channel] for channel in movie.channels], len(movie) // 2
    count = min(len(movie), most_frames or len(movie))
    times, found, sums = (
        range(middle - count // 2, middle - count // 2 + count),
        {},
        np.zeros((len(noise), 3, 3)),
    )
    for time, denoised in zip(times, denoiser.engine(movie).stream(times), strict=True):
        planes = list(
            zip(movie.frame(time), denoised.values, noise, strict=False)
        )  # transparency has no noise model
        found[time] = [flag for plane in planes for flag in flags(*plane)]
        sums += [_class_sums(*plane) for plane in planes]
        yield Progress("Looking for lost structure", len(found), count)
    change, light = abs(sums[..., 0] - sums[..., 1]), sums[..., 2]
    frame = denoiser.engine(movie).frame(middle)
    assert frame.pooled is not None
    example = Example(movie.frame(middle)[: len(noise)], frame.values[: len(noise)], frame.pooled)
    excerpt = _Excerpt(denoiser, movie, noise, example.denoised)
    yield Progress("Measuring the noise left", 0, 0)
    reduction = excerpt.noise_reduction()
    faintest = yield from excerpt.faintest_spot()
    return Summary(
        reduction,
        float((change / np.where(light > 0, light, np.inf)).max()),
        faintest,
        found,
        example,
    )


def _class_sums(raw: np.ndarray, denoised: np.ndarray, noise: NoiseModel) -> np.ndarray:
    """For the dimmer half of a plane's cells, the next 40% and the brightest tenth: raw, denoised and light."""
    both = np.where(np.isfinite(denoised), np.array([raw, denoised], "f8"), 0)
    zero = noise.zero if noise.depends_on_brightness else min(0, both[1].min())
    cells = np.concatenate([both, np.where(np.isfinite(denoised), both[:1] - zero, 0)])
    for axis in (1, 2):
        cells = np.add.reduceat(cells, np.arange(0, cells.shape[axis], CELL), axis)
    ranked = cells.reshape(3, -1)[:, np.argsort(cells[1], None)]
    return np.array(
        [
            part.sum(1)
            for part in np.split(ranked, [ranked.shape[1] // 2, ranked.shape[1] * 9 // 10], 1)
        ]
    )


class _Excerpt:
    """The window round the middle frame, where the scene is brightest, to be altered and denoised again."""

    def __init__(
        self, denoiser: Denoiser, movie: Movie, noise: list[NoiseModel], denoised: np.ndarray
    ) -> None:
        self.denoiser, self.noise, self.random = denoiser, noise, np.random.default_rng(0)
        size, middle = np.minimum(movie.frame_shape, WIDEST), len(movie) // 2
        light = ndimage.uniform_filter(
            np.nan_to_num(denoised, posinf=0, neginf=0).sum(0), size, mode="constant"
        )
        corner = (np.unravel_index(light.argmax(), light.shape) - size // 2).clip(
            0, movie.frame_shape - size
        )
        part = (slice(len(noise)), *map(slice, corner, corner + size))
        times = range(max(0, middle - REACH), min(len(movie), middle + REACH + 1))
        self.frames, self.middle = (
            np.array([movie.frame(time)[part] for time in times], "f4"),
            middle - times.start,
        )
        self.plain = self._denoised(self.frames)
        self.deviation = np.sqrt(
            [one.variance(plane) for one, plane in zip(noise, self.plain, strict=True)]
        )

    def _denoised(self, frames: np.ndarray) -> np.ndarray:
        settings = replace(self.denoiser.settings, axes="TSYX")
        denoiser = Denoiser.from_settings(frames, settings, Detector(tuple(self.noise)))
        return denoiser.frame((self.middle, 0, 0, 0)).values

    def noise_reduction(self) -> float:
        """Add a little more noise to every frame, and see how much of it comes through."""
        added = (
            NUDGE
            * self.deviation
            * np.stack([one.draw(self.frames[:, 0].shape, self.random) for one in self.noise], 1)
        )
        through = np.nansum((self._denoised(self.frames + np.nan_to_num(added)) - self.plain) ** 2)
        return float(np.sqrt(np.nansum(added[self.middle] ** 2) / through)) if through else 1.0

    def faintest_spot(self) -> Task[float]:
        """Plant ever brighter spots, with their shot noise, in the middle frame until half of their height survives."""
        points = np.zeros(self.plain.shape)
        top, left = np.minimum(points.shape[1:], SPOT_SPACING) // 2
        points[:, top::SPOT_SPACING, left::SPOT_SPACING] = 1
        spots = (
            ndimage.gaussian_filter(points, (0, SPOT_SIGMA, SPOT_SIGMA), mode="constant")
            * 2
            * np.pi
            * SPOT_SIGMA**2
        )
        gain = np.array([one.gain for one in self.noise])[:, None, None]
        unit = max(float(np.nanmean(self.deviation)), gain.mean() / 2)
        kept: list[float] = []
        for height in unit * SPOT_HEIGHTS:
            yield Progress("Planting spots", len(kept), len(SPOT_HEIGHTS))
            frames = self.frames.copy()
            frames[self.middle] += gain * self.random.poisson(height * spots / gain)
            kept.append(np.nanmean((self._denoised(frames) - self.plain)[points > 0]) / height)
            if kept[-1] >= 0.5:
                return float(unit * np.interp(0.5, kept[-2:], SPOT_HEIGHTS[: len(kept)][-2:]))
        return np.inf
