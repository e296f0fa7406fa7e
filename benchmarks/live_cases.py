"""Quality cases for live samples and real cameras: real scenes, simulated motion and faults."""

from collections.abc import Iterator
from pathlib import Path

import cases
import numpy as np
import tifffile
from cases import GAIN, OFFSET, Case, with_truth
from common import picture
from numpy.random import Generator
from scipy import ndimage, signal

FRAMES = 65
SIDE = 192
BORDER = 24  # pixels of scene that motion can bring into view


def reference_image(
    data: Path, name: str, peak: float, side: int = SIDE + 2 * BORDER
) -> np.ndarray:
    """The middle of a mean of 50 exposures, in photons."""
    image = ndimage.gaussian_filter(picture(data / "fmd" / name / "gt.png").astype("f4"), 0.6)
    middle = slice((len(image) - side) // 2, (len(image) + side) // 2)
    return cases.as_photons(image[middle, middle], peak)


def camera_paths(random: Generator) -> dict[str, np.ndarray]:
    """Where each frame looks, as (frame, 2, Y or 1, X or 1) in pixels."""
    steps = random.normal(0, 1.4, (FRAMES, 2))
    jitter = signal.lfilter([1], [1, -0.7], steps, axis=0).reshape(FRAMES, 2, 1, 1)
    flow = ndimage.gaussian_filter(
        random.normal(size=(2, SIDE, SIDE)), 40, mode="wrap", axes=(1, 2)
    )
    time = np.arange(FRAMES).reshape(-1, 1, 1, 1) - FRAMES // 2
    return {
        "still": np.zeros_like(jitter),
        "jitter": jitter,
        "drift": time * np.reshape([0.3, 0.4], (2, 1, 1)),
        "breathing": np.sin(time / 1.7) * 2 * flow / flow.std(),
    }


def along_path(image: np.ndarray, path: np.ndarray) -> np.ndarray:
    pixels = np.indices((SIDE, SIDE), "f4") + BORDER
    frames = [ndimage.map_coordinates(image, pixels + step, mode="mirror") for step in path]
    return np.maximum(frames, 0).astype("f4")


def drifting(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    paths = camera_paths(random)
    for kind, name, peak in (
        ("still", "Confocal_BPAE_G", 3),
        ("jitter", "Confocal_BPAE_G", 3),
        ("jitter", "TwoPhoton_MICE", 3),
        ("drift", "Confocal_BPAE_R", 10),
        ("breathing", "Confocal_FISH", 3),
        ("breathing", "TwoPhoton_BPAE_G", 20),
    ):
        light = along_path(reference_image(data, name, peak), paths[kind])
        yield with_truth(f"{kind}_{name}", random.poisson(light).astype("u1"), light, peak)
    counts = tifffile.imread(data / "timelapse" / "photon_counting_2.tif")
    side = counts.shape[1] - BORDER
    corners = paths["jitter"][: len(counts), :, 0, 0].round().astype(int) + BORDER // 2
    windows = np.lib.stride_tricks.sliding_window_view(counts, (side, side), axis=(1, 2))
    yield cases.thinned("jitter_photons", windows[np.arange(len(counts)), *corners.T])


def video(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    for name, peak in (("davis_tennis", 10), ("davis_bmx-trees", 10), ("sam2_02_cups", 4)):
        light = cases.grey_clip(data, name)[:, :240, 100:356] / 255 * peak
        yield with_truth(name, random.poisson(light).astype("u1"), light, peak)


def volumes(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    peak = 4
    for name in ("yeast_mitochondria", "two_photon_neuron"):
        stack = tifffile.imread(data / "volumes" / f"{name}.tif").astype("f4")
        stack = ndimage.gaussian_filter(stack, 0.8, axes=(1, 2))
        middle = slice(stack.shape[1] // 2 - 64, stack.shape[1] // 2 + 64)
        stack = cases.as_photons(stack[:, middle, middle], peak, darkest=0.2, background=0.1)
        stack = stack[len(stack) // 2 - 8 :][:16]
        yield with_truth(name, random.poisson(stack).astype("u1"), stack, peak, "ZYX")

        flow = ndimage.gaussian_filter(
            random.normal(size=(2, 128, 128)), 10, mode="wrap", axes=(1, 2)
        )
        light = np.empty((9, *stack.shape), "f4")
        for time, plane in np.ndindex(light.shape[:2]):
            places = np.indices((128, 128)) + (time - 4) * flow / flow.std()
            light[time, plane] = ndimage.map_coordinates(
                stack[plane], places, order=1, mode="mirror"
            )
        yield with_truth(f"{name}_in_time", random.poisson(light).astype("u1"), light, peak, "TZYX")


def through_scmos(name: str, light: np.ndarray, peak: float, random: Generator) -> Case:
    """Pixels differ in offset, gain and read noise, columns in offset, and some pixels are hot."""
    shape = light.shape[1:]
    offsets = OFFSET + random.normal(0, 0.9, shape) + random.normal(0, 0.3, shape[1])
    offsets += 30 * (random.random(shape) < 3e-4)
    gains = random.normal(GAIN, 0.02, shape)
    read_noise = 2 * np.exp(random.normal(0, 0.3, shape))
    counts = gains * random.poisson(light) + offsets + read_noise * random.normal(size=light.shape)
    return with_truth(name, counts.round().astype("u2"), OFFSET + GAIN * light, GAIN * peak)


def cameras(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    shaking = along_path(reference_image(data, "TwoPhoton_MICE", 5), camera_paths(random)["jitter"])
    still = np.tile(reference_image(data, "Confocal_FISH", 3, SIDE), (FRAMES, 1, 1))
    yield through_scmos("scmos_still", still, 3, random)
    yield through_scmos("scmos_chromosomes", cases.bright_movie(data, "chromosomes", 3), 3, random)
    yield through_scmos("scmos_jitter", shaking, 5, random)


def crowded(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    side = 128
    for count, photons, step in ((300, 100, 2), (500, 300, 2), (500, 1000, 2), (800, 1000, 30)):
        start = random.uniform(0, side, (count, 2))
        walks = (start + random.normal(0, step, (30, count, 2)).cumsum(0)) % side
        hits = [np.histogram2d(*places.T, side, [(0, side)] * 2)[0] for places in walks]
        light = 5 + photons * ndimage.gaussian_filter(hits, 1.3, mode="wrap", axes=(1, 2))
        yield cases.through_camera(f"{count}_of_{photons}_photons", light, light.max(), random)


def interference(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    light = cases.bright_movie(data, "golgi", 25)
    frames, height, _ = light.shape
    rows, columns = np.indices(light.shape[1:])
    phases = {
        "grating": 0.23 * rows + 0.5 * columns + random.uniform(0, 7, (frames, 1, 1)),
        "row_ripple": 0.6 * columns + random.uniform(0, 7, (frames, height, 1)),
    }
    for name, phase in phases.items():
        noisy = random.poisson(light) + 1.5 * np.sin(phase)
        yield with_truth(name, noisy.astype("f4"), light, 25)


GROUPS = (drifting, video, volumes, cameras, crowded, interference)
