"""The cases that quality is quoted on. No shipped model was trained on any of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tifffile
from common import picture, psnr
from scipy import ndimage


@dataclass
class Case:
    name: str
    noisy: np.ndarray  # (T, Y, X) in camera units
    score: Callable[[np.ndarray], float]  # of the denoised `scored` frames, in dB

    @property
    def scored(self) -> list[int]:
        return quartiles(self.noisy)


def quartiles(frames: np.ndarray) -> list[int]:
    """Three frames are scored, so that slow methods can be too."""
    return sorted({len(frames) * quarter // 4 for quarter in (1, 2, 3)})


def with_truth(name: str, noisy: np.ndarray, truth: np.ndarray, peak: float) -> Case:
    return Case(name, noisy, lambda frames: psnr(frames, truth[quartiles(truth)], peak))


def bright_movie(data: Path, name: str, peak: float) -> np.ndarray:
    """A high-SNR time-lapse, scaled to photons, on a background of 2% of the peak."""
    movie = tifffile.imread(data / "timelapse" / f"clean_{name}.tif")[:, -256:, -256:].astype("f4")
    above = np.maximum(movie - np.quantile(movie, 0.01), 0)
    return (peak * (0.02 + above / np.quantile(above, 0.999))).astype("f4")


def stills(data: Path) -> Iterator[Case]:
    for field in sorted((data / "fmd").iterdir()):
        yield with_truth(
            field.name, picture(field / "raw_00.png")[None], picture(field / "gt.png")[None], 255
        )


def photons(data: Path) -> Iterator[Case]:
    """A tenth of the real photons is the input. The rest, being independent, give an unbiased error."""
    for path in sorted((data / "timelapse").glob("photon_counting_*")):
        counts = tifffile.imread(path)
        tenth = np.random.default_rng(0).binomial(counts, 0.1)
        others, variance = (counts - tenth)[quartiles(counts)] / 9, tenth[quartiles(counts)].mean()

        def gain(
            frames: np.ndarray, others: np.ndarray = others, variance: float = variance
        ) -> float:
            return float(
                10 * np.log10(variance / (np.mean((frames - others) ** 2) - others.mean() / 9))
            )

        yield Case(path.stem, tenth.astype("u1"), gain)


def moving(data: Path) -> Iterator[Case]:
    for name in ("spindle", "chromosomes", "golgi", "nuclei"):
        for peak in (3, 30):
            light, random = bright_movie(data, name, peak), np.random.default_rng(0)
            counts = 100 + 2 * random.poisson(light) + random.normal(0, 1.6, light.shape)
            yield with_truth(
                f"{name}_{peak}", counts.round().astype("u2"), 100 + 2 * light, 2 * peak
            )


def correlated(data: Path) -> Iterator[Case]:
    random = np.random.default_rng(0)
    video = np.array(
        [picture(path).mean(-1) for path in sorted((data / "video" / "davis_tennis").iterdir())],
        "f4",
    )
    boxed = ndimage.uniform_filter(random.normal(0, 30, video.shape), 3, axes=(1, 2))
    yield with_truth("box_noise_video", (video + boxed).astype("f4"), video, 255)
    light = bright_movie(data, "chromosomes", 20)
    bands = random.normal(0, 0.8, (*light.shape[:2], 1))
    yield with_truth(
        "row_bands",
        (random.poisson(light) + random.normal(0, 1, light.shape) + bands).astype("f4"),
        light,
        20,
    )
    light, decay = bright_movie(data, "nuclei", 10), np.pad(0.6 ** np.arange(9), (8, 0))
    smeared = [
        ndimage.convolve1d(x.astype("f4"), decay / decay.sum())
        for x in (random.poisson(light), light)
    ]
    yield with_truth("scan_smear", smeared[0], smeared[1], 10)


GROUPS = (stills, photons, moving, correlated)
