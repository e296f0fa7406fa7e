"""Three channels together or apart.

The colours of video share their detail, and the stains of a fluorescence image do not.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import heading, mean, parser, picture, psnr, row
from patch_craft import middle

import photoncraft as pc

SIGMAS = (5, 25)
MODELS = ("trdpd", "unet", "unet-rgb", "dncnn-rgb")


class Sample(NamedTuple):
    """Two (Y, X, 3) images of 8 bits."""

    noisy: np.ndarray
    clean: np.ndarray
    noise: pc.NoiseModel | None  # None if it is to be measured


def video(data: Path, sigma: int) -> Iterator[Sample]:
    """The last frame of each clip, with white Gaussian noise."""
    even_noise = pc.NoiseModel(gain=sigma**2 / 1e4, read_noise=sigma)
    for number, folder in enumerate(sorted((data / "video").iterdir())):
        clean = middle(picture(max(folder.iterdir())))
        noisy = clean + np.random.default_rng(number).normal(0, sigma, clean.shape)
        yield Sample(noisy, clean, even_noise)


def fluorescence(data: Path) -> Iterator[Sample]:
    """Mitochondria, actin and nuclei of one field, with their real noise."""
    for microscope in ("Confocal", "TwoPhoton"):
        folders = [data / "fmd" / f"{microscope}_BPAE_{colour}" for colour in "RGB"]
        noisy = np.stack([picture(folder / "raw_00.png") for folder in folders], -1)
        clean = np.stack([picture(folder / "gt.png") for folder in folders], -1)
        yield Sample(middle(noisy), middle(clean), None)


def score(sample: Sample, model: str) -> float:
    """The PSNR of a model's result."""
    denoised = pc.denoise(sample.noisy, axes="YXS", model=model, noise=sample.noise)
    return psnr(denoised, sample.clean, 255)


def main() -> None:
    data = parser(__doc__).parse_args().data
    groups = {f"Video, sigma {sigma}": list(video(data, sigma)) for sigma in SIGMAS}
    groups["Fluorescence"] = list(fluorescence(data))
    heading("Model", *groups)
    raw = [mean(psnr(noisy, clean, 255) for noisy, clean, _ in group) for group in groups.values()]
    row("Noisy", *raw)
    for model in MODELS:
        scores = [mean(score(sample, model) for sample in group) for group in groups.values()]
        row(f"`{model}`", *scores)


if __name__ == "__main__":
    main()
