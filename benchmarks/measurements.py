"""What people measure next, on raw and on denoised movies, against the truth."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import events
import numpy as np
import tifffile
from common import heading, parser, row
from events import Denoise, Figures, counted
from scipy import ndimage, spatial
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu

import photoncraft as pc

SIDE = 144
PLACES = np.indices((6, 6)).reshape(2, -1).T * 24 + 12
SPOT_SIGMA = 1.5  # pixels
MATCH_DISTANCE = 2.5  # pixels, within which a detection is a hit


def distances_from(places: np.ndarray) -> np.ndarray:
    """(place, Y, X)."""
    return np.linalg.norm(np.indices((SIDE, SIDE)) - places[..., None, None], axis=1)


def detect(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The peaks of a matched filter: their heights, and their places to a fraction of a pixel."""
    response = ndimage.gaussian_filter(frame.astype("f8"), SPOT_SIGMA)
    peaks = peak_local_max(response, min_distance=3)
    heights = response[*peaks.T]
    before = np.array([response[*(peaks - step).T] for step in np.eye(2, dtype=int)])
    after = np.array([response[*(peaks + step).T] for step in np.eye(2, dtype=int)])
    vertices = (before - after) / (2 * (before + after - 2 * heights) - 1e-9)
    return heights, peaks + vertices.T


def spots(denoise: Denoise, height: float, speed: float) -> Figures:
    """Wandering spots on 4 photons. Each method gets the threshold that suits it best."""
    random = np.random.default_rng(0)
    walks = random.normal(0, speed, (33, *PLACES.shape)).cumsum(0)
    paths = PLACES + random.uniform(-0.5, 0.5, PLACES.shape) + 4 * np.tanh(walks / 4)
    shapes = [np.exp(-0.5 * (distances_from(places) / SPOT_SIGMA) ** 2).sum(0) for places in paths]
    movie = denoise(counted(4 + height * np.array(shapes)))
    scored = slice(8, 25)
    heights = []
    errors = []
    for frame, truth in zip(movie[scored], paths[scored], strict=True):
        found_heights, places = detect(frame)
        heights.append(found_heights)
        errors.append(spatial.KDTree(truth).query(places)[0])
    by_height = np.concatenate(errors)[np.argsort(-np.concatenate(heights))]
    is_hit = by_height < MATCH_DISTANCE
    detections = np.arange(1, len(is_hit) + 1)
    true_count = len(errors) * len(PLACES)
    return {
        "detection F1": np.max(2 * is_hit.cumsum() / (detections + true_count)),
        "position error, px": np.median(by_height[is_hit]),
    }


def nuclei(denoise: Denoise) -> Figures:
    """Swaying nuclei of 2 photons on 1, segmented by Otsu's threshold."""
    sways = 2 * np.sin(np.arange(17) / 4)
    masks = np.array([(distances_from(PLACES + sway) <= 8).any(0) for sway in sways])
    frame = denoise(counted(1 + 2 * ndimage.gaussian_filter(1.0 * masks, (0, 1, 1))))[8]

    def overlap(blur: float) -> float:
        blurred = ndimage.gaussian_filter(frame.astype("f8"), blur)
        inside = blurred > threshold_otsu(blurred)
        return (inside & masks[8]).sum() / (inside | masks[8]).sum()

    return {"overlap (IoU)": overlap(0), "at the best blur": max(map(overlap, range(4)))}


def experiments(data: Path | None) -> dict[str, Callable[[Denoise], Figures]]:
    """By title. The one with a real movie needs the data folder."""
    found: dict[str, Callable[[Denoise], Figures]] = {"Calcium transients": events.calcium}
    if data:
        recording = tifffile.imread(data / "timelapse" / "two_photon_calcium.tif")[:300]
        found["Planted in a two-photon movie"] = partial(events.planted, recording=recording)
    found |= {
        "Voltage spikes": events.voltage,
        "A step of 3 sd": events.step,
        "Recovery after a bleach": events.recovery,
        "Puncta on 2 photons": events.puncta,
        "A cosmic ray": events.cosmic_ray,
        "Silent cells": events.silence,
        "An empty field": events.emptiness,
        "Thresholded nuclei": nuclei,
    }
    for height, speed in ((3, 0), (3, 0.3), (3, 3), (10, 3)):
        title = f"Spots of {height} photons, moving {speed} px a frame"
        found[title] = partial(spots, height=height, speed=speed)
    return found


def main() -> None:
    options = parser(__doc__, needs_data=False)
    options.add_argument("--data", type=Path, help="the folder described in docs/benchmarks.md")
    options.add_argument("--model", default="trdpd", help="a name or a file")
    arguments = options.parse_args()
    denoise = partial(pc.denoise, axes="TYX", model=pc.load_model(arguments.model))
    methods: dict[str, Denoise] = {
        "Raw": lambda movie: movie.astype("f4"),
        "Denoised": denoise,
        "Past only": partial(denoise, pool="past"),
        "No neighbours": partial(denoise, pool="none"),
    }
    heading("Experiment", "Figure", *methods)
    for title, experiment in experiments(arguments.data).items():
        results = [experiment(method) for method in methods.values()]
        for number, name in enumerate(results[0]):
            row("" if number else title, name, *(float(result[name]) for result in results))


if __name__ == "__main__":
    main()
