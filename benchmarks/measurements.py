"""What people measure next, on raw and on denoised simulated movies, against the truth."""

from collections.abc import Callable, Iterator

import numpy as np
from common import heading, row
from scipy import ndimage, optimize, spatial
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu

import photoncraft as pc

SIDE, BACKGROUND = 144, 4.0
GRID = np.indices((SIDE, SIDE))
PLACES = np.indices((6, 6)).reshape(2, -1).T * 24 + 12
random = np.random.default_rng(0)
Figures = dict[str, float]
Experiment = tuple[
    str, np.ndarray, Callable[[np.ndarray], Figures]
]  # a title, the light, and how it is measured


def spots_at(places: np.ndarray) -> np.ndarray:
    return sum(
        np.exp(-((GRID - place[:, None, None]) ** 2).sum(0) / (2 * 1.5**2)) for place in places
    )


def discs(radius: float, places: np.ndarray = PLACES) -> np.ndarray:
    return np.array([((GRID - place[:, None, None]) ** 2).sum(0) <= radius**2 for place in places])


def traces(movie: np.ndarray, masks: np.ndarray) -> np.ndarray:
    return np.array([movie[:, mask].mean(1) for mask in masks])


def spots(height: float, step: float) -> Experiment:
    """Each method gets the detection threshold that suits it best."""
    paths = (
        PLACES
        + random.uniform(-0.5, 0.5, PLACES.shape)
        + (4 * np.tanh(random.normal(0, step, (33, *PLACES.shape)).cumsum(0) / 4))
    )

    def measure(movie: np.ndarray) -> Figures:
        found, errors = [], []
        for frame, truth in zip(movie[8:25], paths[8:25], strict=True):
            response = ndimage.gaussian_filter(frame, 1.5)
            peaks = peak_local_max(response, min_distance=3)
            around = [
                response[peaks[:, 0] + dy, peaks[:, 1] + dx]
                for dy, dx in ((-1, 0), (0, -1), (1, 0), (0, 1))
            ]
            centre, before, after = response[*peaks.T], np.array(around[:2]), np.array(around[2:])
            distance = spatial.KDTree(truth).query(
                peaks + ((before - after) / (2 * (before + after - 2 * centre) - 1e-9)).T
            )[0]
            found += zip(centre, distance < 2.5, strict=True)
            errors += list(distance[distance < 2.5])
        hits = np.cumsum([is_hit for _, is_hit in sorted(found, reverse=True)])
        return {
            "detection F1": (2 * hits / (np.arange(1, len(hits) + 1) + 17 * len(PLACES))).max(),
            "position error, px": np.median(errors),
        }

    title = f"Spots of {height:g} photons, moving {step:g} px a frame"
    return title, np.array([BACKGROUND + height * spots_at(places) for places in paths]), measure


def transients(rise: float) -> Experiment:
    onsets, masks, time = random.integers(20, 45, len(PLACES)), discs(5), np.arange(70)
    shapes = (time >= onsets[:, None]) * np.exp(-(time - onsets[:, None]).clip(0) / 6)

    def measure(movie: np.ndarray) -> Figures:
        brightness = traces(movie, discs(4))
        change = brightness / brightness[:, :15].mean() - 1
        peak, jump = change[np.arange(len(PLACES)), onsets] / rise, np.diff(change).argmax(1) + 1
        error = np.sqrt(np.mean((change - rise * shapes) ** 2)) / rise
        return {
            "height, true 1": peak.mean(),
            "onset in the right frame": np.mean(jump == onsets),
            "trace error, of the height": error,
        }

    return (
        f"Calcium transients, dF/F {rise:g}",
        BACKGROUND * (1 + np.tensordot(1 + 2 * rise * shapes.T, masks, 1)),
        measure,
    )


def step(rise: float) -> Experiment:
    masks = discs(8)

    def measure(movie: np.ndarray) -> Figures:
        trace = traces(movie, discs(6)).mean(0)
        change = (trace / trace[:20].mean() - 1) / rise
        return {
            "shown in the 3 frames before, true 0": change[37:40].mean(),
            "in the 3 after, true 1": change[40:43].mean(),
        }

    return (
        f"A step of {rise:.0%}",
        BACKGROUND * (1 + (1 + 2 * rise * (np.arange(80) >= 40))[:, None, None] * masks.any(0)),
        measure,
    )


def bleach() -> Experiment:
    def recovery(time: np.ndarray, depth: float, half_time: float, plateau: float) -> np.ndarray:
        return plateau - depth * 0.5 ** (time / half_time)

    time, masks = np.arange(60), discs(7)

    def measure(movie: np.ndarray) -> Figures:
        fits = np.array(
            [
                optimize.curve_fit(recovery, time, trace[20:] / 10, (0.5, 5, 1))[0]
                for trace in traces(movie, discs(5))
            ]
        )
        return {
            "half-time, true 8": np.median(fits[:, 1]),
            "depth, true 0.7": np.median(fits[:, 0]),
            "scatter of the half-time": fits[:, 1].std(),
        }

    loss = 1 - np.r_[np.ones(20), recovery(time, 0.7, 8, 1)]
    return "Recovery after a bleach", 10 * (1 - loss[:, None, None] * masks.any(0)), measure


def nuclei() -> Experiment:
    masks = np.array([discs(8, PLACES + 2 * np.sin(time / 4)).any(0) for time in range(17)])

    def measure(movie: np.ndarray) -> Figures:
        def overlap(frame: np.ndarray) -> float:
            inside = frame > threshold_otsu(frame)
            return (inside & masks[8]).sum() / (inside | masks[8]).sum()

        return {
            "overlap (IoU)": overlap(movie[8]),
            "at the best blur": max(
                overlap(ndimage.gaussian_filter(movie[8], s)) for s in (0, 1, 2, 3)
            ),
        }

    return (
        "Thresholded nuclei, 2 photons on 1",
        1 + 2 * ndimage.gaussian_filter(1.0 * masks, (0, 1, 1)),
        measure,
    )


def experiments() -> Iterator[Experiment]:
    yield from (
        spots(3, 0),
        spots(3, 0.3),
        spots(3, 3),
        spots(10, 3),
        transients(0.5),
        transients(0.15),
        step(0.1),
        step(0.5),
        bleach(),
        nuclei(),
    )


if __name__ == "__main__":
    heading("Experiment", "Figure", "Raw", "Denoised", "Past only", "No neighbours")
    for title, light, measure in experiments():
        noisy = random.poisson(light).astype("f4")
        results = [
            measure(x)
            for x in (
                noisy,
                *(pc.denoise(noisy, axes="TYX", pool=pool) for pool in ("both", "past", "none")),
            )
        ]
        for number, name in enumerate(results[0]):
            row("" if number else title, name, *(float(result[name]) for result in results))
