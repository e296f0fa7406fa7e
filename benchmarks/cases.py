"""Quality cases from real frames and movies. No shipped model was trained on any of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from common import picture, psnr
from scipy import ndimage

# The simulated camera.
GAIN = 2
OFFSET = 100
READ_NOISE = 1.6
BACKGROUND = 0.02  # of the peak


@dataclass
class Case:
    name: str
    noisy: np.ndarray  # in camera units
    score: Callable[[np.ndarray], float]  # of the denoised `scored` frames, in dB
    axes: str = "TYX"

    @property
    def scored(self) -> list[int]:
        return quartiles(self.noisy)


def quartiles(frames: np.ndarray) -> list[int]:
    """Three frames are scored, so that slow methods can be too."""
    return sorted({len(frames) * quarter // 4 for quarter in (1, 2, 3)})


def with_truth(
    name: str, noisy: np.ndarray, truth: np.ndarray, peak: float, axes: str = "TYX"
) -> Case:
    return Case(name, noisy, lambda frames: psnr(frames, truth[quartiles(truth)], peak), axes)


def through_camera(name: str, light: np.ndarray, peak: float, random: np.random.Generator) -> Case:
    counts = OFFSET + GAIN * random.poisson(light) + random.normal(0, READ_NOISE, light.shape)
    return with_truth(name, counts.round().astype("u2"), OFFSET + GAIN * light, GAIN * peak)


def thinned(name: str, counts: np.ndarray) -> Case:
    """A tenth of real photons is the input. The rest are independent, so the error is unbiased."""
    tenth = np.random.default_rng(0).binomial(counts, 0.1)
    scored = quartiles(counts)
    others = (counts - tenth)[scored] / 9

    def gain(frames: np.ndarray) -> float:
        error = np.mean((frames - others) ** 2) - others.mean() / 9
        return float(10 * np.log10(tenth[scored].mean() / error))

    return Case(name, tenth.astype("u1"), gain)


def as_photons(
    image: np.ndarray, peak: float, darkest: float = 0.01, background: float = BACKGROUND
) -> np.ndarray:
    """Take off the quantile `darkest`, scale to a peak, and put a background under it."""
    above = np.maximum(image - np.quantile(image, darkest), 0)
    return peak * (background + above / np.quantile(above, 0.999))


def bright_movie(data: Path, name: str, peak: float) -> np.ndarray:
    """A high-SNR time-lapse, in photons."""
    movie = tifffile.imread(data / "timelapse" / f"clean_{name}.tif")
    return as_photons(movie[:, -256:, -256:].astype("f4"), peak).astype("f4")


def grey_clip(data: Path, name: str) -> np.ndarray:
    paths = sorted((data / "video" / name).iterdir())
    return np.array([picture(path).mean(-1) for path in paths], "f4")


def stills(data: Path) -> Iterator[Case]:
    for field in sorted((data / "fmd").iterdir()):
        noisy = picture(field / "raw_00.png")
        yield with_truth(field.name, noisy[None], picture(field / "gt.png")[None], 255)


def photons(data: Path) -> Iterator[Case]:
    for path in sorted((data / "timelapse").glob("photon_counting_*")):
        yield thinned(path.stem, tifffile.imread(path))


def moving(data: Path) -> Iterator[Case]:
    for name in ("spindle", "chromosomes", "golgi", "nuclei"):
        for peak in (3, 30):
            light = bright_movie(data, name, peak)
            yield through_camera(f"{name}_{peak}", light, peak, np.random.default_rng(0))


def correlated(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    video = grey_clip(data, "davis_tennis")
    boxed = ndimage.uniform_filter(random.normal(0, 30, video.shape), 3, axes=(1, 2))
    yield with_truth("box_noise_video", (video + boxed).astype("f4"), video, 255)

    light = bright_movie(data, "chromosomes", 20)
    bands = random.normal(0, 0.8, (*light.shape[:2], 1))
    noisy = random.poisson(light) + random.normal(0, 1, light.shape) + bands
    yield with_truth("row_bands", noisy.astype("f4"), light, 20)

    light = bright_movie(data, "nuclei", 10)
    decay = np.pad(0.6 ** np.arange(9), (8, 0))
    decay /= decay.sum()
    noisy = ndimage.convolve1d(random.poisson(light).astype("f4"), decay)
    yield with_truth("scan_smear", noisy, ndimage.convolve1d(light, decay), 10)


GROUPS = (stills, photons, moving, correlated)
