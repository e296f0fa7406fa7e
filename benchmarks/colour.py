"""Three channels together or apart: on video, whose colours share their detail, and on fluorescence, which does not."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from common import heading, mean, parser, picture, psnr, row
from patch_craft import middle

import photoncraft as pc

SIGMAS = (5, 25)
Sample = tuple[np.ndarray, np.ndarray, dict[str, Any]]  # noisy, clean, and options for `denoise`


def video(data: Path, sigma: int) -> Iterator[Sample]:
    for number, folder in enumerate(sorted((data / "video").iterdir())):
        clean = middle(picture(max(folder.iterdir())))
        flat = pc.NoiseModel(gain=sigma**2 / 1e4, read_noise=sigma)
        yield (
            clean + np.random.default_rng(number).normal(0, sigma, clean.shape),
            clean,
            {"noise": flat},
        )


def fluorescence(data: Path) -> Iterator[Sample]:
    """Mitochondria, actin and nuclei of one field, with their real noise."""
    for microscope in ("Confocal", "TwoPhoton"):
        folders = [data / "fmd" / f"{microscope}_BPAE_{colour}" for colour in "RGB"]
        noisy, clean = (
            np.stack([picture(f / name) for f in folders], -1) for name in ("raw_00.png", "gt.png")
        )
        yield middle(noisy), middle(clean), {}


if __name__ == "__main__":
    data = parser(__doc__).parse_args().data
    groups = [*(list(video(data, sigma)) for sigma in SIGMAS), list(fluorescence(data))]
    heading("Model", *(f"Video, sigma {sigma}" for sigma in SIGMAS), "Fluorescence")
    row("Noisy", *(mean(psnr(noisy, clean, 255) for noisy, clean, _ in group) for group in groups))
    for name in ("trdpd", "unet", "unet-rgb", "dncnn-rgb"):
        scores = (
            mean(
                psnr(pc.denoise(noisy, axes="YXS", model=name, **options), clean, 255)
                for noisy, clean, options in group
            )
            for group in groups
        )
        row(f"`{name}`", *scores)
